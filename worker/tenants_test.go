package worker_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// payloadTier reads payloads of the form "key tier".
func payloadTier(task *asynq.Task) (string, error) {
	_, tier, _ := strings.Cut(string(task.Payload()), " ")
	return tier, nil
}

func newTieredFleet(t *testing.T, tierOf func(*asynq.Task) (string, error)) *fleet {
	return withTiers(newFleet(t, every(2, time.Hour)), tierOf)
}

func withTiers(f *fleet, tierOf func(*asynq.Task) (string, error)) *fleet {
	limit := f.limits["api"]
	limit.Tiers = map[string]throttle.Override{"pro": {Rates: []throttle.Rate{{Count: 8, Per: time.Hour}}}}
	f.limits["api"] = limit
	f.rules["call"] = []worker.Rule{{Limit: "api", Key: payloadKey, Tier: tierOf}}
	return f
}

func TestWaitingTasksFollowTheTierOfTheirTenantsNewest(t *testing.T) {
	f := newTieredFleet(t, payloadTier)
	f.start()
	ids := f.enqueue(10, "call", "a")
	f.started(2)
	f.parked(8)
	f.enqueue(1, "call", "a pro")
	f.started(8)
	f.parked(3)
	if got := idsOf(f.api.Calls()); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(ids[:8]))) {
		t.Errorf("%d tasks started, want the first 8", len(got))
	}
	f.costNothing()
}

func TestWaitingTasksFollowATierThatIsLookedUp(t *testing.T) {
	var upgraded atomic.Bool
	f := newTieredFleet(t, func(*asynq.Task) (string, error) {
		return map[bool]string{true: "pro"}[upgraded.Load()], nil
	})
	f.start()
	f.enqueue(10, "call", "a")
	f.started(2)
	f.parked(8)
	upgraded.Store(true)
	f.check(f.limiter().Recheck(t.Context(), "api", "a"))
	f.started(8)
	f.parked(2)
}

func TestARuleThatFailsForNowHoldsOnlyItsTasksAndCostsThemNothing(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var away atomic.Bool
		var lookups atomic.Int64
		away.Store(true)
		f := withTiers(newSimulatedFleet(t, every(2, time.Hour)), func(task *asynq.Task) (string, error) {
			if string(task.Payload()) == "a" && away.Load() {
				lookups.Add(1)
				return "", fmt.Errorf("%w: the database is away", worker.ErrTemporary)
			}
			return "pro", nil
		})
		f.start()
		f.enqueue(3, "call", "a", asynq.MaxRetry(0))
		f.enqueue(1, "call", "b")
		f.started(1)
		f.parked(3)
		since := time.Now()
		f.until("they are tried again", func() bool { return lookups.Load() >= 6 })
		if most := 9 + 6*int64(time.Since(since).Seconds()); lookups.Load() > most {
			t.Errorf("%d lookups, want at most %d", lookups.Load(), most)
		}
		away.Store(false)
		f.complaints.Store(0)
		f.drained(4)
	})
}

func TestARuleThatFailsForAWholeBacklogIsNotAskedForEachTask(t *testing.T) {
	var away atomic.Bool
	var lookups atomic.Int64
	f := newTieredFleet(t, func(*asynq.Task) (string, error) {
		if away.Load() {
			lookups.Add(1)
			return "", worker.ErrTemporary
		}
		return "", nil
	})
	f.start()
	f.enqueue(200, "call", "a")
	f.started(2)
	f.parked(198)
	away.Store(true)
	since := time.Now()
	f.check(f.limiter().Recheck(t.Context(), "api", "a"))
	f.until("the lane has been tried a few times", func() bool { return lookups.Load() >= 6 })
	if seconds := int64(time.Since(since).Seconds()) + 1; lookups.Load() > 10*seconds*seconds {
		t.Errorf("%d lookups in %d s", lookups.Load(), seconds)
	}
}

func TestADowngradeFailsNoWaitingTask(t *testing.T) {
	f := newTieredFleet(t, payloadTier)
	f.rules["call"][0].Cost = func(task *asynq.Task) (int64, error) { return int64(len(task.Payload())), nil }
	f.start()
	f.enqueue(3, "call", "a pro")
	f.started(1)
	f.parked(2)
	f.enqueue(1, "call", "a")
	f.parked(3)
	f.check(f.limiter().SetTier(t.Context(), "api", "pro", throttle.Override{Rates: []throttle.Rate{{Count: 99, Per: time.Hour}}}))
	f.started(3)
	f.costNothing()
}

func TestALimitWithTiersInSomeRulesOnlyIsRefused(t *testing.T) {
	f := newTieredFleet(t, payloadTier)
	f.rules["other"] = []worker.Rule{{Limit: "api", Key: payloadKey}}
	if err := f.rules.Validate(f.limiter()); err == nil || !strings.Contains(err.Error(), `"other" has no tier`) {
		t.Errorf("got %v", err)
	}
}

