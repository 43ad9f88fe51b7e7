package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/worker"
)

// version is one worker of a fleet whose workers know different types.
type version struct {
	*worker.Server
	scripts atomic.Int64
}

func (v *version) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (v *version) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (v *version) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		v.scripts.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}

// startVersion starts a worker that has the rules of the given types, and does not count its warnings.
func (f *fleet) startVersion(handler asynq.Handler, types ...string) *version {
	v, rules := &version{}, worker.Rules{}
	for _, name := range types {
		rules[name] = f.rules[name]
	}
	cfg := f.asynq
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { f.errorsHandled.Add(1) })
	var err error
	v.Server, err = worker.NewServer(f.hookedRedis(v), cfg, worker.Config{Limiter: f.limiter(), Tasks: rules, PushbackTimeout: f.timeout, Logger: slog.New(slog.DiscardHandler)})
	f.check(err)
	f.check(v.Start(handler))
	f.t.Cleanup(v.Shutdown)
	return v
}

func (f *fleet) mux(types ...string) *asynq.ServeMux {
	mux := asynq.NewServeMux()
	for _, name := range types {
		mux.Handle(name, f)
	}
	return mux
}

func (f *fleet) statusInspector() *worker.Inspector {
	inspector, err := worker.NewInspector(f.rdb, worker.Config{Limiter: f.limiter()})
	f.check(err)
	return inspector
}

func (f *fleet) unknown(want ...worker.UnknownType) {
	f.t.Helper()
	inspector := f.statusInspector()
	f.until(fmt.Sprint("the unknown types are ", want), func() bool {
		status, err := inspector.Status(f.t.Context(), worker.StatusQuery{})
		f.check(err)
		return slices.Equal(status.UnknownTypes, want)
	})
}

func TestAnUnknownTypeWaitsForAWorkerThatKnowsIt(t *testing.T) {
	t.Parallel()
	for name, oldHandler := range map[string]func(*fleet) asynq.Handler{
		"mux":         func(f *fleet) asynq.Handler { return f.mux("call") },
		"wrapped mux": func(f *fleet) asynq.Handler { return asynq.HandlerFunc(f.mux("call").ProcessTask) },
		"program":     func(f *fleet) asynq.Handler { return &reload.Handler{Handler: f} },
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(20, 200*time.Millisecond))
			f.rules["new"] = f.rules["call"]
			ids := f.enqueue(40, "new", "a", asynq.MaxRetry(0))
			f.enqueue(10, "free", "b", asynq.MaxRetry(0))
			f.enqueue(5, "call", "a", asynq.MaxRetry(0))
			old := f.startVersion(oldHandler(f), "call")
			f.started(5)
			f.unknown(worker.UnknownType{Type: "new", Waiting: 40}, worker.UnknownType{Type: "free", Waiting: 10})

			before := old.scripts.Load()
			time.Sleep(500 * time.Millisecond)
			if sent := old.scripts.Load() - before; sent > 100 {
				t.Errorf("the worker sent %d scripts in half a second with nothing to do", sent)
			}
			f.until("status tells why a task waits", func() bool {
				task, err := f.statusInspector().Task(t.Context(), ids[39])
				return err == nil && task.UnknownType && task.State == "waiting"
			})

			f.startVersion(f.mux("call", "new", "free"), "call", "new")
			f.drained(55)
			f.neverOver(20, 200*time.Millisecond)
			f.unknown()
		})
	}
}

