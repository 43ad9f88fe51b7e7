package worker_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// callDirectly has goroutines of another process wait for the limit "api" over and over, until the test ends.
func (f *fleet) callDirectly(callers int, key string) {
	limiter := f.limiter()
	ctx, cancel := context.WithCancel(f.t.Context())
	var group sync.WaitGroup
	f.t.Cleanup(func() { cancel(); group.Wait() })
	for range callers {
		group.Go(func() {
			for ctx.Err() == nil {
				if permit, err := limiter.Wait(ctx, throttle.Need{Limit: "api"}); err == nil {
					f.api.Record(key, "")
					permit.Done()
				}
			}
		})
	}
}

func TestProcessesThatWantOneLimitEachGetAFairShare(t *testing.T) {
	t.Parallel()
	const perWindow, counted = 10, 120
	limits := map[string]throttle.Limit{
		"sliding": {Rates: every(perWindow, 250*time.Millisecond).Rates},
		"bucket":  {Rates: every(perWindow, 250*time.Millisecond).Rates, Window: throttle.Bucket},
	}
	for rival, startRival := range map[string]func(*fleet){
		"direct callers": func(f *fleet) { f.callDirectly(8, "rival") },
		"a larger pool on another queue": func(f *fleet) {
			f.enqueue(3*counted, "call", "rival", asynq.Queue("rival"))
			f.asynq.Queues, f.asynq.Concurrency = map[string]int{"rival": 1}, 20
			f.start()
		},
	} {
		for window, limit := range limits {
			runSimulated(t, rival+" at a "+window+" window", func(t *testing.T) {
				f := newSimulatedFleet(t, limit)
				f.rules["call"] = []worker.Rule{{Limit: "api"}}
				f.enqueue(3*counted, "call", "tasks")
				operator := f.limiter()
				f.check(operator.Pause(t.Context(), "api", "", 0))
				f.start()
				startRival(f)
				f.parked(3 * counted)
				f.check(operator.Resume(t.Context(), "api", ""))

				// The first windows go to whoever hears first that the pause is over.
				byKey := mockapi.ByKey(f.started(2*perWindow + counted)[2*perWindow:][:counted])
				if tasks, rivals := len(byKey["tasks"]), len(byKey["rival"]); min(tasks, rivals) < counted*35/100 {
					t.Errorf("the tasks got %d and their rival %d, want at least 35%% each", tasks, rivals)
				}
			})
		}
	}
}

const manyQueues = 200

// fillManyQueues puts one task in each of many queues, with the queue's name as its key.
func (f *fleet) fillManyQueues(priority func(index int) int) (names []string) {
	f.asynq.Queues = map[string]int{}
	for i := range manyQueues {
		name := "q" + strconv.Itoa(i)
		f.asynq.Queues[name] = priority(i)
		f.enqueue(1, "call", name, asynq.Queue(name))
		names = append(names, name)
	}
	return names
}

func samePriority(int) int { return 1 }

func keysOf(calls []mockapi.Call) (keys []string) {
	for _, call := range calls {
		keys = append(keys, call.Key)
	}
	return keys
}

func TestEveryOneOfManyQueuesIsServed(t *testing.T) {
	redistest.Require(t)
	for name, parked := range map[string]bool{"pending tasks": false, "parked tasks": true} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(10_000))
			names := f.fillManyQueues(samePriority)
			if parked {
				f.parkAndLeave("api", func() {
					for _, name := range names {
						f.parkedIn(name, 1)
					}
				})
			}
			f.moveRedisAway(time.Millisecond)
			f.start()
			if got := keysOf(f.started(manyQueues)); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(names))) {
				t.Errorf("started %v, want one task of each queue", got)
			}
		})
	}
}

// In real time a starved machine can make one queue look slow, and a slow queue may be passed.
func TestStrictPrioritiesHoldAmongManyQueues(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(10_000))
		f.asynq.Concurrency, f.asynq.StrictPriority = 1, true
		names := f.fillManyQueues(func(i int) int { return manyQueues - i })
		f.moveRedisAway(time.Millisecond)
		f.start()
		if got := keysOf(f.started(manyQueues)); !slices.Equal(got, names) {
			t.Errorf("started %v, want the order of their priorities", got)
		}
	})
}

func TestWeightedPrioritiesHoldAmongManyQueues(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const counted = 120
		f := newSimulatedFleet(t, perSecond(10_000))
		f.fillManyQueues(samePriority)
		f.asynq.Queues["urgent"] = manyQueues // as much as all the others together
		f.enqueue(counted, "call", "urgent", asynq.Queue("urgent"))
		f.moveRedisAway(time.Millisecond)
		f.start()
		if urgent := len(mockapi.ByKey(f.started(counted)[:counted])["urgent"]); urgent < counted/4 || urgent > counted*4/5 {
			t.Errorf("%d of %d starts were urgent, want about half", urgent, counted)
		}
	})
}
