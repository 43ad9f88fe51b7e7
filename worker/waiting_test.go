package worker_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestWaitingSpendsNoRetry(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(1))
		f.asynq.DelayedTaskCheckInterval = 20 * time.Millisecond
		f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
		f.handle = func(ctx context.Context, task *asynq.Task) error {
			if retried, _ := asynq.GetRetryCount(ctx); retried == 0 || string(task.Payload()) == "always" {
				return errors.New("a real failure")
			}
			return nil
		}
		once := f.enqueue(1, "call", "once", asynq.MaxRetry(1), asynq.Retention(time.Hour))[0]
		always := f.enqueue(1, "call", "always", asynq.MaxRetry(1))[0]
		f.start()
		f.until("both have ended", func() bool { q := f.queue(); return q.Completed == 1 && q.Archived == 1 })

		for id, want := range map[string]asynq.TaskState{once: asynq.TaskStateCompleted, always: asynq.TaskStateArchived} {
			info, err := f.inspector.GetTaskInfo("default", id)
			f.check(err)
			if info.State != want || info.Retried != 1 || info.LastErr != "a real failure" {
				t.Errorf("got %s after %d retries with %q, want %s after 1", info.State, info.Retried, info.LastErr, want)
			}
		}
		if starts, handled := len(f.api.Calls()), f.errorsHandled.Load(); starts != 4 || handled != 3 {
			t.Errorf("%d starts and %d errors handled, want 4 and 3", starts, handled)
		}
		f.neverOver(1, time.Second)
	})
}

func TestAWaitingTaskKeepsItsIdentity(t *testing.T) {
	f := newFleet(t, every(1, time.Hour))
	limiter := f.limiter()
	f.startWith(limiter)
	f.enqueue(1, "call", "a")
	f.started(1)
	unique := asynq.NewTask("call", []byte("a 1"), asynq.Unique(time.Hour))
	named := asynq.NewTaskWithHeaders("call", []byte("a"), map[string]string{"from": "test"},
		asynq.TaskID("named"), asynq.Timeout(time.Minute), asynq.Retention(time.Hour))
	for _, task := range []*asynq.Task{unique, named} {
		_, err := f.client.Enqueue(task)
		f.check(err)
	}
	f.parked(2)
	for task, want := range map[*asynq.Task]error{unique: asynq.ErrDuplicateTask, named: asynq.ErrTaskIDConflict} {
		if _, err := f.client.Enqueue(task); !errors.Is(err, want) {
			t.Errorf("enqueued again: got %v, want %v", err, want)
		}
	}

	f.check(limiter.Set(t.Context(), "api", "", throttle.Override{Rates: []throttle.Rate{{Count: 10, Per: time.Hour}}}))
	f.drained(3)
	info, err := f.inspector.GetTaskInfo("default", "named")
	f.check(err)
	if info.State != asynq.TaskStateCompleted || info.Headers["from"] != "test" || info.Timeout != time.Minute || info.LastErr != "" {
		t.Errorf("the task changed while it waited: %+v", info)
	}
	if _, err := f.client.Enqueue(unique); err != nil {
		t.Errorf("the unique lock outlived its task: %v", err)
	}
}

func TestTasksPickedUpTogetherAreAdmittedInOrder(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(3, time.Hour))
		f.asynq.Concurrency = 20
		ids := f.enqueue(20, "call", "a")
		f.start()
		f.parked(17)
		if got := idsOf(f.started(3)); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(ids[:3]))) {
			t.Errorf("started %v, want the first three of %v", got, ids)
		}
	})
}

func TestABacklogDelaysNobodyElse(t *testing.T) {
	f := newFleet(t, every(1, time.Hour))
	f.enqueue(100, "call", "a")
	f.enqueue(1, "call", "b")
	f.enqueue(1, "free", "c")
	f.start()
	f.parked(99)
	byKey := mockapi.ByKey(f.started(3))
	if len(byKey["a"]) != 1 || len(byKey["b"]) != 1 || len(byKey["c"]) != 1 {
		t.Errorf("want one start for each key, got %v", byKey)
	}
	f.costNothing()
}

func TestParkedTasksOutliveTheirWorker(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(5, 2*time.Second))
		f.asynq.ShutdownTimeout = time.Hour // which a worker that waited for its parked tasks would use
		f.enqueue(15, "call", "a", asynq.MaxRetry(0))
		first := f.start()
		f.started(5)
		first.Shutdown()
		if q := f.queue(); q.Active != 0 || q.Scheduled+q.Pending == 0 {
			t.Errorf("after the shutdown the queue is %+v, want tasks left and none active", q)
		}
		f.start()
		f.drained(15)
		f.neverOver(5, 2*time.Second)
	})
}

