package worker_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/reload"
)

// startPlain starts a plain asynq worker that knows only the type "report", and gives how many of those it has done.
func (f *fleet) startPlain(work time.Duration) *atomic.Int64 {
	var done atomic.Int64
	mux := asynq.NewServeMux()
	mux.HandleFunc("report", func(context.Context, *asynq.Task) error {
		time.Sleep(work)
		done.Add(1)
		return nil
	})
	plain := asynq.NewServerFromRedisClient(f.workerRedis, asynq.Config{Concurrency: 10, LogLevel: asynq.FatalLevel})
	f.check(plain.Start(mux))
	f.t.Cleanup(plain.Shutdown)
	return &done
}

func TestAPlainWorkerGetsItsOwnTypesFromASharedQueue(t *testing.T) {
	for name, c := range map[string]struct {
		tasks int
		work  time.Duration
	}{"quick": {500, 0}, "slow": {40, 3 * time.Second}} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(10))
			f.handler = &reload.Handler{Handler: f}
			f.enqueue(c.tasks, "report", "a", asynq.MaxRetry(0))
			f.start()
			f.parked(c.tasks)

			began, done := time.Now(), f.startPlain(c.work)
			for done.Load() < int64(c.tasks) && time.Since(began) < 30*time.Second {
				time.Sleep(time.Second)
			}
			if got := done.Load(); got != int64(c.tasks) || f.queue().FailedTotal != 0 {
				t.Errorf("the plain worker did %d of %d in 30 s; the queue is %+v", got, c.tasks, f.queue())
			}
		})
	}
}

func TestATypeThatAPlainWorkerLacksStaysHeldAtNoCost(t *testing.T) {
	for name, retries := range map[string]int{"no retries": 0, "retries": 3} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(1))
			f.handler = &reload.Handler{Handler: f}
			ids := f.enqueue(3, "new", "a", asynq.MaxRetry(retries))
			f.enqueue(3, "report", "a")
			old := f.start()
			f.parked(6)

			done := f.startPlain(0)
			time.Sleep(12 * time.Second)
			held, err := f.inspector.ListScheduledTasks("default")
			f.check(err)
			wasCharged := func(task *asynq.TaskInfo) bool { return task.Retried > 0 || task.LastErr != "" }
			if done.Load() != 3 || len(held) != 3 || slices.ContainsFunc(held, wasCharged) {
				t.Fatalf("%d reports are done, and %d tasks held: %+v", done.Load(), len(held), f.queue())
			}

			old.Shutdown()
			f.rules["new"] = f.rules["call"]
			f.start()
			if got := idsOf(f.started(3)); !slices.Equal(got, ids) {
				t.Errorf("the new version ran %v, want %v", got, ids)
			}
		})
	}
}
