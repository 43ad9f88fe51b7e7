package worker_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func TestASnoozedTaskWaitsAloneAndUsesNoRetry(t *testing.T) {
	for name, start := range map[string]func(*policyFleet){
		"Server":     func(f *policyFleet) { f.start() },
		"Middleware": func(f *policyFleet) { f.startStock(worker.Adapt(f.asynq)) },
	} {
		runSimulated(t, name, func(t *testing.T) {
			const wait = 20 * time.Second
			f := newPolicyFleet(t, perSecond(10), worker.Policy{})
			f.policies, f.timeout = nil, time.Second // snoozing outlasts the time for pushback
			f.work = func(_ context.Context, payload string, run int) error {
				if payload == "a sleepy" && run <= 3 {
					return fmt.Errorf("the export is not ready: %w", worker.Snooze(wait))
				}
				return nil
			}
			start(f)
			f.enqueue(1, "call", "a sleepy", asynq.MaxRetry(map[string]int{"Middleware": 1}[name]))
			f.started(1)
			f.add("a other")
			f.started(5)
			f.settle()
			f.wantStarts("", "a sleepy", "a other", "a sleepy", "a sleepy", "a sleepy")
			if calls := f.api.Calls(); calls[4].At.Sub(calls[0].At) < 3*wait-3*time.Second || f.queue().Archived != 0 {
				t.Errorf("three snoozes of %s took %s, and the queue is %+v", wait, calls[4].At.Sub(calls[0].At), f.queue())
			}
		})
	}
}

func TestASnoozedTaskHasItsTokensBackUnlessItMadeARequest(t *testing.T) {
	for name, used := range map[string]int64{"no request": 0, "a request": 1} {
		t.Run(name, func(t *testing.T) {
			f := withPolicy(newFleet(t, every(10, time.Hour)), worker.Policy{})
			api := httptest.NewServer(http.NotFoundHandler())
			defer api.Close()
			f.work = func(ctx context.Context, _ string, _ int) error {
				for range used {
					req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
					if err != nil {
						return err
					}
					reply, err := api.Client().Do(req)
					if err != nil {
						return err
					}
					_ = reply.Body.Close()
				}
				return worker.Snooze(48 * time.Hour)
			}
			limiter := f.limiter()
			server := f.startWith(limiter)
			f.add("a")
			f.started(1)
			f.parked(1)
			server.Shutdown()
			limiter.Close()
			if got := f.used(f.limiter(), "api", "a"); got != used {
				t.Errorf("%d tokens are used, want %d", got, used)
			}
			f.costNothing()
		})
	}
}
