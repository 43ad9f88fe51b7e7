package worker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/throttle"
)

// failFirstStart makes the first start of any task return err.
func (f *fleet) failFirstStart(err error) {
	var starts atomic.Int64
	f.handle = func(context.Context, *asynq.Task) error {
		if starts.Add(1) == 1 {
			return err
		}
		return nil
	}
}

func TestAHandlersOwnLimitedErrorDefersItsTaskForThatLong(t *testing.T) {
	t.Parallel()
	const wait = 1500 * time.Millisecond
	for name, refusal := range map[string]throttle.Refusal{
		"with no reason":    {Limit: "api", Key: "a", RetryAfter: wait},
		"with a reason":     {Limit: "api", Key: "a", RetryAfter: wait, Reason: throttle.ReasonRate},
		"with no wait":      {Limit: "api", Key: "a"},
		"for another key":   {Limit: "api", Key: "b", RetryAfter: wait},
		"for another limit": {Limit: "search", RetryAfter: wait},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(100))
			f.limits["search"] = perSecond(100)
			f.failFirstStart(fmt.Errorf("wrapped: %w", &throttle.LimitedError{Refusal: refusal}))
			f.enqueue(1, "call", "a", asynq.MaxRetry(0))
			f.start()
			f.started(1)
			f.parked(0)
			f.costNothing()
			calls := f.api.Calls()
			if len(calls) != 2 {
				t.Fatalf("the task is gone after %d starts, want 2", len(calls))
			}
			if waited, least := calls[1].At.Sub(calls[0].At), max(refusal.RetryAfter, time.Second); waited < least {
				t.Errorf("it waited %s, want at least %s", waited, least)
			}
		})
	}
}

func TestALaneCarriesOnPastATaskThatDeferredItself(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(2, 200*time.Millisecond))
		f.asynq.Concurrency = 1
		f.failFirstStart(&throttle.LimitedError{Refusal: throttle.Refusal{Limit: "api", Key: "a", RetryAfter: time.Hour}})
		ids := f.enqueue(5, "call", "a", asynq.MaxRetry(0))
		f.start()
		f.started(5)
		ids = append(ids, f.enqueue(2, "call", "a")...)
		f.idle(7)
		if got := idsOf(f.api.Calls()); !slices.Equal(got, ids) {
			t.Errorf("started %v, want %v", got, ids)
		}
		info, err := f.inspector.GetTaskInfo("default", ids[0])
		f.check(err)
		if info.State != asynq.TaskStateScheduled || info.Retried != 0 {
			t.Errorf("the deferred task is %s after %d retries, want scheduled after none", info.State, info.Retried)
		}
		f.costNothing()
	})
}

func TestALimitedErrorForAnUndeclaredLimitIsAFailure(t *testing.T) {
	for name, refusal := range map[string]throttle.Refusal{
		"an unknown name": {Limit: "typo", Key: "a", RetryAfter: time.Minute},
		"no name":         {},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(100))
			f.failFirstStart(&throttle.LimitedError{Refusal: refusal})
			f.enqueue(1, "call", "a", asynq.MaxRetry(0))
			f.start()
			if q := f.idle(1); q.Archived != 1 {
				t.Errorf("the queue is %+v, want the task archived", q)
			}
		})
	}
}

// refusingAPI refuses /refuse for a minute, and accepts other paths. It
// closes hanging once it has a request for /hang, which it never answers.
func refusingAPI(hanging chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/refuse":
			w.Header().Set("Retry-After", "60")
			w.WriteHeader(http.StatusTooManyRequests)
		case "/hang":
			close(hanging)
			<-r.Context().Done()
		}
	}
}

func TestOtherRequestsDoNotUndoADeferral(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(ctx context.Context, client sdk, hanging <-chan struct{}) error{
		"a 429 cancels another request": func(ctx context.Context, client sdk, hanging <-chan struct{}) error {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return client.get(ctx, "/hang") })
			group.Go(func() error { <-hanging; return client.get(ctx, "/refuse") })
			return group.Wait()
		},
		"a request succeeds after a 429": func(ctx context.Context, client sdk, _ <-chan struct{}) error {
			return errors.Join(client.get(ctx, "/refuse"), client.get(ctx, "/other"))
		},
		"a request succeeds after one found no room": func(ctx context.Context, client sdk, _ <-chan struct{}) error {
			return errors.Join(client.get(ctx, "/used"), client.get(ctx, "/other"))
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(100))
			f.limits["path"] = every(1, time.Hour)
			limiter, hanging := f.limiter(), make(chan struct{})
			client := f.sdk(limiter, refusingAPI(hanging))
			client.transport.Needs = func(r *http.Request) ([]throttle.Need, error) {
				return []throttle.Need{{Limit: "path", Key: r.URL.Path}}, nil
			}
			f.check(client.get(t.Context(), "/used"))
			f.handle = func(ctx context.Context, _ *asynq.Task) error { return run(ctx, client, hanging) }
			f.enqueue(1, "call", "a", asynq.MaxRetry(0))
			f.startWith(limiter)
			if q := f.idle(1); q.Scheduled != 1 {
				t.Errorf("%d tasks wait and %d are archived, want the task deferred", q.Scheduled, q.Archived)
			}
			f.costNothing()
		})
	}
}

func TestAHandlerThatCopesWithA429IsDone(t *testing.T) {
	f := newFleet(t, perSecond(100))
	limiter := f.limiter()
	client := f.sdk(limiter, refusingAPI(nil))
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		if client.get(ctx, "/refuse") == nil {
			t.Error("the request was not refused")
		}
		return nil
	}
	f.enqueue(1, "call", "a", asynq.MaxRetry(0))
	f.startWith(limiter)
	f.drained(1)
}
