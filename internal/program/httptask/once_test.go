package httptask

import (
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// A callBook is an API that answers each call only when it is told how.
type callBook struct {
	*rig
	task    *Task
	calls   atomic.Int32
	answers chan cannedReply
}

func newCallBook(t *testing.T) *callBook {
	t.Parallel()
	rdb := redistest.Client(t)
	l := &callBook{answers: make(chan cannedReply, 10)}
	l.rig = &rig{T: t, rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb)}
	l.task = limitedTask(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		l.calls.Add(1)
		select {
		case answer := <-l.answers:
			answer.ServeHTTP(w, r)
		case <-t.Context().Done():
		}
	})
	var err error
	l.limiter, err = throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: 100, Per: time.Hour}}}}})
	l.check(err)
	t.Cleanup(l.limiter.Close)
	return l
}

// startProgram starts a worker as the program does. It gives up on running tasks as soon as it shuts down.
func (l *callBook) startProgram(changes ...func(map[string]rules.Settings)) (*worker.Server, *reload.Handler) {
	calls := NewHandler(map[string]*Task{"call": l.task}, 1, slog.New(slog.DiscardHandler))
	l.Cleanup(calls.Close)
	server, err := worker.NewServer(l.rdb, asynq.Config{
		LogLevel: asynq.FatalLevel, ShutdownTimeout: time.Second, DelayedTaskCheckInterval: 10 * time.Millisecond,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
	}, worker.Config{Limiter: l.limiter, Tasks: worker.Rules{"call": l.task.Rules()}})
	l.check(err)
	handler := &reload.Handler{Handler: calls, Settings: calls.Settings()}
	for _, change := range changes {
		change(handler.Settings)
	}
	l.check(server.Start(handler))
	l.Cleanup(server.Shutdown)
	return server, handler
}

func (l *callBook) awaitCalls(n int32) {
	l.Helper()
	l.await("a call", func() bool { return l.calls.Load() >= n })
}

func (l *callBook) ends(id, want string, calls int32) (info *asynq.TaskInfo) {
	l.Helper()
	var got string
	l.await("the task's end", func() bool {
		var err error
		info, err = l.inspector.GetTaskInfo("default", id)
		l.check(err)
		got = map[asynq.TaskState]string{asynq.TaskStateCompleted: "done", asynq.TaskStateArchived: "failed"}[info.State]
		return got != ""
	})
	if got == "failed" && outcome.IsUnknown(info.LastErr) {
		got = "unknown"
	}
	if got != want || l.calls.Load() != calls {
		l.Errorf("the task is %s after %d calls (%s), want %s after %d", got, l.calls.Load(), info.LastErr, want, calls)
	}
	return info
}

func TestCallThatAShutdownCutsIsSentAgainOnlyIfRepeatable(t *testing.T) {
	for want, repeatable := range map[string]bool{"unknown": false, "done": true} {
		t.Run(want, func(t *testing.T) {
			l := newCallBook(t)
			l.task.Repeatable = repeatable
			id := l.enqueue(5)
			first, _ := l.startProgram()
			l.awaitCalls(1)
			first.Shutdown()
			l.startProgram()
			calls := int32(1)
			if repeatable {
				calls = 2
				l.awaitCalls(calls)
				l.answers <- reply(200, "{}")
				l.answers <- reply(200, "{}")
			}
			l.ends(id, want, calls)
		})
	}
}

func TestStoppingWorkerCanWaitForItsCalls(t *testing.T) {
	l := newCallBook(t)
	id := l.enqueue(5)
	server, handler := l.startProgram()
	l.awaitCalls(1)
	server.Stop()
	time.AfterFunc(1500*time.Millisecond, func() { l.answers <- reply(200, "{}") })
	handler.AwaitRunning()
	server.Shutdown()
	l.ends(id, "done", 1)
}

func TestCallThatTheAPIDidNotTakeIsSentAgain(t *testing.T) {
	l := newCallBook(t)
	for _, answer := range []cannedReply{reply(500, ""), reply(429, "", "Retry-After-Ms: 10"), reply(200, "[1]")} {
		l.answers <- answer
	}
	id := l.enqueue(1)
	l.startProgram()
	if info := l.ends(id, "done", 3); string(info.Result) != "[1]" {
		t.Errorf("the result is %q", info.Result)
	}
}

func TestProducersTimeoutLeavesACallUnknown(t *testing.T) {
	for name, retries := range map[string]int{"with retries": 3, "with none": 0} {
		t.Run(name, func(t *testing.T) {
			l := newCallBook(t)
			info, err := l.client.Enqueue(asynq.NewTask("call", nil), asynq.MaxRetry(retries), asynq.Timeout(5*time.Second))
			l.check(err)
			l.startProgram()
			l.ends(info.ID, "unknown", 1)
		})
	}
}

func TestTaskThatWasNeverSentIsNotUnknown(t *testing.T) {
	l := newCallBook(t)
	info, err := l.client.Enqueue(asynq.NewTask("call", nil), asynq.MaxRetry(1), asynq.Deadline(time.Now().Add(-time.Minute)))
	l.check(err)
	l.startProgram()
	l.ends(info.ID, "failed", 0)
}

func TestAnswerThatComesAfterAsynqGaveUpIsKept(t *testing.T) {
	l := newCallBook(t)
	id, key := l.enqueue(5), "asynq:{default}:t:"
	l.startProgram()
	l.awaitCalls(1)
	l.check(l.inspector.PauseQueue("default"))
	l.await("asynq to give up", func() bool {
		l.check(l.inspector.CancelProcessing(id))
		return l.rdb.HGet(t.Context(), key+id, "state").Val() != "active"
	})
	l.answers <- reply(200, "[1]")
	l.await("the answer", func() bool { return l.rdb.HGet(t.Context(), key+id, "result").Val() != "" })
	l.check(l.inspector.UnpauseQueue("default"))
	if info := l.ends(id, "done", 1); string(info.Result) != "[1]" {
		t.Errorf("the result is %q", info.Result)
	}
}
