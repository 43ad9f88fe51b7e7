package admit

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
)

func TestALogOverflowsOnlyAWindowThatItsOwnRequestsFill(t *testing.T) {
	sliding := ledger.Window{Kind: ledger.Sliding, Count: 1000, Size: 1000, Period: time.Minute}
	drains := ledger.Window{Kind: ledger.Drains, Count: 60, Size: 10, Period: time.Minute}
	for name, c := range map[string]struct {
		window    ledger.Window
		requests  int
		refund    int64
		gap, wait time.Duration
		want      bool
	}{
		"one more than fits":           {sliding, 1000, 0, time.Millisecond, 2 * time.Second, true},
		"the last that fits":           {sliding, 999, 0, time.Millisecond, 2 * time.Second, false},
		"a refund made room":           {sliding, 1000, 1, time.Millisecond, 2 * time.Second, false},
		"it waits out the window":      {sliding, 1000, 0, time.Millisecond, time.Minute, false},
		"spread over several windows":  {sliding, 3000, 0, 100 * time.Millisecond, 0, false},
		"faster than a bucket refills": {drains, 10, 0, time.Millisecond, 0, true},
		"it waits for the refill":      {drains, 10, 0, time.Millisecond, 2 * time.Second, false},
	} {
		var log requestLog
		now := time.Unix(0, 0)
		for range c.requests {
			now = now.Add(c.gap)
			log.noteSpent(now, 1)
		}
		log.noteSpent(now, -c.refund)
		log.refused = refusedRequest{at: now, giveUp: now.Add(c.wait), cost: 1}
		if got := log.overflows(c.window); got != c.want || len(log.made) > maxLogEntries {
			t.Errorf("%s: overflows is %t with %d entries, want %t", name, got, len(log.made), c.want)
		}
	}
}