func TestABusyNewWorkerHoldsUpNoTaskThatTheOldOneKnows(t *testing.T) {
	f := newFleet(t, every(20, 100*time.Millisecond))
	f.rules["new"], f.asynq.Concurrency = f.rules["call"], 2
	release := make(chan struct{})
	f.handle = func(ctx context.Context, task *asynq.Task) error {
		if task.Type() == "new" {
			<-release
		}
		return nil
	}
	// Both types wait in one lane, the new one first.
	f.enqueue(60, "new", "a", asynq.MaxRetry(0))
	f.enqueue(20, "call", "a", asynq.MaxRetry(0))
	limiter := f.limiter()
	f.check(limiter.Pause(t.Context(), "api", "", 0))
	f.startVersion(&reload.Handler{Handler: f}, "call", "new")
	f.parked(80)
	f.startVersion(&reload.Handler{Handler: f}, "call")
	f.check(limiter.Resume(t.Context(), "api", ""))
	f.started(22)
	close(release)
	f.drained(80)
}

func TestABacklogDoesNotGoToAndFroBetweenVersions(t *testing.T) {
	const backlog = 2000
	f := newFleet(t, every(2, 100*time.Millisecond))
	f.rules["new"], f.asynq.Concurrency = f.rules["call"], 20
	f.enqueue(backlog, "new", "a", asynq.MaxRetry(0))
	old := f.startVersion(&reload.Handler{Handler: f}, "call")
	f.unknown(worker.UnknownType{Type: "new", Waiting: backlog})
	f.startVersion(&reload.Handler{Handler: f}, "call", "new")
	f.unknown()
	before, started := old.scripts.Load(), len(f.api.Calls())
	f.started(started + 16)
	// To move the backlog out for each opening would take it 1,600 scripts.
	if sent := old.scripts.Load() - before; sent > 800 {
		t.Errorf("the old worker sent %d scripts while the new one started 16 tasks", sent)
	}
	f.costNothing()
}

func TestATypeThatNobodyKnowsFailsInTheEnd(t *testing.T) {
	for name, handler := range map[string]func(*fleet) asynq.Handler{
		"mux":     func(f *fleet) asynq.Handler { return f.mux("call") },
		"program": func(f *fleet) asynq.Handler { return &reload.Handler{Handler: f} },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(1))
			f.timeout = 1500 * time.Millisecond
			began := time.Now()
			f.enqueue(30, "typo", "a")
			f.startVersion(handler(f), "call")
			f.until("one is archived", func() bool { return f.queue().Archived > 0 })
			if waited := time.Since(began); waited < f.timeout {
				t.Errorf("a task failed after only %s", waited)
			}
			f.until("all are archived", func() bool { return f.queue().Archived == 30 })
			failed, err := f.inspector.ListArchivedTasks("default")
			f.check(err)
			if got := failed[0].LastErr; !strings.Contains(got, `"typo", and no worker that knows the type took it within 1.5s`) {
				t.Errorf("the error is %q", got)
			}
			f.unknown()
		})
	}
}

func TestACatchAllStillGetsEveryType(t *testing.T) {
	f := newFleet(t, perSecond(1))
	mux := f.mux("call")
	mux.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if err := next.ProcessTask(ctx, task); !errors.Is(err, asynq.ErrHandlerNotFound) {
				return err
			}
			return f.ProcessTask(ctx, task)
		})
	})
	f.enqueue(3, "other", "a")
	f.startVersion(mux, "call")
	f.drained(3)
}

func TestAHandlerThatIsRegisteredLateGetsItsTasks(t *testing.T) {
	f := newFleet(t, perSecond(1))
	mux := f.mux("call")
	f.enqueue(3, "late", "a", asynq.MaxRetry(0))
	f.startVersion(mux, "call")
	f.unknown(worker.UnknownType{Type: "late", Waiting: 3})
	mux.Handle("late", f)
	f.drained(3)
}

func TestAHandlerThatCannotFindAnotherTypeHasFailed(t *testing.T) {
	f := newFleet(t, perSecond(1))
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		return asynq.NotFound(ctx, asynq.NewTask("inner", nil))
	}
	f.enqueue(1, "call", "a", asynq.MaxRetry(0))
	f.startVersion(f, "call")
	f.until("it is archived", func() bool { return f.queue().Archived == 1 })
}
