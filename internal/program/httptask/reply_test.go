package httptask

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// rig is a real worker, for one task type and a limit named "api".
type rig struct {
	*testing.T
	rdb       *redis.Client
	limiter   *throttle.Limiter
	client    *asynq.Client
	inspector *asynq.Inspector
	payload   string // of the tasks that are enqueued from now on
	// returned has the handler's result for each run.
	returned chan error
}

func startWorker(t *testing.T, task *Task) *rig { return startSizedWorker(t, task, 1, 1000) }

func startSizedWorker(t *testing.T, task *Task, slots int, perSecond int64) *rig {
	return startWorkerUnder(t, task, slots, throttle.Limit{Rates: []throttle.Rate{{Count: perSecond, Per: time.Second}}})
}

func startWorkerUnder(t *testing.T, task *Task, slots int, api throttle.Limit) *rig {
	rdb := redistest.Client(t)
	r := &rig{T: t, rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb), returned: make(chan error, 1000)}
	var err error
	r.limiter, err = throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": api}})
	r.check(err)
	t.Cleanup(r.limiter.Close)
	handler := NewHandler(map[string]*Task{"call": task}, 1, slog.New(slog.DiscardHandler))
	t.Cleanup(handler.Close)
	server, err := worker.NewServer(rdb, asynq.Config{
		Concurrency:    slots,
		LogLevel:       asynq.FatalLevel,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 10 * time.Second },
	}, worker.Config{Limiter: r.limiter, Tasks: worker.Rules{"call": task.Rules()}})
	r.check(err)
	r.check(server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		err := handler.ProcessTask(ctx, task)
		r.returned <- err
		return err
	})))
	t.Cleanup(server.Shutdown)
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(what string, happened func() bool) {
	r.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) enqueue(retries int) (id string) {
	info, err := r.client.Enqueue(asynq.NewTask("call", []byte(r.payload)), asynq.MaxRetry(retries), asynq.Retention(time.Hour))
	r.check(err)
	return info.ID
}

// runOnce gives a new task as its first run left it, and what the handler returned.
func (r *rig) runOnce() (info *asynq.TaskInfo, returned error) {
	r.Helper()
	id := r.enqueue(3)
	r.await("the handler", func() bool { return len(r.returned) > 0 })
	r.await("the task to leave its slot", func() bool {
		var err error
		info, err = r.inspector.GetTaskInfo("default", id)
		r.check(err)
		return info.State != asynq.TaskStateActive
	})
	return info, <-r.returned
}

// awaitOpenBreaker gives the state of the API once it is held to be down.
func (r *rig) awaitOpenBreaker() (state *throttle.APIState) {
	r.Helper()
	r.await("the breaker to open", func() bool {
		usage, err := r.limiter.Usage(r.Context(), "api", "")
		r.check(err)
		state = usage.API
		return state != nil && !state.DownSince.IsZero()
	})
	return state
}

// cannedReply has its headers as "Name: value".
type cannedReply struct {
	status  int
	body    string
	headers []string
}

func reply(status int, body string, headers ...string) cannedReply {
	return cannedReply{status, body, headers}
}

func (c cannedReply) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	for _, header := range c.headers {
		name, value, _ := strings.Cut(header, ": ")
		w.Header().Set(name, value)
	}
	w.WriteHeader(c.status)
	fmt.Fprint(w, c.body)
}

func limitedTask(t *testing.T, api http.HandlerFunc, rules ...throttle.Reply) *Task {
	task := newTask(t, serve(t, api))
	task.Limits, task.Replies = []Limit{{Name: "api"}}, rules
	return task
}

func inAnHour() string { return fmt.Sprint(time.Now().Add(time.Hour).Unix()) }

