package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// notifyingFleet is a policyFleet whose type "call" is followed by "report".
type notifyingFleet struct {
	*policyFleet
	told        []worker.Outcome // guarded by mu
	callbackIDs map[string]bool
}

func notifying(base *fleet, policy worker.Policy) *notifyingFleet {
	policy.Notify = asynq.NewTask("report", nil, asynq.MaxRetry(7))
	f := &notifyingFleet{policyFleet: withPolicy(base, policy), callbackIDs: map[string]bool{}}
	mux := asynq.NewServeMux()
	mux.Handle("call", f.fleet)
	mux.Handle("plain", f.fleet)
	mux.HandleFunc("report", func(ctx context.Context, task *asynq.Task) error {
		var o worker.Outcome
		if err := json.Unmarshal(task.Payload(), &o); err != nil || !utf8.Valid(task.Payload()) {
			f.t.Errorf("a callback has the payload %q: %v", task.Payload(), err)
		}
		if retries, _ := asynq.GetMaxRetry(ctx); retries != 7 {
			f.t.Errorf("a callback has %d retries, want 7", retries)
		}
		id, _ := asynq.GetTaskID(ctx)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.told, f.callbackIDs[id] = append(f.told, o), true
		return nil
	})
	f.handler = mux
	return f
}

// outcomes waits until every task has ended, and gives what the callbacks told.
func (f *notifyingFleet) outcomes() []worker.Outcome {
	f.t.Helper()
	f.settle()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.callbackIDs) != len(f.told) {
		f.t.Errorf("%d callbacks had %d IDs", len(f.told), len(f.callbackIDs))
	}
	return slices.Clone(f.told)
}

// wantStates takes "<payload>: <state>" for each callback, in any order.
func (f *notifyingFleet) wantStates(want ...string) {
	f.t.Helper()
	var got []string
	for _, o := range f.outcomes() {
		got = append(got, o.PayloadText+": "+o.State)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		f.t.Errorf("told %q, want %q", got, want)
	}
}

func (f *notifyingFleet) operator() *worker.Inspector {
	in, err := worker.NewInspector(f.rdb, worker.Config{Limiter: f.limiter(), Tasks: f.rules, Policies: f.policies})
	f.check(err)
	return in
}

func TestACallbackHasThePayloadAndTheReplyByteForByte(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := notifying(newSimulatedFleet(t, perSecond(100)), worker.Policy{})
		f.rules["call"] = nil
		f.handle = func(_ context.Context, task *asynq.Task) error {
			_, err := task.ResultWriter().Write(task.Payload())
			return err
		}
		spaced, long := `{"a": 1.50,`+"\n"+` "b":"<é>"}`, `"`+strings.Repeat("x", 20_000)+`"`
		want := map[string]worker.Outcome{}
		for payload, o := range map[string]worker.Outcome{
			spaced:     {Payload: []byte(spaced), Reply: []byte(spaced)},
			long:       {Payload: []byte(long), Reply: []byte(long)},
			`1},"x":{`: {PayloadText: `1},"x":{`, ReplyText: `1},"x":{`},
			"\"\xff\"": {PayloadBytes: []byte("\"\xff\""), ReplyBytes: []byte("\"\xff\"")},
			"":         {},
		} {
			o.ID, o.Task, o.State = fmt.Sprint("a \"b\"\x01 é ", len(want)), "call", "done"
			f.enqueue(1, "call", payload, asynq.TaskID(o.ID))
			want[o.ID] = o
		}
		f.enqueue(1, "plain", "a")
		f.start()
		for _, got := range f.outcomes() {
			if !reflect.DeepEqual(got, want[got.ID]) {
				t.Errorf("told %+v, want %+v", got, want[got.ID])
			}
			delete(want, got.ID)
		}
		if len(want) > 0 {
			t.Errorf("no callback for %q", slices.Collect(maps.Keys(want)))
		}
	})
}

func TestEveryEndIsToldOnce(t *testing.T) {
	for name, retention := range map[string]time.Duration{"kept": time.Hour, "deleted": 0} {
		runSimulated(t, name, func(t *testing.T) {
			f := notifying(newSimulatedFleet(t, every(1, 10*time.Second)), worker.Policy{Merge: word(1), Expire: 15 * time.Second})
			f.work = func(_ context.Context, payload string, run int) error {
				if payload == "b fails" {
					return fmt.Errorf("a \"bad\" one (%w)", asynq.SkipRetry)
				} else if payload == "c retried" && run == 1 {
					return errors.New("not yet")
				}
				return nil
			}
			ids := map[string]string{}
			for _, payload := range []string{"a first", "a x 1", "a x 2", "a late", "b fails", "c retried", "short", "d dropped"} {
				ids[payload] = f.enqueue(1, "call", payload, asynq.Retention(retention))[0]
			}
			_, err := f.operator().DropTasks(t.Context(), worker.TaskFilter{IDs: []string{ids["d dropped"]}})
			f.check(err)
			f.start()
			f.start()
			f.wantStates("a first: done", "a x 1: merged", "a x 2: done", "a late: expired", "b fails: failed", "c retried: done", "short: failed", "d dropped: cancelled")
			for _, o := range f.outcomes() {
				if o.ID != ids[o.PayloadText] || (o.MergedInto == ids["a x 2"]) != (o.State == "merged") ||
					(o.Error != "") != (o.State == "failed" || o.State == "expired") || strings.HasPrefix(o.Error, `a "bad" one`) != (o.PayloadText == "b fails") {
					t.Errorf("told %+v", o)
				}
			}
			for _, key := range f.rdb.Keys(t.Context(), "asynq:{default}:t:*").Val() {
				if fields := f.rdb.HKeys(t.Context(), key).Val(); strings.Contains(fmt.Sprint(fields), "callback") {
					t.Errorf("a task that has ended still has %q", fields)
				}
			}
		})
	}
}

