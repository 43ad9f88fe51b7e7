package worker_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
)

// callAPI has each limited task send one request, whose failure is the task's.
func (f *fleet) callAPI(limiter *throttle.Limiter, timeout time.Duration, api http.HandlerFunc) {
	url, base := f.serve(api)
	client := &http.Client{Transport: &throttle.Transport{Limiter: limiter, Base: base}, Timeout: timeout}
	f.handle = func(ctx context.Context, task *asynq.Task) error {
		if task.Type() != "call" {
			return nil
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return http.ErrAbortHandler
		}
		return nil
	}
}

func (f *fleet) untilDown(limiter *throttle.Limiter) {
	f.t.Helper()
	f.until("a breaker opens", func() bool {
		states, err := limiter.APIStates(f.t.Context())
		f.check(err)
		return len(states) > 0
	})
}

func TestAnOutageDoesNotSpendTheBacklog(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]int{"one key": 1, "many keys": 100} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(500))
			limiter := f.limiter()
			var back atomic.Bool
			var failed atomic.Int64
			f.callAPI(limiter, 0, func(w http.ResponseWriter, _ *http.Request) {
				if !back.Load() {
					failed.Add(1)
					w.WriteHeader(http.StatusBadGateway)
				}
			})
			const tasks = 100
			for i := range tasks {
				f.enqueue(1, "call", time.Duration(i%keys).String(), asynq.MaxRetry(0))
			}
			f.startWith(limiter)
			f.untilDown(limiter)
			// The second probe is followed by a gap that is longer than a request would wait.
			time.Sleep(500 * time.Millisecond)
			before := failed.Load()
			f.until("two probes have reached the API", func() bool { return failed.Load() >= before+2 })
			back.Store(true)
			f.started(tasks)
			f.parked(0)
			if starts := len(f.api.Calls()); starts > tasks+f.asynq.Concurrency {
				t.Errorf("%d starts of %d tasks, so some probes sent nothing", starts, tasks)
			}
			if archived := f.queue().Archived; archived != int(failed.Load()) || archived > 25 {
				t.Errorf("%d calls failed and %d tasks were archived, want the same few", failed.Load(), archived)
			}
		})
	}
}

func TestAHangingAPILeavesTheSlotsToOtherTasks(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(500))
		limiter := f.limiter()
		f.callAPI(limiter, 700*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		f.enqueue(100, "call", "hangs", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.untilDown(limiter)
		f.enqueue(50, "free", "free")
		f.until("the others have run", func() bool { return f.startsOf("free") == 50 })
		if hung := f.startsOf("hangs"); hung > 3*f.asynq.Concurrency {
			t.Errorf("%d calls hung in %d slots", hung, f.asynq.Concurrency)
		}
	})
}
