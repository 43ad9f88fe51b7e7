package cli

import (
	"testing"
	"time"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

func TestABatchGivesUpOnlyIfAllItsWaitingLinesAreHeld(t *testing.T) {
	start := time.Date(2027, 1, 5, 3, 0, 0, 0, time.UTC)
	key := &throttle.APIState{Limit: "api", Key: "acme", DownSince: start, Status: 502}
	taskType := &throttle.APIState{Limit: "api", AllKeys: true, Type: "sync", DownSince: start, Status: 502}
	const stopped = "stopped after 10m0s with no success: the API is failing "
	for name, c := range map[string]struct {
		ofLongestLanes, ofAll *throttle.APIState
		want                  string
	}{
		"another key waits for its rate": {key, nil, ""},
		"only a short lane is left":      {nil, key, stopped + "(limit api, key acme): HTTP 502"},
		"its only type fails":            {taskType, taskType, stopped + "(limit api, type sync): HTTP 502"},
	} {
		timer, looks, got := outageTimer{patience: defaultOutagePatience}, 0, ""
		holdOfAll := func() (*throttle.APIState, bool) { looks++; return c.ofAll, c.ofAll != nil }
		for minute := range 11 {
			if err := timer.confirm(scheduler.BatchInfo{API: c.ofLongestLanes}, start.Add(time.Duration(minute)*time.Minute), holdOfAll); err != nil {
				got = err.Error()
			}
		}
		if got != c.want || looks != 1 {
			t.Errorf("%s: got %q after %d looks at the tasks, want %q after 1", name, got, looks, c.want)
		}
	}
}