func TestTheInspectorWorksOnWaitingTasks(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(5))
		f.asynq.Concurrency = 1
		limiter := f.limiter()
		f.check(limiter.Pause(t.Context(), "api", "", 0))
		ids := f.enqueue(6, "call", "a")
		f.startWith(limiter)
		f.parked(6)

		f.check(f.inspector.DeleteTask("default", ids[0]))
		f.check(f.inspector.ArchiveTask("default", ids[2]))
		f.check(f.inspector.RunTask("default", ids[3]))
		f.parked(4)
		// A new task under a deleted one's ID keeps its own time.
		f.enqueue(1, "call", "a", asynq.TaskID(ids[0]), asynq.ProcessIn(time.Hour))

		f.check(f.inspector.PauseQueue("default"))
		f.check(limiter.Resume(t.Context(), "api", ""))
		time.Sleep(500 * time.Millisecond)
		if starts := len(f.api.Calls()); starts != 0 {
			t.Fatalf("%d tasks started in a paused queue", starts)
		}
		f.check(f.inspector.UnpauseQueue("default"))
		f.started(4)
		f.parked(1)
		if got, want := idsOf(f.api.Calls()), []string{ids[1], ids[3], ids[4], ids[5]}; !slices.Equal(got, want) {
			t.Errorf("started %v, want %v", got, want)
		}
	})
}

func TestPendingTasksTakeTurnsWithLanes(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(100))
		free := make(chan struct{})
		f.handle = func(context.Context, *asynq.Task) error { <-free; return nil }
		limiter := f.limiter()
		f.check(limiter.Pause(t.Context(), "api", "", 0))
		f.enqueue(300, "call", "a")
		f.startWith(limiter)
		defer close(free)
		f.parked(300)
		f.check(limiter.Resume(t.Context(), "api", ""))
		f.started(4)

		f.enqueue(1, "free", "b")
		for turn := 1; turn <= 2; turn++ {
			free <- struct{}{}
			f.started(4 + turn)
			time.Sleep(10 * time.Millisecond) // a round that did not start the task lets go of it
		}
		if len(mockapi.ByKey(f.api.Calls())["b"]) != 1 {
			t.Error("the task with no limit got neither of the next two free slots")
		}
	})
}

func TestALongHoldCostsNoPickups(t *testing.T) {
	redistest.Require(t)
	const tasks = 10_000
	f := newFleet(t, every(1, time.Hour))
	f.asynq.Concurrency, f.asynq.DelayedTaskCheckInterval = 20, 50*time.Millisecond
	var producers sync.WaitGroup
	for range 10 {
		producers.Go(func() { f.enqueue(tasks/10, "call", "a") })
	}
	producers.Wait()
	later := f.enqueue(1, "free", "b", asynq.ProcessIn(time.Hour))[0]
	f.start()
	f.parked(tasks)
	before := f.pickups.Load()

	// Time passes, for asynq, when the scheduled times lie in the past.
	const scheduled = "asynq:{default}:scheduled"
	f.check(f.rdb.ZUnionStore(t.Context(), scheduled, &redis.ZStore{Keys: []string{scheduled}, Weights: []float64{0}}).Err())
	f.until("asynq's forwarder has been through them", func() bool { return f.rdb.ZCount(t.Context(), scheduled, "0", "0").Val() == 0 })
	f.parked(tasks - 1)
	if extra := f.pickups.Load() - before; extra != 1 || f.started(2)[1].ID != later {
		t.Errorf("%d more pickups, want only that of the task which was really scheduled", extra)
	}
}

func TestATaskThatCanNeverRunFailsAtOnce(t *testing.T) {
	f := newFleet(t, every(10, time.Hour))
	f.enqueue(11, "call", "a")
	f.start()
	f.parked(1)
	wants := map[string]string{
		f.enqueue(1, "call", "a 11")[0]: `limit "api" admits at most 10 at once, and the cost is 11`,
		f.enqueue(1, "call", "a -1")[0]: `limit "api": invalid need: the cost -1 is negative`,
		f.enqueue(1, "call", "")[0]:     `limit "api": key: the payload has no field "tenant"`,
	}
	f.until("they are archived", func() bool { return f.queue().Archived == len(wants) })
	for id, want := range wants {
		info, err := f.inspector.GetTaskInfo("default", id)
		f.check(err)
		if info.Retried != 0 || !strings.Contains(info.LastErr, want) {
			t.Errorf("failed after %d retries with %q, want none and %q", info.Retried, info.LastErr, want)
		}
	}
	if starts := len(f.api.Calls()); starts != 10 {
		t.Errorf("%d starts, want 10", starts)
	}
}

func TestAPanicInAKeyFunctionFailsOnlyItsTask(t *testing.T) {
	f := newFleet(t, perSecond(1))
	f.rules["bad*"] = []worker.Rule{{Limit: "api", Key: func(*asynq.Task) (string, error) { panic("no key") }}}
	f.enqueue(1, "bad:task", "a", asynq.MaxRetry(0))
	f.enqueue(2, "call", "a")
	f.start()
	f.started(2)
	f.until("it is archived", func() bool { return f.queue().Archived == 1 })
}
