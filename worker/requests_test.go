package worker_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// sdk calls an API through a Transport, and hides the cause of any error, as a vendor's client might.
type sdk struct {
	url       string
	transport *throttle.Transport
}

func (f *fleet) sdk(limiter *throttle.Limiter, api http.Handler) sdk {
	url, base := f.serve(api)
	transport := &throttle.Transport{Limiter: limiter, Base: base}
	if f.requestNeeds != nil {
		transport.Needs = func(*http.Request) ([]throttle.Need, error) { return f.requestNeeds, nil }
	}
	return sdk{url, transport}
}

func (s sdk) get(ctx context.Context, path string) error {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	resp, err := (&http.Client{Transport: s.transport}).Do(req)
	if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
		return errors.New("the SDK failed")
	}
	return nil
}

// requesting makes each task send so many requests, and fail with the first that does.
func (f *fleet) requesting(count int, limiter *throttle.Limiter, api http.Handler) {
	client := f.sdk(limiter, api)
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		for range count {
			if err := client.get(ctx, "/"); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestATasksRequestsAreChargedOnceAndShareItsSlot(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, throttle.Limit{Rates: every(100, time.Hour).Rates, Concurrency: 1})
		limiter, api := f.limiter(), mockapi.New(mockapi.Config{Latency: 5 * time.Millisecond})
		f.requesting(3, limiter, api)
		f.enqueue(4, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.drained(4)
		time.Sleep(10 * time.Millisecond) // a task's slot is freed in the background
		usage, err := limiter.Usage(t.Context(), "api", "a")
		f.check(err)
		if report := api.Report(); report.Calls != 12 || report.PeakConcurrency != 1 || usage.Rates[0].Used != 12 || usage.Running != 0 {
			t.Errorf("the API saw %+v and the limit is at %+v, want 12 calls and 12 tokens", report, usage)
		}
	})
}

func TestALaterRequestDefersItsTask(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(3, time.Hour))
		f.asynq.Concurrency = 1
		limiter, api := f.limiter(), mockapi.New(mockapi.Config{})
		f.requesting(2, limiter, api)
		f.enqueue(2, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.started(2)
		f.parked(1)
		f.check(limiter.Set(t.Context(), "api", "", throttle.Override{Rates: every(5, time.Hour).Rates}))
		f.started(3)
		f.parked(0)
		f.costNothing()
		if calls := api.Report().Calls; calls != 5 {
			t.Errorf("%d requests, want 2, then 1, then 2 as the second task reran", calls)
		}
	})
}

func TestTasksWaitQuietlyForALimitThatOnlyTheirRequestsUse(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(200))
		f.limits["search"], f.timeout = every(1, time.Hour), time.Second
		limiter, api := f.limiter(), mockapi.New(mockapi.Config{})
		f.requestNeeds = []throttle.Need{{Limit: "search"}}
		f.requesting(1, limiter, api)
		f.enqueue(20, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.parked(19)
		f.check(limiter.Set(t.Context(), "search", "", throttle.Override{Rates: every(2, time.Hour).Rates}))
		f.parked(18)
		time.Sleep(4 * time.Second)
		if starts := len(f.api.Calls()); starts > 60 {
			t.Errorf("20 tasks started %d times for two requests", starts)
		}
		f.check(limiter.Set(t.Context(), "search", "", throttle.Override{Rates: every(99, time.Hour).Rates}))
		f.parked(0)
		f.costNothing()
	})
}

func TestRequestsDrawOnTheCostThatTheirTaskDeclared(t *testing.T) {
	f := newFleet(t, every(6, time.Hour))
	limiter, api := f.limiter(), mockapi.New(mockapi.Config{})
	f.requestNeeds = []throttle.Need{{Limit: "api", Key: "a"}}
	f.requesting(3, limiter, api)
	f.enqueue(2, "call", "a 3", asynq.MaxRetry(0))
	f.startWith(limiter)
	f.drained(2)
	if calls := api.Report().Calls; calls != 6 {
		t.Errorf("%d requests, want 6", calls)
	}
}

func TestA429ThroughTheTransportDefersItsTask(t *testing.T) {
	f := newFleet(t, perSecond(100))
	limiter, api := f.limiter(), mockapi.New(mockapi.Config{Window: mockapi.Sliding, Count: 2, Per: 2 * time.Second})
	f.requesting(1, limiter, api)
	f.enqueue(4, "call", "a", asynq.MaxRetry(0))
	f.startWith(limiter)
	f.started(4)
	f.parked(0)
	f.costNothing()
	if report := api.Report(); report.Calls-report.Refused != 4 {
		t.Errorf("the API saw %+v, want 4 accepted", report)
	}
}

