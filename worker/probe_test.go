package worker_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func answer(ctx context.Context, isUp bool) error {
	if isUp {
		return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
	}
	_ = worker.Observe(ctx, &http.Response{StatusCode: http.StatusBadGateway})
	return http.ErrAbortHandler
}

func TestKeysThatCannotBeProbedDoNotProlongAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(5))
		failing, paused := []string{"a", "b", "c", "d"}, []string{"x", "y", "z"}
		for _, key := range failing {
			f.enqueue(20, "call", key, asynq.MaxRetry(0))
		}
		var isUp atomic.Bool
		var passed atomic.Int64
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			time.Sleep(10 * time.Millisecond)
			if isUp.Load() {
				passed.Add(1)
			}
			return answer(ctx, isUp.Load())
		}
		f.asynq.Concurrency = 2
		limiter := f.limiter()
		f.startWith(limiter)
		time.Sleep(9 * time.Second)
		for _, key := range paused {
			f.enqueue(3, "call", key)
		}
		time.Sleep(time.Second)
		for _, key := range paused {
			f.check(limiter.Pause(t.Context(), "api", key, 0))
		}
		isUp.Store(true)
		time.Sleep(15 * time.Second)
		if passed.Load() < 20 {
			t.Errorf("%d tasks ran in the 15 s after the outage", passed.Load())
		}
	})
}
