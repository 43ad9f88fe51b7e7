package worker_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const sharedSlots = 20

// hangingFleet has workers of 20 slots. Its tasks take 20 ms, unless hangs picks them, and then they last until release.
type hangingFleet struct {
	*fleet
	release func()
	hung    atomic.Int64
}

func newHangingFleet(t *testing.T, limit throttle.Limit, hangs func(taskType, key string) bool) *hangingFleet {
	released := make(chan struct{})
	f := &hangingFleet{fleet: newSimulatedFleet(t, limit), release: sync.OnceFunc(func() { close(released) })}
	f.asynq.Concurrency = sharedSlots
	f.rules["other"], f.rules["free"] = f.rules["call"], nil
	f.handle = func(_ context.Context, task *asynq.Task) error {
		if key, _ := payloadKey(task); hangs(task.Type(), key) {
			f.hung.Add(1)
			<-released
		}
		time.Sleep(20 * time.Millisecond)
		return nil
	}
	return f
}

func keyHangs(_, key string) bool { return strings.HasPrefix(key, "hung") }

func (f *fleet) startsWithinASecond(taskType, key string) {
	f.t.Helper()
	before := f.startsOf(key)
	f.enqueue(1, taskType, key)
	for began := time.Now(); f.startsOf(key) == before; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) >= time.Second {
			f.t.Fatalf("a task of %q has waited a second; the queue is %+v", key, f.queue())
		}
	}
}

// startedInOrder allows for the tasks of one round, which start side by side.
func (f *fleet) startedInOrder(key string, ids []string) {
	f.t.Helper()
	starts := map[string]time.Time{}
	for _, call := range mockapi.ByKey(f.api.Calls())[key] {
		starts[call.ID] = call.At
	}
	var latest time.Time
	for i, id := range ids {
		if early := latest.Sub(starts[id]); early > 2*time.Millisecond {
			f.t.Errorf("task %d of %q started %s before an older one", i, key, early)
		} else if early < 0 {
			latest = starts[id]
		}
	}
}

func TestHungTasksLeaveSlotsToOthersAndKeepTheirOrder(t *testing.T) {
	for name, c := range map[string]struct {
		limit    throttle.Limit
		taskType string
	}{
		"parked by their rate": {perSecond(10), "call"},
		"pending":              {perSecond(1000), "call"},
		"with no limits":       {perSecond(10), "free"},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newHangingFleet(t, c.limit, keyHangs)
			defer f.release()
			ids := f.enqueue(60, c.taskType, "hung")
			f.start()
			for range 4 {
				f.startsWithinASecond("call", "healthy")
				time.Sleep(time.Second)
			}
			if hung := f.hung.Load(); hung != 16 {
				t.Errorf("hung tasks hold %d of %d slots, want 16", hung, sharedSlots)
			}
			ids = append(ids, f.enqueue(5, c.taskType, "hung")...)
			f.release()
			f.drained(69)
			f.startedInOrder("hung", ids)
			if pickups := f.pickups.Load(); pickups != 69 {
				t.Errorf("69 tasks took %d pickups", pickups)
			}
		})
	}
}

func TestTenantsThatHangTogetherLeaveASlotToAHealthyOne(t *testing.T) {
	for _, tenants := range []int{3, 8, 40} {
		runSimulated(t, fmt.Sprint(tenants), func(t *testing.T) {
			f := newHangingFleet(t, perSecond(100), keyHangs)
			defer f.release()
			f.start()
			f.startsWithinASecond("call", "healthy")
			for i := range tenants {
				f.enqueue(80/tenants, "call", fmt.Sprint("hung", i))
			}
			for range 3 {
				time.Sleep(time.Second)
				f.startsWithinASecond("call", "healthy")
			}
			f.startsWithinASecond("other", "newcomer")
			f.release()
			f.drained(80/tenants*tenants + 5)
		})
	}
}

