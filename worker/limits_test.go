package worker_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// stack adds a limit that all keys share.
func (f *fleet) stack(shared throttle.Limit) {
	f.limits["shared"] = shared
	f.rules["call"] = append(f.rules["call"], worker.Rule{Limit: "shared", Cost: payloadCost})
}

// parkAll has a worker park everything that was enqueued, and then lets it go on.
func (f *fleet) parkAll(limit string, parked func()) {
	limiter := f.limiter()
	f.check(limiter.Pause(f.t.Context(), limit, "", 0))
	f.startWith(limiter)
	parked()
	f.check(limiter.Resume(f.t.Context(), limit, ""))
}

// parkAndLeave is parkAll with a worker that then shuts down, so that the next one finds a full backlog.
func (f *fleet) parkAndLeave(limit string, parked func()) {
	limiter := f.limiter()
	f.check(limiter.Pause(f.t.Context(), limit, "", 0))
	server := f.startWith(limiter)
	parked()
	server.Shutdown()
	f.check(limiter.Resume(f.t.Context(), limit, ""))
}

func lastOf(calls []mockapi.Call, key string) (position int) {
	for i, call := range calls {
		if call.Key == key {
			position = i + 1
		}
	}
	return position
}

func TestATenantAtItsLimitLeavesTheSharedOneAlone(t *testing.T) {
	f := newFleet(t, every(5, time.Hour))
	f.stack(every(10, time.Hour))
	f.enqueue(8, "call", "a")
	f.start()
	f.parked(3)
	f.enqueue(5, "call", "b")
	f.started(10)
	f.parked(3)
	if byKey := mockapi.ByKey(f.api.Calls()); len(byKey["a"]) != 5 || len(byKey["b"]) != 5 {
		t.Errorf("a started %d and b %d, want 5 each", len(byKey["a"]), len(byKey["b"]))
	}
}

func TestALiveChangeReachesParkedTasks(t *testing.T) {
	f := newFleet(t, every(10, time.Hour))
	hourly := func(count int64) throttle.Override { return throttle.Override{Rates: every(count, time.Hour).Rates} }
	f.enqueue(30, "call", "a")
	operator, first := f.limiter(), f.start()
	f.parked(20)
	f.check(operator.Set(t.Context(), "api", "", hourly(15)))
	f.parked(15)
	first.Shutdown()
	second := f.start()
	f.check(operator.Set(t.Context(), "api", "", hourly(4)))
	time.Sleep(time.Second)
	usage, err := operator.Usage(t.Context(), "api", "a")
	f.check(err)
	if starts := len(f.api.Calls()); starts != 15 || usage.Rates[0].Remaining != 0 {
		t.Errorf("%d starts and %+v, want 15 and none remaining", starts, usage)
	}

	// A change made while no worker runs is not missed either.
	second.Shutdown()
	f.check(operator.Set(t.Context(), "api", "a", hourly(30)))
	f.start()
	f.drained(30)
}

func TestALaneWhoseLimitWasDroppedIsNotStranded(t *testing.T) {
	f := newFleet(t, every(1, 24*time.Hour))
	f.enqueue(5, "call", "a")
	first := f.start()
	f.parked(4)
	first.Shutdown()
	f.limits, f.rules = nil, nil
	f.start()
	f.drained(5)
}

func TestAHeavyTaskIsNotStarvedByLightOnes(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(10_000))
		f.stack(throttle.Limit{Rates: perSecond(50).Rates, Window: throttle.Bucket, Burst: 20})
		f.enqueue(300, "call", "light")
		f.start()
		before := len(f.started(30))
		f.until("all are picked up", func() bool { return f.queue().Pending == 0 })
		before = max(before, len(f.api.Calls()))
		f.enqueue(1, "call", "heavy 20")
		f.until("the heavy task starts", func() bool { return lastOf(f.api.Calls(), "heavy") > 0 })
		if position := lastOf(f.api.Calls(), "heavy"); position > before+100 {
			t.Errorf("it was start number %d, having arrived at %d", position, before)
		}
	})
}

func TestATaskUnderTwoBusyLimitsIsNotStarved(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(5))
		f.limits["other"] = perSecond(5)
		f.rules = worker.Rules{"one": {{Limit: "api"}}, "other": {{Limit: "other"}}, "both": {{Limit: "api"}, {Limit: "other"}}}
		f.start()
		for _, taskType := range []string{"one", "other"} { // so that their windows open at different times
			f.enqueue(100, taskType, taskType)
			time.Sleep(300 * time.Millisecond)
		}
		f.enqueue(1, "both", "both")
		f.until("it starts", func() bool { return lastOf(f.api.Calls(), "both") > 0 })
		if position := lastOf(f.api.Calls(), "both"); position > 100 {
			t.Errorf("it was start number %d of 201", position)
		}
	})
}