func TestARuleThatKeepsFailingFailsItsTaskInTheEnd(t *testing.T) {
	f := newTieredFleet(t, func(*asynq.Task) (string, error) {
		return "", fmt.Errorf("%w: the database is away", worker.ErrTemporary)
	})
	f.timeout = 100 * time.Millisecond
	f.start()
	id := f.enqueue(1, "call", "a")[0]
	f.until("it is archived", func() bool { return f.queue().Archived == 1 })
	info, err := f.inspector.GetTaskInfo("default", id)
	f.check(err)
	if len(f.api.Calls()) != 0 || !strings.Contains(info.LastErr, "still failing after 100ms") || !strings.Contains(info.LastErr, "database is away") {
		t.Errorf("%d starts, and the error %q", len(f.api.Calls()), info.LastErr)
	}
}

func TestTenantsShareALimitByWeight(t *testing.T) {
	t.Parallel()
	for name, queueOf := range map[string]map[string]string{
		"in one queue":            {"six": "default", "three": "default", "one": "default"},
		"one apart from the rest": {"six": "a", "three": "a", "one": "default"},
		"in a queue each":         {"six": "a", "three": "b", "one": "default"},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, throttle.Limit{Rates: []throttle.Rate{{Count: 10, Per: 100 * time.Millisecond}}})
			f.limits["own"] = throttle.Limit{
				Rates: []throttle.Rate{{Count: 10_000, Per: time.Hour}},
				Tiers: map[string]throttle.Override{"pro": {Weight: 3}}, Overrides: map[string]throttle.Override{"six": {Weight: 6}},
			}
			f.rules["call"] = []worker.Rule{{Limit: "own", Key: payloadKey, Tier: payloadTier}, {Limit: "api"}}
			f.asynq.Queues = map[string]int{"default": 1, "a": 1, "b": 1}
			want, parked := map[string]int{"six": 180, "three": 90, "one": 30}, map[string]int{}
			for key, tier := range map[string]string{"six": "pro", "three": "pro", "one": ""} {
				f.enqueue(want[key]+60, "call", key+" "+tier, asynq.Queue(queueOf[key]))
				parked[queueOf[key]] += want[key] + 60
			}
			f.parkAll("api", func() {
				for queue, count := range parked {
					f.parkedIn(queue, count)
				}
			})
			for key, calls := range mockapi.ByKey(f.started(330)[30:330]) {
				if math.Abs(float64(len(calls))/float64(want[key])-1) > 0.1 {
					t.Errorf("%s had %d of 300 starts, want %d", key, len(calls), want[key])
				}
			}
		})
	}
}

func TestAnObservedLimitRunsEveryTaskEvenIfItsRuleFails(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := every(2, time.Hour)
		limit.Mode = throttle.Observe
		f := newSimulatedFleet(t, limit)
		f.asynq.Concurrency = 20 // a task that found no slot would be counted again, behind the others
		f.handle = func(ctx context.Context, _ *asynq.Task) error { return worker.Settle(ctx, "api", 1) }
		limiter := f.limiter()
		f.startWith(limiter)
		f.enqueue(5, "call", "a")
		f.enqueue(3, "call", "")
		f.enqueue(1, "call", "b 50")
		if q := f.idle(9); q.Processed != 9 || q.Failed+q.Scheduled != 0 || f.pickups.Load() != 9 {
			t.Errorf("after %d pickups the queue is %+v", f.pickups.Load(), q)
		}
		seen, err := admit.Of(limiter).Tally(t.Context(), "api")
		f.check(err)
		if want := []ledger.KeyTally{{Key: "a", WouldHold: 3}, {Key: "(unknown)", WouldHold: 3}, {Key: "b", WouldHold: 1}}; !slices.Equal(seen.Keys, want) {
			t.Errorf("it would have held %v, want %v", seen.Keys, want)
		}
	})
}

func TestABacklogGoesWhenItsLimitIsNoLongerEnforced(t *testing.T) {
	f := newFleet(t, every(2, time.Hour))
	f.start()
	f.enqueue(10, "call", "a")
	f.started(2)
	f.parked(8)
	f.check(f.limiter().Set(t.Context(), "api", "", throttle.Override{Mode: throttle.Observe}))
	f.drained(10)
}

func TestATaskThatIsPushedBackWhileObservedWaitsAlone(t *testing.T) {
	limit := perSecond(100)
	limit.Mode = throttle.Observe
	f := newFleet(t, limit)
	var pushedBack atomic.Bool
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		if !pushedBack.Swap(true) {
			return worker.Pushback(ctx, "", time.Hour)
		}
		return nil
	}
	f.start()
	f.enqueue(1, "call", "a", asynq.MaxRetry(0))
	f.started(1)
	f.enqueue(5, "call", "a")
	f.started(6)
	f.parked(1)
	if starts := len(f.api.Calls()); starts != 6 {
		t.Errorf("%d starts, want 6", starts)
	}
}
