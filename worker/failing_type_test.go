package worker_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/worker"
)

func TestAFailingTypeWaitsApartAndThenGoesOnInOrder(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const broken, healthy = 150, 50
		f := newSimulatedFleet(t, perSecond(20))
		f.asynq.Concurrency, f.rules["export"] = 1, f.rules["call"]
		exports := f.enqueue(broken, "export", "a", asynq.MaxRetry(0))
		f.enqueue(healthy, "call", "a")
		var mended atomic.Bool
		var called, failed atomic.Int64
		exported := mockapi.New(mockapi.Config{})
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			switch id, _ := asynq.GetTaskID(ctx); {
			case task.Type() == "call":
				called.Add(1)
			case mended.Load():
				exported.Record("a", id)
			default:
				failed.Add(1)
				_ = worker.Observe(ctx, &http.Response{StatusCode: http.StatusBadGateway})
				return http.ErrAbortHandler
			}
			return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
		}
		limiter := f.limiter()
		f.startWith(limiter)
		time.Sleep(10 * time.Second)
		if called.Load() != healthy {
			t.Errorf("%d of the other type's %d tasks ran in 10 s", called.Load(), healthy)
		}
		time.Sleep(50 * time.Second)
		states, err := limiter.APIStates(t.Context())
		if err != nil || len(states) != 1 || states[0].Type != "export" || failed.Load() > 35 {
			t.Errorf("after %d failed calls the states are %+v, %v; want few calls, and only the type held", failed.Load(), states, err)
		}

		mended.Store(true)
		f.until("the rest are exported", func() bool { return len(exported.Calls()) == broken-int(failed.Load()) })
		afterProbe := idsOf(exported.Calls()[1:])
		if !slices.IsSortedFunc(afterProbe, func(a, b string) int { return slices.Index(exports, a) - slices.Index(exports, b) }) {
			t.Errorf("they ran as %v, want the order of %v", afterProbe, exports)
		}
	})
}

func TestALongBacklogOfAFailingTypeIsSoonOutOfTheWay(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const healthy = 20
		f := newSimulatedFleet(t, perSecond(20))
		f.rules["export"] = f.rules["call"]
		f.enqueue(600, "export", "broken", asynq.MaxRetry(0))
		f.enqueue(healthy, "call", "broken")
		var called atomic.Int64
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			if task.Type() == "export" {
				_ = worker.Observe(ctx, &http.Response{StatusCode: http.StatusBadGateway})
				return http.ErrAbortHandler
			}
			called.Add(1)
			return nil
		}
		for range 3 { // they race for the one gate
			f.start()
		}
		time.Sleep(7 * time.Second)
		if called.Load() != healthy {
			t.Errorf("%d of the %d tasks behind it ran in 7 s", called.Load(), healthy)
		}
	})
}

func TestAFailingTypeDoesNotHaveItsKeyHeldAgain(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const healthy = 20
		f := newSimulatedFleet(t, perSecond(50))
		f.asynq.Concurrency, f.rules["export"] = 40, f.rules["call"] // so many calls fail at once that the key's count would be full
		f.enqueue(300, "export", "a", asynq.MaxRetry(0))
		f.enqueue(healthy, "call", "a")
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			time.Sleep(20 * time.Millisecond)
			return answer(ctx, task.Type() == "call")
		}
		said := f.saidAfter(10 * time.Second)
		if held := strings.Count(said, "failing for one key"); held != 1 {
			t.Errorf("the key was held %d times, want only before another type had passed:\n%s", held, said)
		}
		if q := f.queue(); q.ProcessedTotal-q.FailedTotal != healthy {
			t.Errorf("want all %d calls done, but the queue is %+v", healthy, q)
		}
	})
}

func TestATypeThatFailsForItsOnlyTenantKeepsItsBacklog(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(20))
		f.rules["export"] = f.rules["call"]
		f.enqueue(1, "call", "b")
		for range 100 {
			f.enqueue(1, "export", "a", asynq.MaxRetry(0))
			f.enqueue(1, "call", "a")
		}
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			time.Sleep(20 * time.Millisecond)
			return answer(ctx, task.Type() == "call")
		}
		f.start()
		time.Sleep(20 * time.Second)
		if q := f.queue(); q.Archived > 30 || q.ProcessedTotal-q.FailedTotal != 101 {
			t.Errorf("want few exports spent and all 101 calls done, but the queue is %+v", q)
		}
	})
}