func TestPushbacksDeferTheTaskAtNoCost(t *testing.T) {
	for name, c := range map[string]struct {
		reply cannedReply
		rules []throttle.Reply
		// wait is zero where the reply names none.
		wait time.Duration
	}{
		"Google":                  {reply: reply(403, `{"error":{"errors":[{"domain":"usageLimits","reason":"userRateLimitExceeded"}]}}`)},
		"Salesforce":              {reply: reply(403, `[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`)},
		"AWS":                     {reply: reply(400, `{"__type":"ThrottlingException","message":"Rate exceeded"}`)},
		"GraphQL":                 {reply: reply(200, `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`)},
		"an ISO date":             {reply: reply(429, "", "Retry-After: "+time.Now().Add(30*time.Minute).UTC().Format(time.RFC3339)), wait: 30 * time.Minute},
		"X-Rate-Limit":            {reply: reply(429, "", "X-Rate-Limit-Remaining: 0", "X-Rate-Limit-Reset: "+inAnHour()), wait: time.Hour},
		"HubSpot":                 {reply: reply(429, "", "X-HubSpot-RateLimit-Remaining: 0", "X-HubSpot-RateLimit-Interval-Milliseconds: 10000"), wait: 10 * time.Second},
		"a wait in a body":        {reply: reply(429, `{"ok":false,"parameters":{"retry_after":40}}`), wait: 40 * time.Second},
		"milliseconds":            {reply: reply(429, "", "Retry-After-Ms: 35000"), wait: 35 * time.Second},
		"a secondary limit":       {reply: reply(429, `{"message":"You have exceeded a secondary rate limit."}`), wait: time.Minute},
		"a 429 inside a 200":      {reply: reply(200, `{"error":{"code":429,"message":"slow down"}}`)},
		"GitHub's GraphQL":        {reply: reply(200, `{"errors":[{"type":"RATE_LIMIT","code":"graphql_rate_limit"}]}`)},
		"too quickly":             {reply: reply(200, `{"data":{"createIssue":null},"errors":[{"message":"was submitted too quickly"}]}`), wait: time.Minute},
		"Google Maps":             {reply: reply(200, `{"results":[],"status":"OVER_QUERY_LIMIT"}`)},
		"Meta":                    {reply: reply(400, `{"error":{"type":"OAuthException","code":17}}`)},
		"HubSpot's 477":           {reply: reply(477, "", "Retry-After: 600"), wait: 10 * time.Minute},
		"HubSpot's 423":           {reply: reply(423, `{"status":"error","correlationId":"c"}`)},
		"a 500 that names a wait": {reply: reply(500, "", "Retry-After: 30"), wait: 30 * time.Second},
		"Discord":                 {reply: reply(429, "", "Retry-After: 19900", "X-RateLimit-Reset-After: 20"), wait: 20 * time.Second},
		"Gemini's list":           {reply: reply(429, `[{"error":{"details":[{"retryDelay":"45s"}]}}]`), wait: 45 * time.Second},
		"the IETF's draft":        {reply: reply(429, "", "RateLimit: default;a=0;w=30"), wait: 30 * time.Second},
		"a rule with a path": {
			reply(200, `{"error":"slow","retry_in":25}`),
			[]throttle.Reply{{Field: "error", Equals: "slow", Then: throttle.ActionWait, For: "retry_in"}}, 25 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			info, err := startWorker(t, limitedTask(t, c.reply.ServeHTTP, c.rules...)).runOnce()
			limited, ok := errors.AsType[*throttle.LimitedError](err)
			if !ok || info.State != asynq.TaskStateScheduled || info.Retried != 0 {
				t.Fatalf("the task is %v after %d retries (%v), want it waiting after none", info.State, info.Retried, err)
			}
			if c.wait > 0 && (limited.RetryAfter-c.wait).Abs() > c.wait/5 {
				t.Errorf("it waits %v, want %v", limited.RetryAfter, c.wait)
			}
		})
	}
}

