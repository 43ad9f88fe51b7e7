package dispatch

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

func TestAnAllowanceFollowsWhatFinishedTasksNeeded(t *testing.T) {
	midway := queue.Hold{Allowance: 2, AllowanceAt: queue.GateOf("api", "a"), Tried: 3}
	for name, c := range map[string]struct {
		followed bool
		samples  []int64
		hold     queue.Hold
		want     int64
	}{
		"no task has run out of room":       {false, []int64{9, 9}, queue.Hold{}, 0},
		"a new task":                        {true, []int64{9, 9, 8}, queue.Hold{}, 9},
		"most tasks need nothing more":      {true, []int64{0, 40, 0, 0, 40}, queue.Hold{}, 0},
		"old samples are forgotten":         {true, append([]int64{9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9}, make([]int64, 9)...), queue.Hold{}, 0},
		"deferred before any has finished":  {true, nil, midway, 24},
		"deferred, and like the large ones": {true, []int64{0, 40, 0, 0, 40}, midway, 40},
		"deferred, and larger than all":     {true, []int64{0, 1}, midway, 6},
		"deferred by a long window":         {true, nil, queue.Hold{Allowance: 2, AllowanceAt: midway.AllowanceAt}, 2},
	} {
		var e estimates
		at := typeAtLimit{"list", "api"}
		if c.followed {
			e.follow(at)
		}
		for _, tokens := range c.samples {
			e.record(at, tokens)
		}
		task := &candidate{Task: lanes.Task{Hold: c.hold}, taskType: "list", needs: []limit.Need{{Limit: "api", Key: "a"}}}
		if got := e.allowanceFor(task); got.Cost != c.want || c.want > 0 && got.Key != "a" {
			t.Errorf("%s: the allowance is %+v, want %d", name, got, c.want)
		}
	}
}

func TestARefusedTasksBackoffDoublesUpToFiveMinutes(t *testing.T) {
	for refusals, want := range map[int]time.Duration{2: time.Second, 3: 2 * time.Second, 10: 256 * time.Second, 11: 5 * time.Minute, 500: 5 * time.Minute} {
		if got, _ := ownWait(limit.Refusal{Strike: limit.InDoubt}, refusals); got != want {
			t.Errorf("after %d refusals it waits %s, want %s", refusals, got, want)
		}
	}
}