func TestAFailedTaskIsToldAgainOnlyIfItIsRetried(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := notifying(newSimulatedFleet(t, perSecond(100)), worker.Policy{})
		f.work = func(_ context.Context, _ string, run int) error {
			return map[int]error{1: asynq.SkipRetry}[run]
		}
		ids := f.add("a retried", "a dropped")
		f.start()
		f.settle()
		_, retryErr := f.operator().RetryTasks(t.Context(), worker.TaskFilter{IDs: ids[:1]})
		_, dropErr := f.operator().DropTasks(t.Context(), worker.TaskFilter{IDs: ids[1:]})
		f.check(errors.Join(retryErr, dropErr))
		f.wantStates("a retried: failed", "a dropped: failed", "a retried: done")
	})
}

func TestTheTasksOfACancelledBatchAreTold(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := notifying(newSimulatedFleet(t, every(1, time.Hour)), worker.Policy{})
		client, err := scheduler.NewClient(f.rdb, scheduler.Config{Limiter: f.limiter(), Tasks: f.rules, Policies: f.policies})
		f.check(err)
		_, err = client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: func(yield func(*asynq.Task, error) bool) {
			for i := 0; i < 40 && yield(asynq.NewTask("call", []byte(fmt.Sprint("a ", min(i, 1)))), nil); i++ {
			}
		}})
		f.check(err)
		f.start()
		f.idle(1)
		f.check(client.CancelBatch(t.Context(), "b"))
		f.wantStates(append(slices.Repeat([]string{"a 1: cancelled"}, 39), "a 0: done")...)
	})
}

// resending runs each script that may end a task twice, as go-redis does when a reply is lost.
type resending struct{ count *atomic.Int64 }

func (resending) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r resending) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if endsTasks(cmd) {
			r.count.Add(1)
			_ = next(ctx, redis.NewCmd(ctx, cmd.Args()...))
		}
		return next(ctx, cmd)
	}
}

func (r resending) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if endsTasks(cmd) {
				r.count.Add(1)
				_ = next(ctx, []redis.Cmder{redis.NewCmd(ctx, cmd.Args()...)})
			}
		}
		return next(ctx, cmds)
	}
}

func endsTasks(cmd redis.Cmder) bool {
	return slices.ContainsFunc(cmd.Args(), func(arg any) bool { return arg == "todayExpiresAt" || arg == "callbackID" })
}

func TestAnEndThatIsSentTwiceIsToldOnce(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := notifying(newSimulatedFleet(t, perSecond(1)), worker.Policy{Merge: word(1)})
		var resent atomic.Int64
		f.workerRedis = f.hookedRedis(resending{&resent})
		f.work = func(_ context.Context, payload string, _ int) error {
			return map[string]error{"b fails": asynq.SkipRetry}[payload]
		}
		f.add("a x 1", "a x 2", "b fails", "short")
		f.start()
		f.wantStates("a x 1: merged", "a x 2: done", "b fails: failed", "short: failed")
		if resent.Load() < 4 {
			t.Errorf("only %d scripts were sent twice", resent.Load())
		}
	})
}

func TestCallbacksWorkOnACluster(t *testing.T) {
	t.Parallel()
	rdb := redistest.RealCluster(t).Client(t)
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": perSecond(1000)}})
	if err != nil {
		t.Fatal(err)
	}
	defer limiter.Close()
	server, err := worker.NewServer(rdb, asynq.Config{Queues: map[string]int{"a": 1, "b": 1}, LogLevel: asynq.FatalLevel}, worker.Config{
		Limiter: limiter, Tasks: worker.Rules{"call": {{Limit: "api"}}}, Policies: worker.Policies{"call": {Notify: asynq.NewTask("report", nil)}},
	})
	if err != nil {
		t.Fatal(err)
	}
	told := make(chan string, 2)
	if err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if queue, _ := asynq.GetQueueName(ctx); task.Type() == "report" {
			told <- queue + " " + string(task.Payload())
		}
		return nil
	})); err != nil {
		t.Fatal(err)
	}
	defer server.Shutdown()
	for _, queue := range []string{"a", "b"} {
		if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", []byte("{}")), asynq.Queue(queue), asynq.TaskID("1")); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-told:
			if want := queue + ` {"id":"1","task":"call","payload":{},"state":"done","error":""}`; got != want {
				t.Errorf("told %s, want %s", got, want)
			}
		case <-time.After(fleetPatience):
			t.Fatalf("no callback in queue %s", queue)
		}
	}
}

func TestANotifyThatCannotWorkIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(1))
		for says, policies := range map[string]worker.Policies{
			"a notifies b notifies a": {"a": {Notify: asynq.NewTask("b", nil)}, "b": {Notify: asynq.NewTask("a", nil)}},
			"a:end notifies a:end":    {"a:*": {Notify: asynq.NewTask("a:end", nil)}},
			"payload must be empty":   {"a": {Notify: asynq.NewTask("b", []byte("{}"))}},
			"leave out the Queue":     {"a": {Notify: asynq.NewTask("b", nil, asynq.Queue("q"))}},
			"TaskID":                  {"a": {Notify: asynq.NewTask("b", nil, asynq.TaskID("1"))}},
			"headers":                 {"a": {Notify: asynq.NewTaskWithHeaders("b", nil, map[string]string{"k": "v"})}},
		} {
			if _, err := worker.NewServer(f.rdb, asynq.Config{}, worker.Config{Limiter: f.limiter(), Policies: policies}); !strings.Contains(fmt.Sprint(err), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	})
}