func TestRepliesThatEndOneTaskHoldNoOther(t *testing.T) {
	const done, retried, failed = asynq.TaskStateCompleted, asynq.TaskStateRetry, asynq.TaskStateArchived
	const tooLarge = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000."
	const events = "Content-Type: text/event-stream"
	const overloaded = "event: error\ndata: {\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n"
	length := []throttle.Reply{{Field: "choices.0.finish_reason", Equals: "length", Then: throttle.ActionFail}}
	slack := []throttle.Reply{{Field: "error", Equals: "busy", Then: throttle.ActionRetry}, {Field: "ok", Equals: "false", Then: throttle.ActionFail}}
	for name, c := range map[string]struct {
		reply cannedReply
		rules []throttle.Reply
		state asynq.TaskState
		// says is part of the task's error, or of its result.
		says string
	}{
		"GraphQL with data":       {reply(200, `{"data":{"id":7},"errors":[{"extensions":{"code":"THROTTLED"}}]}`), nil, done, `{"data":{"id":7},`},
		"too large":               {reply(429, `{"error":{"message":"`+tooLarge+`","type":"tokens","code":"rate_limit_exceeded"}}`), nil, failed, tooLarge},
		"GraphQL with no data":    {reply(200, `{"data":null,"errors":[{"message":"no such field"}]}`), nil, failed, "no such field"},
		"only an error":           {reply(200, `{"error":{"message":"bad prompt"}}`), nil, failed, "bad prompt"},
		"a 502 inside a 200":      {reply(200, `{"error":{"code":502,"message":"no provider"}}`), nil, retried, "no provider"},
		"an answer with an error": {reply(200, `{"id":7,"error":"a typo"}`), nil, done, "a typo"},
		"a stream that broke":     {reply(200, strings.Repeat("data: a word\n\n", 40)+overloaded, events), nil, failed, "Overloaded"},
		"a stream of one error":   {reply(200, overloaded, events), nil, retried, "Overloaded"},
		"cut off for length":      {reply(200, `{"choices":[{"text":"`+strings.Repeat("x", 500)+`","finish_reason":"length"}]}`), length, failed, `finish_reason is "length"`},
		"a 504 that names a wait": {reply(504, `{"__type":"ThrottlingException"}`, "Retry-After: 60"), nil, failed, outcome.ErrUnknown.Error()},
		"a 303 that names a wait": {reply(303, "", "Location: /later", "Retry-After: 60"), nil, failed, "/later"},
		"told to retry":           {reply(409, "", "Stripe-Should-Retry: true"), nil, retried, "HTTP 409"},
		"told not to retry":       {reply(500, "", "Stripe-Should-Retry: false"), nil, failed, "HTTP 500"},
		"no rule matches":         {reply(200, `{"ok":true}`), slack, done, `{"ok":true}`},
		"the first rule wins":     {reply(200, `{"ok":false,"error":"busy"}`), slack, retried, "busy"},
		"a failure in a 200":      {reply(200, `{"ok":false,"error":"no_channel"}`), slack, failed, "no_channel"},
		"past max_reply":          {reply(200, `{"pad":"`+strings.Repeat("x", 2000)+`","ok":false}`), slack, failed, "HTTP 200"},
		"a success in a 409":      {reply(409, `{"id":7}`), []throttle.Reply{{Status: 409, Then: throttle.ActionDone}}, done, `{"id":7}`},
		"a rule over a 429":       {reply(429, "", "Retry-After: 60"), []throttle.Reply{{Status: 429, Then: throttle.ActionFail}}, failed, "HTTP 429"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWorker(t, limitedTask(t, c.reply.ServeHTTP, c.rules...))
			for range 2 {
				info, _ := r.runOnce()
				if said := info.LastErr + string(info.Result); info.State != c.state || !strings.Contains(said, c.says) {
					t.Fatalf("the task is %v with %q, want %v with %q", info.State, said, c.state, c.says)
				}
			}
		})
	}
}

func TestSpentSearchQuotaHoldsOnlySearches(t *testing.T) {
	t.Parallel()
	var searches atomic.Int32
	task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/search/") {
			searches.Add(1)
			reply(403, "", "X-Ratelimit-Resource: search", "X-Ratelimit-Remaining: 0", "X-Ratelimit-Reset: "+inAnHour()).ServeHTTP(w, r)
		}
	})+"/{{kind}}/app")
	task.Limits = []Limit{{Name: "api"}}
	r := startWorker(t, task)
	want := map[string]asynq.TaskState{"search": asynq.TaskStateScheduled, "repos": asynq.TaskStateCompleted}
	for _, kind := range []string{"search", "repos", "search", "repos"} {
		r.payload = `{"kind":"` + kind + `"}`
		if info, err := r.runOnce(); info.State != want[kind] || info.Retried != 0 {
			t.Fatalf("a call to /%s is %v after %d retries (%v), want %v after none", kind, info.State, info.Retried, err, want[kind])
		}
	}
	if got := searches.Load(); got != 1 {
		t.Errorf("%d searches reached the API, want only the first", got)
	}
}