func TestALiveChangeHoldsWhatItNoLongerFits(t *testing.T) {
	f := newFleet(t, every(100, time.Hour))
	limiter := f.limiter()
	f.check(limiter.Set(t.Context(), "api", "", throttle.Override{Rates: every(40, time.Hour).Rates}))
	f.enqueue(2, "call", "a 50")
	f.start()
	f.parked(2)
	f.check(limiter.Reset(t.Context(), "api", ""))
	f.drained(2)
}

func TestADeletedHeavyTaskHoldsNobodyUp(t *testing.T) {
	f := newFleet(t, every(100, time.Hour))
	f.enqueue(1, "call", "a 20")
	f.start()
	f.started(1)
	heavy := f.enqueue(1, "call", "a 90")[0]
	f.parked(1)
	f.enqueue(3, "call", "a")
	f.parked(4)
	f.check(f.inspector.DeleteTask("default", heavy))
	f.drained(4)
}

func TestQueuePrioritiesCountAtASharedLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		strict      bool
		least, most int
	}{"strict": {true, 95, 100}, "weighted": {false, 60, 95}} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, throttle.Limit{Rates: []throttle.Rate{{Count: 5, Per: 100 * time.Millisecond}}})
			f.rules["call"] = []worker.Rule{{Limit: "api"}}
			f.asynq.Queues, f.asynq.StrictPriority = map[string]int{"urgent": 4, "default": 1}, c.strict
			f.enqueue(110, "call", "urgent", asynq.Queue("urgent"))
			f.enqueue(110, "call", "default")
			f.parkAll("api", func() { f.parkedIn("urgent", 110); f.parked(110) })
			if urgent := len(mockapi.ByKey(f.started(110)[10:110])["urgent"]); urgent < c.least || urgent > c.most {
				t.Errorf("%d of 100 starts were urgent, want %d to %d", urgent, c.least, c.most)
			}
		})
	}
}

func TestAHandlerThatNeverReturnsLosesItsSlot(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, throttle.Limit{Concurrency: 1})
		f.handle = func(context.Context, *asynq.Task) error { <-t.Context().Done(); return nil }
		f.enqueue(2, "call", "a", asynq.MaxRetry(0), asynq.Timeout(time.Second))
		f.start()
		if calls := f.started(2); calls[1].At.Sub(calls[0].At) < time.Second {
			t.Error("the slot was given away while its task was still in time")
		}
	})
}

func TestARefundReleasesParkedTasks(t *testing.T) {
	f := newFleet(t, every(100, time.Hour))
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		time.Sleep(50 * time.Millisecond)
		return worker.Settle(ctx, "api", 10)
	}
	f.enqueue(8, "call", "a 60")
	f.start()
	f.started(5)
	f.parked(3)
	f.costNothing()
}

func TestAPushedBackTaskKeepsItsPlaceUntilItIsRefusedAgain(t *testing.T) {
	t.Parallel()
	const other = 3
	for times, order := range map[int32][]int{1: {0, other, 0, 1, 2}, 2: {0, other, 0, 1, 2, 0}} {
		runSimulated(t, strconv.Itoa(int(times))+" refusals", func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(100))
			f.asynq.Concurrency = 1
			ids := append(f.enqueue(3, "call", "a", asynq.MaxRetry(0)), f.enqueue(1, "call", "b")...)
			var refusals atomic.Int32
			f.handle = func(ctx context.Context, _ *asynq.Task) error {
				if id, _ := asynq.GetTaskID(ctx); id == ids[0] && refusals.Add(1) <= times {
					return worker.Pushback(ctx, "", 2*time.Second)
				}
				return nil
			}
			f.start()
			calls := f.started(len(order))
			f.parked(0)
			f.costNothing()
			for i, call := range calls {
				if call.ID != ids[order[i]] {
					t.Fatalf("started %v of %v, want the order %v", idsOf(calls), ids, order)
				}
			}
			if paused := calls[3].At.Sub(calls[0].At); paused < time.Duration(times)*2*time.Second {
				t.Errorf("the key paused for only %s", paused)
			}
		})
	}
}

func TestATaskRefusedForEverFails(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(100))
		f.timeout = time.Second
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			return worker.Pushback(ctx, "api", 200*time.Millisecond)
		}
		id := f.enqueue(1, "call", "a")[0]
		f.start()
		f.until("it is archived", func() bool { return f.queue().Archived == 1 })
		info, err := f.inspector.GetTaskInfo("default", id)
		f.check(err)
		if calls := f.api.Calls(); !strings.Contains(info.LastErr, "still refused after 1s") || calls[len(calls)-1].At.Sub(calls[0].At) < 900*time.Millisecond {
			t.Errorf("failed after %d starts with %q", len(calls), info.LastErr)
		}
	})
}
