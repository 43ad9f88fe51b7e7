package worker_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/worker"
)

func TestATaskThatIsAlwaysRefusedStepsAside(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const rate, hundreds = 50, 5
		f := newSimulatedFleet(t, perSecond(rate))
		var refused []string
		for range hundreds {
			f.enqueue(49, "call", "a", asynq.MaxRetry(0))
			refused = append(refused, f.enqueue(1, "call", "a", asynq.MaxRetry(0))...)
			f.enqueue(50, "call", "a", asynq.MaxRetry(0))
		}
		accepted := mockapi.New(mockapi.Config{})
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			if slices.Contains(refused, id) {
				return worker.Observe(ctx, &http.Response{StatusCode: http.StatusTooManyRequests})
			}
			accepted.Record("a", id)
			return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
		}
		f.start()
		f.until("the others have run", func() bool { return len(accepted.Calls()) == 99*hundreds })
		calls := accepted.Calls()
		took := calls[len(calls)-1].At.Sub(calls[0].At)
		t.Logf("%d calls in %s, and %d refused", len(calls), took, len(f.api.Calls())-len(calls))
		if offered := rate * took.Seconds() / (time.Second + jitter).Seconds(); float64(len(calls)) < 0.8*offered {
			t.Errorf("%d tasks ran in %s, want 80%% of %.0f", len(calls), took, offered)
		}
		if tries := len(f.api.Calls()) - len(calls); tries > 6*hundreds {
			t.Errorf("%d refused tasks were tried %d times", hundreds, tries)
		}
		if q := f.queue(); q.FailedTotal != 0 {
			t.Errorf("%d tasks failed", q.FailedTotal)
		}
	})
}

func TestAPlainClientsNetworkErrorsHoldTheBacklog(t *testing.T) {
	f := newFleet(t, perSecond(50))
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		panic(http.ErrAbortHandler) // drops the connection
	}))
	t.Cleanup(server.Close)
	f.handle = func(context.Context, *asynq.Task) error {
		resp, err := server.Client().Get(server.URL)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	f.enqueue(100, "call", "a", asynq.MaxRetry(0))
	limiter := f.limiter()
	f.startWith(limiter)
	f.untilDown(limiter)
	f.until("none is pending or running", func() bool { q := f.queue(); return q.Pending+q.Active == 0 })
	states, err := limiter.APIStates(t.Context())
	f.check(err)
	if len(states) == 0 || calls.Load() > 40 {
		t.Errorf("%d calls were made and the states are %+v, want at most 40 and an open breaker", calls.Load(), states)
	}
}