func TestAProjectWithNoTokensLeftHoldsTheNextCall(t *testing.T) {
	t.Parallel()
	spent := reply(200, "{}", "X-Ratelimit-Limit-Project-Tokens: 10", "X-Ratelimit-Remaining-Project-Tokens: 0", "X-Ratelimit-Reset-Project-Tokens: 50m")
	r := startWorkerUnder(t, limitedTask(t, spent.ServeHTTP), 1, throttle.Limit{Rates: []throttle.Rate{{Count: 100, Per: time.Minute}}, Unit: "tokens"})
	if _, err := r.runOnce(); err != nil {
		t.Fatal(err)
	}
	id := r.enqueue(0)
	r.await("the next task to wait", func() bool {
		info, err := r.inspector.GetTaskInfo("default", id)
		return err == nil && info.State == asynq.TaskStateScheduled
	})
}

func TestTaskWithNoLimitsRetriesWhenItIsTold(t *testing.T) {
	t.Parallel()
	info, _ := startWorker(t, newTask(t, serve(t, reply(429, "", "Retry-After: 300").ServeHTTP))).runOnce()
	if wait := time.Until(info.NextProcessAt); info.State != asynq.TaskStateRetry || wait < 280*time.Second || wait > 400*time.Second {
		t.Errorf("the task is %v for %v, want a retry in 5m", info.State, wait)
	}
}

func TestNoCreditHoldsTheBacklogAndShowsTheMessageWithoutSecrets(t *testing.T) {
	t.Parallel()
	task := limitedTask(t, reply(429, `{"error":{"code":"insufficient_quota","message":"No credit is left for acct-123."}}`).ServeHTTP)
	task.Secrets = redact.Secrets{"acct-123": "${ACCOUNT}"}
	r := startWorker(t, task)
	if info, err := r.runOnce(); info.State != asynq.TaskStateScheduled || info.Retried != 0 {
		t.Errorf("the task is %v after %d retries (%v), want it waiting after none", info.State, info.Retried, err)
	}
	if state := r.awaitOpenBreaker(); !state.OutOfCredit || !strings.Contains(state.Message, "No credit is left for ${ACCOUNT}.") {
		t.Errorf("got %+v", state)
	}
}

func TestASpendingCapIsHeldAsOutOfCredit(t *testing.T) {
	for name, refusal := range map[string]cannedReply{
		"the user's own":     reply(400, `{"error":{"message":"You have reached your specified API usage limits."}}`),
		"the tier's":         reply(429, `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`),
		"a quota of nothing": reply(429, `[{"error":{"message":"Quota exceeded for metric: requests, limit: 0, model: m"}}]`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWorker(t, limitedTask(t, refusal.ServeHTTP))
			if info, err := r.runOnce(); info.State != asynq.TaskStateScheduled || info.Retried != 0 {
				t.Errorf("the task is %v after %d retries (%v), want it waiting after none", info.State, info.Retried, err)
			}
			if state := r.awaitOpenBreaker(); !state.OutOfCredit {
				t.Errorf("got %+v", state)
			}
		})
	}
}

func TestCallsWithNoWholeReplyOpenTheBreaker(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	hang := func(afterHeaders bool) string {
		return serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if afterHeaders {
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
	}
	for name, address := range map[string]string{"refused": closed.URL, "silent": hang(false), "silent after its headers": hang(true)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			task := newTask(t, address+"/hook-secret")
			task.Limits, task.Timeout = []Limit{{Name: "api"}}, 30*time.Millisecond
			task.Secrets = redact.Secrets{address + "/hook-secret": "${HOOK}"}
			r := startWorker(t, task)
			for range 100 {
				r.enqueue(0)
			}
			state := r.awaitOpenBreaker()
			if state.Status != 0 || !strings.HasPrefix(state.Message, "no reply") || strings.Contains(state.Message, "hook-secret") || strings.Contains(state.Message, "127.0.0.1") {
				t.Errorf("got %+v", state)
			}
			var queue *asynq.QueueInfo
			r.await("the backlog to be parked", func() bool {
				var err error
				queue, err = r.inspector.GetQueueInfo("default")
				r.check(err)
				return queue.Pending == 0
			})
			if queue.Archived > 40 {
				t.Errorf("%d of 100 tasks were spent on the outage", queue.Archived)
			}
		})
	}
}
