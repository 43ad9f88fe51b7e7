package declared

import (
	"testing"
	"time"
)

func TestAStoppedWorkerCountsUntilOthersTakeOverItsQueues(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC)
	// ran gives a worker that started and last reported so long ago.
	ran := func(since, seen time.Duration, queues ...string) worker {
		return worker{Role: Worker, Since: now.Add(-since).UnixMicro(), Seen: now.Add(-seen).UnixMicro(), Queues: queues}
	}
	stopped := ran(30*day, 10*day, "mail", "sync")
	for name, c := range map[string]struct {
		others []worker
		counts bool
	}{
		"alone":                                  {nil, true},
		"with one that stopped just after it":    {[]worker{ran(20*day, 10*day-time.Second, "mail", "sync")}, true},
		"with one that ran on for an hour":       {[]worker{ran(20*day, 10*day-time.Hour, "mail", "sync")}, false},
		"with one that started after it":         {[]worker{ran(10*day-time.Second, 10*day-2*time.Second, "mail", "sync")}, false},
		"with one of its queues taken over":      {[]worker{ran(9*day, 4*day, "mail")}, true},
		"with its queues taken over by two":      {[]worker{ran(9*day, 4*day, "mail"), ran(9*day, 4*day, "sync")}, false},
		"after others have run on for some days": {[]worker{ran(20*day, 4*day, "other")}, true},
		"after others have run on for a week":    {[]worker{ran(20*day, 0, "other")}, false},
	} {
		if replaced := stopped.isReplaced(append(c.others, stopped), now); replaced == c.counts {
			t.Errorf("%s: it counts: %t, want %t", name, !replaced, c.counts)
		}
	}
}