func TestPrepaidRequestsStopAtAPause(t *testing.T) {
	t.Parallel()
	need := throttle.Need{Limit: "api", Key: "a"}
	// Each case pauses the task's key after its first request, unless the reply to that request does.
	for name, c := range map[string]struct {
		firstReply int
		pause      func(task context.Context, other *throttle.Limiter) error
	}{
		"from its own reply": {firstReply: http.StatusTooManyRequests},
		"from its own handler": {http.StatusOK, func(task context.Context, _ *throttle.Limiter) error {
			_ = worker.Pushback(task, "", time.Minute)
			return nil
		}},
		"from another worker": {http.StatusOK, func(_ context.Context, other *throttle.Limiter) error {
			permit, err := other.Wait(context.Background(), need)
			_ = permit.Pushback(context.Background(), "", time.Minute)
			time.Sleep(spreadTime)
			return err
		}},
		"from an operator": {http.StatusOK, func(_ context.Context, other *throttle.Limiter) error {
			defer time.Sleep(spreadTime)
			return other.Pause(context.Background(), "api", "a", 0)
		}},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(100, time.Hour))
			f.requestNeeds = []throttle.Need{need}
			limiter, other := f.limiter(), f.limiter()
			var requests atomic.Int64
			client := f.sdk(limiter, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) == 1 {
					w.Header().Set("Retry-After", "60")
					w.WriteHeader(c.firstReply)
				}
			}))
			f.handle = func(ctx context.Context, _ *asynq.Task) error {
				failures := client.get(ctx, "/")
				if c.pause != nil {
					if err := c.pause(ctx, other); err != nil {
						t.Error(err)
					}
				}
				for range 9 {
					failures = errors.Join(failures, client.get(ctx, "/"))
				}
				return failures
			}
			f.enqueue(1, "call", "a 10", asynq.MaxRetry(0))
			f.startWith(limiter)
			if q := f.idle(1); requests.Load() != 1 || q.Scheduled != 1 {
				t.Errorf("%d requests were sent and %d tasks wait, want 1 and 1", requests.Load(), q.Scheduled)
			}
			f.costNothing()
		})
	}
}

// spreadTime is enough for a pause to reach every process.
const spreadTime = 1500 * time.Millisecond

func TestEachRequestAfterSettlingPaysForItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		payload string
		settled int64
		further int
	}{
		"at the whole limit": {"a 100", 1000, 0},
		"above the estimate": {"a 100", 500, 5},
		"at the estimate":    {"a 500", 500, 5},
		"below the estimate": {"a 500", 300, 7},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(1000, time.Hour))
			f.requestNeeds = []throttle.Need{{Limit: "api", Key: "a", Cost: 100}}
			limiter, api := f.limiter(), mockapi.New(mockapi.Config{})
			client := f.sdk(limiter, api)
			f.handle = func(ctx context.Context, _ *asynq.Task) error {
				if err := errors.Join(client.get(ctx, "/"), worker.Settle(ctx, "api", c.settled)); err != nil {
					return err
				}
				for range 20 {
					if client.get(ctx, "/") != nil {
						time.Sleep(30 * time.Millisecond) // prefetched tokens may be on their way back
					}
				}
				return nil
			}
			f.enqueue(1, "call", c.payload, asynq.MaxRetry(0))
			f.startWith(limiter)
			f.drained(1)
			if further, used := api.Report().Calls-1, f.used(limiter, "api", "a"); further != c.further || used != 1000 {
				t.Errorf("%d further requests and %d tokens used, want %d and 1000", further, used, c.further)
			}
		})
	}
}

func TestARequestNeverWaitsForItsOwnTasksSlot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit throttle.Limit
		needs []throttle.Need
	}{
		"one slot":               {limit: throttle.Limit{Concurrency: 1}},
		"two slots":              {limit: throttle.Limit{Concurrency: 2}},
		"a slot and a rate":      {limit: throttle.Limit{Concurrency: 1, Rates: every(1000, time.Hour).Rates}},
		"needs given by request": {throttle.Limit{Concurrency: 1}, []throttle.Need{{Limit: "api", Key: "a"}}},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, c.limit)
			f.requestNeeds = c.needs
			limiter, api := f.limiter(), mockapi.New(mockapi.Config{Latency: 20 * time.Millisecond})
			client := f.sdk(limiter, api)
			client.transport.MaxWait = 200 * time.Millisecond // so that a request which waits fails
			var failed atomic.Int64
			f.handle = func(ctx context.Context, _ *asynq.Task) error {
				for range 3 {
					if client.get(ctx, "/") != nil {
						failed.Add(1)
					}
				}
				return nil
			}
			f.enqueue(6, "call", "a", asynq.MaxRetry(0))
			f.startWith(limiter)
			f.drained(6)
			if peak := api.Report().PeakConcurrency; failed.Load() != 0 || peak > c.limit.Concurrency {
				t.Errorf("%d of 18 requests were refused and %d ran at once", failed.Load(), peak)
			}
		})
	}
}

func TestADeferredTaskWaitsForTheWholeCostOfItsRequest(t *testing.T) {
	t.Parallel()
	for name, need := range map[string]throttle.Need{
		"under a second limit":          {Limit: "search", Cost: 600},
		"under a key of a second limit": {Limit: "search", Key: "index", Cost: 600},
		"under the task's own limit":    {Limit: "api", Key: "a", Cost: 600},
	} {
		runSimulated(t, name, func(t *testing.T) {
			const tasks = 20
			f := newSimulatedFleet(t, every(1000, time.Hour))
			f.limits["search"], f.requestNeeds = every(1000, time.Hour), []throttle.Need{need}
			limiter, api := f.limiter(), mockapi.New(mockapi.Config{})
			f.requesting(1, limiter, api)
			f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
			f.startWith(limiter)
			f.until("a request is sent", func() bool { return api.Report().Calls > 0 })
			time.Sleep(time.Second)
			// More room, but still too little for another request.
			f.check(limiter.Set(t.Context(), need.Limit, "", throttle.Override{Rates: every(1100, time.Hour).Rates}))
			time.Sleep(time.Second)
			if starts, sent := len(f.api.Calls()), api.Report().Calls; starts > tasks*3/2 || sent != 1 {
				t.Fatalf("%d tasks started %d times and sent %d requests, want about one start each and one request", tasks, starts, sent)
			}

			f.check(limiter.Set(t.Context(), need.Limit, "", throttle.Override{Rates: every(100_000, time.Hour).Rates}))
			f.parked(0)
			f.costNothing()
			if sent := api.Report().Calls; sent != tasks {
				t.Errorf("%d requests, want %d", sent, tasks)
			}
		})
	}
}
