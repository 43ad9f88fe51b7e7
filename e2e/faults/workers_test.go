//go:build unix

package faults

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestClockHolderKilledThenEveryWorker(t *testing.T) {
	r := newRig(t, mixed(1))
	r.warmUp()
	r.kill(r.clockHolder())
	r.awaitFullRate()
	r.clockHolder()
	r.kill(r.workers...)
	r.start(2)
	r.awaitFullRate()
	r.finish()
}

func TestClockHolderFrozenForTenSeconds(t *testing.T) {
	r := newRig(t, mixed(1))
	r.survive(func() { r.freeze(r.clockHolder(), 10*time.Second) })
}

func TestWallClocksApartAndStepping(t *testing.T) {
	binary := parallel(t, skewedWorker)
	for name, serverArgs := range map[string][]string{
		"TIME allowed": nil,
		"TIME denied":  {"--user", "default", "on", "nopass", "~*", "&*", "+@all", "-time"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, binary, redisAt(redistest.Real(t, serverArgs...).Addr), mixed(1))
			tr.start(1, "WALL_SKEW=1h")
			tr.start(1, "WALL_SKEW=-1h")
			tr.start(1, "WALL_SKEW=1h", "WALL_SKEW_FLIPS=1700ms")
			for _, p := range tr.workers {
				if p.skew.Abs().Round(time.Hour) != time.Hour {
					t.Fatalf("a worker's wall clock is off by %v, want an hour", p.skew)
				}
			}
			// Each worker holds the clock in its turn.
			for range 2 {
				tr.awaitFullRate()
				tr.terminate(tr.clockHolder())
			}
			tr.clockHolder()
			tr.awaitFullRate()
			tr.finish()
		})
	}
}

func TestWorkersStartAndStopWhileTheLimitsAreAway(t *testing.T) {
	r := newSplitRig(t, mixed(1))
	r.link.set(condition{cut: true})
	r.start(3)
	time.Sleep(2 * time.Second)
	r.terminate(r.workers[0])
	if calls := r.calls(); len(calls) > 0 {
		t.Errorf("%d tasks ran with no limiter", len(calls))
	}
	r.link.set(condition{})
	r.awaitFullRate()
	r.finish()
}