func TestATypeThatHangsForAllTenantsLeavesASlotToOtherTypes(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tenants = 30
		var broken atomic.Bool
		f := newHangingFleet(t, perSecond(100), func(taskType, _ string) bool { return taskType == "call" && broken.Load() })
		defer f.release()
		f.start()
		for round := range 2 {
			broken.Store(round == 1)
			for i := range tenants {
				f.enqueue(1, "call", fmt.Sprint("tenant", i))
			}
			time.Sleep(2 * time.Second)
		}
		f.startsWithinASecond("other", "tenant0")
		f.startsWithinASecond("free", "anybody")
		f.release()
		f.drained(2*tenants + 2)
	})
}

func TestABusyTenantThatBeginsToHangLeavesASlotToItsNeighbour(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var broken atomic.Bool
		f := newHangingFleet(t, perSecond(1000), func(_, key string) bool { return key == "busy" && broken.Load() })
		defer f.release()
		f.enqueue(150, "call", "busy")
		f.parkAll("api", func() { f.parked(150) })
		f.startsWithinASecond("call", "healthy")
		f.started(60)
		broken.Store(true)
		time.Sleep(2 * time.Second)
		if hung := f.hung.Load(); hung < 16 {
			t.Fatalf("only %d tasks hang", hung)
		}
		f.startsWithinASecond("call", "healthy")
	})
}

func TestAnotherWorkerTakesTheTasksThatOneHasNoSlotFor(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newHangingFleet(t, perSecond(1000), keyHangs)
		defer f.release()
		f.enqueue(40, "call", "hung")
		f.start()
		time.Sleep(time.Second)
		f.start()
		time.Sleep(time.Second)
		if hung := f.hung.Load(); hung != 32 {
			t.Errorf("two workers run %d hung tasks, want 16 each", hung)
		}
	})
}

func TestOneKeyUsesTheSlotsThatItsTasksHaveEarned(t *testing.T) {
	for name, c := range map[string]struct {
		slots, want int
		run         time.Duration
	}{
		"quick tasks use all":               {10, 10, 50 * time.Millisecond},
		"slow tasks use all but one":        {10, 9, 1500 * time.Millisecond},
		"a worker with few keeps none free": {4, 4, 1500 * time.Millisecond},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(1000))
			f.asynq.Concurrency = c.slots
			f.handle = func(context.Context, *asynq.Task) error { time.Sleep(c.run); return nil }
			f.enqueue(4*c.slots, "call", "only")
			f.start()
			if c.run < time.Second {
				f.started(2 * c.slots)
				if parked := f.queue().Scheduled; parked > 0 {
					t.Errorf("%d quick tasks were parked", parked)
				}
			}
			if most := len(mockapi.Busiest(f.drained(4*c.slots), c.run)); most != c.want {
				t.Errorf("at most %d tasks ran at once in %d slots, want %d", most, c.slots, c.want)
			}
		})
	}
}

func TestATaskThatWaitsForASlotSpendsNoTokenAndStatusSaysWhy(t *testing.T) {
	for taskType, tokens := range map[string]int64{"call": 16, "free": 0} {
		runSimulated(t, taskType, func(t *testing.T) {
			f := newHangingFleet(t, every(1000, time.Hour), keyHangs)
			defer f.release()
			ids := f.enqueue(30, taskType, "hung")
			limiter := f.limiter()
			f.startWith(limiter)
			time.Sleep(3 * time.Second)
			if used := f.used(limiter, "api", "hung"); used != tokens {
				t.Errorf("%d tokens are spent, want %d", used, tokens)
			}

			inspector, err := worker.NewInspector(f.rdb, worker.Config{Limiter: limiter, Tasks: f.rules})
			f.check(err)
			status, err := inspector.Status(t.Context(), worker.StatusQuery{})
			f.check(err)
			if h := status.Holder; h == nil || h.Reason != "slots" || status.WaitingForSlots != 14 || status.WaitingForLimits != 0 || len(status.Limits) != 1 {
				t.Errorf("want 14 tasks that wait for slots, and one limit: %+v", status)
			}
			task, err := inspector.Task(t.Context(), ids[29])
			f.check(err)
			if !task.NeedsSlot || task.Limit != "" || task.Place != 14 {
				t.Errorf("want the last task to be 14th in line for a slot: %+v", task)
			}
		})
	}
}
