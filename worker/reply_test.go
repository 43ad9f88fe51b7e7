package worker_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func answering(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			w.Header().Set(name, value)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// observing is a handler that calls the API by itself, and takes any 4xx for a lasting failure.
func observing(api sdk) func(context.Context, *asynq.Task) error {
	return func(ctx context.Context, _ *asynq.Task) error {
		resp, err := (&http.Client{Transport: api.transport.Base}).Get(api.url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		switch err := worker.Observe(ctx, resp); {
		case err != nil || resp.StatusCode == http.StatusOK:
			return err
		case resp.StatusCode < 500 && resp.StatusCode != http.StatusTooManyRequests:
			return asynq.SkipRetry
		}
		return errors.New(resp.Status)
	}
}

func TestATaskEndsAsItsReplySays(t *testing.T) {
	for name, c := range map[string]struct {
		api     http.Handler
		state   asynq.TaskState
		message string
	}{
		"too large":    {answering(429, `{"error":{"message":"Request too large: 41000"}}`), asynq.TaskStateArchived, "Request too large: 41000"},
		"do not retry": {answering(500, "", "Stripe-Should-Retry: false"), asynq.TaskStateArchived, ""},
		"do retry":     {answering(409, "", "Stripe-Should-Retry: true"), asynq.TaskStateRetry, ""},
		"ordinary":     {answering(500, ""), asynq.TaskStateRetry, ""},
		"rule: fail":   {answering(200, `{"error":"gone"}`), asynq.TaskStateArchived, "gone"},
		"rule: retry":  {answering(200, `{"error":"busy"}`), asynq.TaskStateRetry, "busy"},
	} {
		for _, way := range []string{"Observe", "Transport"} {
			t.Run(name+" through "+way, func(t *testing.T) {
				limit := perSecond(100)
				limit.Replies = []throttle.Reply{
					{Field: "error", Equals: "gone", Then: throttle.ActionFail},
					{Field: "error", Equals: "busy", Then: throttle.ActionRetry},
				}
				f := newFleet(t, limit)
				limiter := f.limiter()
				if way == "Observe" {
					f.handle = observing(f.sdk(limiter, c.api))
				} else {
					f.requesting(1, limiter, c.api)
				}
				id := f.enqueue(1, "call", "a")[0]
				f.startWith(limiter)
				f.idle(1)
				info, err := f.inspector.GetTaskInfo("default", id)
				f.check(err)
				if info.State != c.state || !strings.Contains(info.LastErr, c.message) {
					t.Errorf("the task is %s with %q, want %s with %q", info.State, info.LastErr, c.state, c.message)
				}
			})
		}
	}
}

func TestTheRetryOfATaskWithNoLimitsWaitsAsLongAsItsReplyAsks(t *testing.T) {
	for _, server := range []string{"NewServer", "Adapt"} {
		t.Run(server, func(t *testing.T) {
			f := newFleet(t, perSecond(100))
			f.rules = worker.Rules{"other": f.rules["call"]}
			f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 24 * time.Hour }
			f.handle = observing(f.sdk(nil, answering(429, "", "Retry-After: 300")))
			id, before := f.enqueue(1, "call", "a")[0], time.Now()
			if server == "NewServer" {
				f.start()
			} else {
				f.startStock(worker.Adapt(f.asynq))
			}
			f.idle(1)
			info, err := f.inspector.GetTaskInfo("default", id)
			f.check(err)
			if at := info.NextProcessAt; info.State != asynq.TaskStateRetry || at.Sub(before) < 300*time.Second || time.Until(at) > 301*time.Second {
				t.Errorf("the task is %s, and runs in %s", info.State, time.Until(at))
			}
		})
	}
}

func TestTasksWaitAloneForASpentSideQuota(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(100))
		f.asynq.Concurrency = 1
		f.rules["search"] = f.rules["call"]
		var searches, others atomic.Int64
		api := http.NewServeMux()
		api.HandleFunc("/call/", func(http.ResponseWriter, *http.Request) { others.Add(1) })
		api.HandleFunc("/search/", func(w http.ResponseWriter, r *http.Request) {
			searches.Add(1)
			answering(403, "", "x-ratelimit-resource: search", "x-ratelimit-remaining: 0", "x-ratelimit-reset: 3000")(w, r)
		})
		limiter := f.limiter()
		client := f.sdk(limiter, api)
		f.handle = func(ctx context.Context, task *asynq.Task) error { return client.get(ctx, "/"+task.Type()+"/issues") }
		f.enqueue(4, "search", "a", asynq.MaxRetry(0))
		f.enqueue(6, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.started(10)
		f.parked(4)
		f.costNothing()
		if searches.Load() != 1 || others.Load() != 6 {
			t.Errorf("the API saw %d searches and %d other calls, want 1 and 6", searches.Load(), others.Load())
		}
	})
}

func TestATaskIsDeferredWhenItsClientRefusesToSend(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(100))
		f.asynq.Concurrency = 1
		f.rules["missing"] = f.rules["call"]
		api := http.NewServeMux()
		api.Handle("/search/", answering(200, "", "x-ratelimit-resource: search", "x-ratelimit-remaining: 0", "x-ratelimit-reset: 3000"))
		limiter := f.limiter()
		client := f.sdk(limiter, api)
		var spent atomic.Bool
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			if task.Type() == "missing" {
				return client.get(ctx, "/missing")
			}
			if !spent.Swap(true) {
				f.check(client.get(ctx, "/search/issues"))
			}
			return errors.New("the SDK failed")
		}
		f.enqueue(3, "call", "a", asynq.MaxRetry(0))
		f.enqueue(1, "missing", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		if q := f.idle(4); q.Scheduled != 3 || q.Archived != 1 {
			t.Errorf("%d tasks wait and %d are archived, want 3, and the one that got a 404", q.Scheduled, q.Archived)
		}
	})
}
