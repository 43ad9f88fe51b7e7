package worker_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// paging makes each task fetch so many pages, and gives the API that serves them.
func (f *fleet) paging(limiter *throttle.Limiter, pages int, maxWait time.Duration, checkpoints bool) *mockapi.API {
	api := mockapi.New(mockapi.Config{Latency: 5 * time.Millisecond})
	client := f.sdk(limiter, api)
	client.transport.MaxWait = maxWait
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		saved, err := worker.LastCheckpoint(ctx)
		page, _ := strconv.Atoi(string(saved))
		for ; err == nil && page < pages; page++ {
			if err = client.get(ctx, "/"); err == nil && checkpoints {
				err = worker.Checkpoint(ctx, []byte(strconv.Itoa(page+1)))
			}
		}
		return err
	}
	return api
}

func TestTasksOfManyRequestsFinishWithFewRepeats(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tasks, pages = 30, 10
		f := newSimulatedFleet(t, every(50, 2*time.Second))
		f.asynq.Concurrency = tasks
		limiter := f.limiter()
		api := f.paging(limiter, pages, 800*time.Millisecond, false)
		f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.parked(0)
		f.costNothing()
		calls := api.Calls()
		t.Logf("%d calls in %s", len(calls), calls[len(calls)-1].At.Sub(calls[0].At))
		if repeats := len(calls) - tasks*pages; repeats < 0 || repeats > len(calls)/4 {
			t.Errorf("%d of %d calls were repeats, want at most a quarter", repeats, len(calls))
		}
		if busiest := len(mockapi.Busiest(calls, 2*time.Second)); busiest > 50 {
			t.Errorf("%d calls in one window of 50", busiest)
		}
	})
}

func TestStartedWorkGetsRoomBeforeNewTasks(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(4, 500*time.Millisecond))
		limiter := f.limiter()
		client := f.sdk(limiter, mockapi.New(mockapi.Config{}))
		client.transport.MaxWait = time.Minute
		var startsMeanwhile atomic.Int64
		f.handle = func(ctx context.Context, task *asynq.Task) (err error) {
			if string(task.Payload()) != "a 1" {
				return nil
			}
			for i := 0; i < 4 && err == nil; i++ {
				err = client.get(ctx, "/")
			}
			// The requests wait side by side, since room that opens while none waits is rightly a new task's.
			var requests sync.WaitGroup
			errs := make([]error, 16)
			for i := range errs {
				requests.Go(func() { errs[i] = client.get(ctx, "/") })
			}
			f.enqueue(20, "call", "a")
			requests.Wait()
			startsMeanwhile.Store(int64(f.startsOf("a") - 1))
			return errors.Join(err, errors.Join(errs...))
		}
		f.enqueue(1, "call", "a 1", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.drained(21)
		// With equal turns it would be 16. A new task may still take room that a busy machine makes a request late for.
		starts := startsMeanwhile.Load()
		t.Logf("%d new tasks started meanwhile", starts)
		if starts > 8 {
			t.Errorf("%d new tasks started while a running one waited for 16 tokens", starts)
		}
	})
}

func TestTasksLargerThanAWindowFinishFromCheckpointsWithNoRepeats(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(8, 500*time.Millisecond))
		limiter := f.limiter()
		api := f.paging(limiter, 12, 50*time.Millisecond, true)
		f.enqueue(3, "call", "a", asynq.MaxRetry(0))
		f.startWith(limiter)
		f.parked(0)
		f.costNothing()
		if calls, starts := api.Report().Calls, f.startsOf("a"); calls != 36 || starts < 6 {
			t.Errorf("%d calls in %d runs, want 36 calls and each task deferred", calls, starts)
		}
	})
}

func TestATaskLargerThanAWindowFailsOnlyIfItCannotFinish(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pages   int
		per     time.Duration
		maxWait time.Duration
		fails   bool
	}{
		"too large":             {6, time.Hour, 0, true},
		"exactly a window":      {5, 2 * time.Second, 50 * time.Millisecond, false},
		"can wait for a window": {8, 500 * time.Millisecond, time.Minute, false},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(5, c.per))
			limiter := f.limiter()
			f.paging(limiter, c.pages, c.maxWait, false)
			if !c.fails { // a rival takes some of the room
				f.enqueue(1, "call", "a", asynq.MaxRetry(0))
			}
			id := f.enqueue(1, "call", "a", asynq.MaxRetry(5))[0]
			f.startWith(limiter)
			f.parked(0)
			if !c.fails {
				f.costNothing()
				return
			}
			info, err := f.inspector.GetTaskInfo("default", id)
			f.check(err)
			if info.State != asynq.TaskStateArchived || !strings.Contains(info.LastErr, `the 5 that limit "api"`) || !strings.Contains(info.LastErr, "worker.Checkpoint") {
				t.Errorf("the task is %s with the error %q", info.State, info.LastErr)
			}
		})
	}
}

func TestACheckpointOutlivesARetryButNotItsTask(t *testing.T) {
	f := newFleet(t, perSecond(100))
	f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
	f.asynq.DelayedTaskCheckInterval = 50 * time.Millisecond
	largest := strings.Repeat("\x00\xff", worker.MaxCheckpointBytes/2)
	seen, contexts := make(chan string, 4), make(chan context.Context, 4)
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		saved, err := worker.LastCheckpoint(ctx)
		seen <- string(saved)
		contexts <- context.WithoutCancel(ctx)
		if err != nil || saved != nil {
			return err
		}
		if err := worker.Checkpoint(ctx, []byte(largest)); err != nil {
			t.Error(err)
		}
		if worker.Checkpoint(ctx, []byte(largest+"x")) == nil {
			t.Error("a checkpoint over the limit was taken")
		}
		return errors.New("try again")
	}
	f.start()
	for range 2 {
		f.enqueue(1, "call", "a", asynq.TaskID("same"), asynq.MaxRetry(1))
		if first, second := <-seen, <-seen; first != "" || second != largest {
			t.Fatalf("the runs saw %d and %d bytes, want none and the checkpoint", len(first), len(second))
		}
		f.until("the task is gone", func() bool { return f.queue().Size == 0 })
		for range 2 {
			if worker.Checkpoint(<-contexts, []byte("late")) == nil {
				t.Error("a run that had ended saved a checkpoint")
			}
		}
	}
}

func TestMiddlewareSaysThatItKeepsNoCheckpoints(t *testing.T) {
	f := newFleet(t, perSecond(100))
	result := make(chan error, 1)
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		result <- worker.Checkpoint(ctx, []byte("1"))
		return nil
	}
	f.enqueue(1, "call", "a")
	f.startStock(asynq.Config{})
	if err := <-result; err == nil || !strings.Contains(err.Error(), "NewServer") {
		t.Errorf("got %v, want an error that names NewServer", err)
	}
}

func TestEachRequestCanBeSettled(t *testing.T) {
	t.Parallel()
	withSettle := func(ctx context.Context, client sdk, cost int64) error {
		ctx, settle := throttle.WithSettle(ctx)
		return errors.Join(client.get(ctx, "/"), settle(ctx, "api", cost))
	}
	workerSettle := func(ctx context.Context, client sdk, cost int64) error {
		return errors.Join(client.get(ctx, "/"), worker.Settle(ctx, "api", cost))
	}
	for name, c := range map[string]struct {
		payload string // empty for no task
		request func(context.Context, sdk, int64) error
	}{
		"outside a task":             {"", withSettle},
		"partly prepaid by the task": {"a 150", withSettle},
		"wholly prepaid by the task": {"a 400", withSettle},
		"with the task's own Settle": {"a 100", workerSettle},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(1000, time.Hour))
			f.requestNeeds = []throttle.Need{{Limit: "api", Key: "a", Cost: 100}}
			limiter := f.limiter()
			client := f.sdk(limiter, mockapi.New(mockapi.Config{}))
			f.handle = func(ctx context.Context, _ *asynq.Task) (err error) {
				for _, cost := range []int64{10, 20, 130, 0} {
					err = errors.Join(err, c.request(ctx, client, cost))
				}
				return err
			}
			if c.payload == "" {
				f.check(f.handle(t.Context(), nil))
			} else {
				f.enqueue(1, "call", c.payload, asynq.MaxRetry(0))
				f.startWith(limiter)
				f.drained(1)
			}
			f.until("160 tokens count", func() bool { return f.used(limiter, "api", "a") == 160 })
		})
	}
}
