package worker_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/worker"
)

// expiryBound is how long after its time a task may still be waiting.
const expiryBound = 2 * time.Second

// wantExpiryAfter checks that the tasks wait for so long from now, and have then expired with no retry used.
func (f *policyFleet) wantExpiryAfter(wait time.Duration, ids []string, retried int) {
	f.t.Helper()
	const early = 500 * time.Millisecond
	time.Sleep(wait - early)
	if count := f.expiredCount(); count != 0 {
		f.t.Errorf("%d tasks have expired too soon", count)
	}
	time.Sleep(early + expiryBound)
	if count := f.expiredCount(); count != len(ids) {
		f.t.Errorf("the ErrorHandler has heard of %d expired tasks, want %d", count, len(ids))
	}
	for _, id := range ids {
		if task := f.task(id); task.State != asynq.TaskStateArchived || task.Retried != retried {
			f.t.Fatalf("the task is %s after %d retries, want it archived after %d", task.State, task.Retried, retried)
		}
	}
}

func TestTasksExpireInTheMiddleOfALaneAndSpendNothing(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(2, time.Hour), worker.Policy{Expire: 10 * time.Second})
		limiter := f.limiter()
		f.startWith(limiter)
		f.enqueue(50, "plain", "a")
		ids := f.enqueue(20, "call", "a")
		f.enqueue(50, "plain", "a")
		f.wantExpiryAfter(10*time.Second, ids, 0)
		if used, q := f.used(limiter, "api", "a"), f.queue(); used != 2 || f.pickups.Load() > 2+20 || q.Scheduled != 98 {
			t.Errorf("%d tokens are used and %d tasks wait, want 2 and 98", used, q.Scheduled)
		}
	})
}

func TestTasksExpireInThePendingListWhileEverySlotIsBusy(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(1000), worker.Policy{Expire: 5 * time.Second})
		f.work = func(context.Context, string, int) error { time.Sleep(9 * time.Second); return nil }
		f.asynq.Concurrency = 1
		f.start()
		before := f.enqueue(300, "free", "a")
		ids := f.enqueue(5, "call", "a")
		after := f.enqueue(300, "free", "a")
		f.wantExpiryAfter(5*time.Second, ids, 0)
		if q := f.queue(); q.Pending+q.Scheduled+q.Active != len(before)+len(after) {
			t.Errorf("the queue is %+v, want the 600 others still there", q)
		}
	})
}

func TestATaskThatWasOverdueBeforeAnyWorkerRanNeverStarts(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(10), worker.Policy{Expire: time.Minute})
		f.add("a old")
		time.Sleep(2 * time.Minute)
		f.add("a fresh")
		f.start()
		f.settle()
		f.wantStarts("", "a fresh")
	})
}

func TestExpiryCountsFromWhenADelayedTaskIsDue(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(10), worker.Policy{Expire: 10 * time.Second})
		f.start()
		f.enqueue(1, "call", "a", asynq.ProcessIn(30*time.Second))
		f.settle()
		f.wantStarts("", "a")
	})
}

func TestATaskExpiresWhileItWaitsForARetry(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(10), worker.Policy{Expire: 10 * time.Second})
		f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Hour }
		f.work = func(context.Context, string, int) error { return errors.New("the mail server is full") }
		f.start()
		ids := f.add("a")
		f.wantExpiryAfter(10*time.Second, ids, 1)
		if got, want := f.task(ids[0]).LastErr, worker.ErrExpired.Error()+" again; its last error: the mail server is full"; got != want {
			t.Errorf("the error is %q, want %q", got, want)
		}
		f.settle()
	})
}

func TestATaskThatHasStartedInTimeIsNotExpired(t *testing.T) {
	for name, work := range map[string]func(ctx context.Context, _ string, run int) error{
		"while it runs": func(context.Context, string, int) error { time.Sleep(20 * time.Second); return nil },
		"after a checkpoint": func(ctx context.Context, _ string, run int) error {
			if run > 1 {
				return nil
			}
			return errors.Join(worker.Checkpoint(ctx, []byte("page 2")), worker.Snooze(20*time.Second))
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPolicyFleet(t, perSecond(10), worker.Policy{Expire: 5 * time.Second})
			f.work = work
			f.start()
			f.add("a")
			f.settle()
			f.costNothing()
		})
	}
}

func TestAWaitingTaskEndsAtItsDeadlineWithNoPolicy(t *testing.T) {
	for _, taskType := range []string{"plain", "free"} {
		runSimulated(t, taskType, func(t *testing.T) {
			f := newPolicyFleet(t, every(1, time.Hour), worker.Policy{})
			f.policies, f.asynq.Concurrency = nil, 1
			f.work = func(context.Context, string, int) error { time.Sleep(14 * time.Second); return nil }
			f.start()
			f.enqueue(3, taskType, "a")
			ids := f.enqueue(3, taskType, "a", asynq.Deadline(time.Now().Add(10*time.Second)))
			f.wantExpiryAfter(10*time.Second, ids, 0)
		})
	}
}

func TestAnExpiredTaskThatIsRetriedHasItsTimeAgain(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(1, 15*time.Second), worker.Policy{Expire: 10 * time.Second})
		f.start()
		ids := f.add("a 1", "a 2")
		f.wantExpiryAfter(10*time.Second, ids[1:], 0)
		retried, err := f.statusInspector().RetryTasks(t.Context(), worker.TaskFilter{State: "expired"})
		if err != nil || retried != 1 {
			t.Fatalf("retried %d tasks: %v", retried, err)
		}
		f.started(2)
		f.settle()
		f.wantStarts("", "a 1", "a 2")
	})
}

func TestEveryTaskEitherRunsOrExpiresOnceInAFleet(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tasks = 300
		f := newPolicyFleet(t, perSecond(5), worker.Policy{Expire: 5 * time.Second})
		for range 3 {
			f.start()
		}
		var all []string
		for i := range tasks {
			all = append(all, "tenant"+strconv.Itoa(i%4)+" "+strconv.Itoa(i))
		}
		enqueued := time.Now()
		f.add(all...)
		f.settle()
		time.Sleep(time.Second)
		ended := slices.Concat(f.startsWith(""), f.expired)
		if slices.Sort(ended); !slices.Equal(ended, slices.Sorted(slices.Values(all))) {
			t.Errorf("%d tasks ran and %d expired, want each of %d once", len(f.starts), len(f.expired), tasks)
		}
		if calls := f.api.Calls(); len(calls) < 4*5*4 || calls[len(calls)-1].At.Sub(enqueued) > 5*time.Second+jitter {
			t.Errorf("%d tasks ran, the last after %s; want at least 80, all within 5s", len(calls), calls[len(calls)-1].At.Sub(enqueued))
		}
	})
}

func TestTheErrorHandlerHearsOfAnExpiryWhoseReplyWasLost(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(1, time.Hour), worker.Policy{Expire: 5 * time.Second})
		var isLost atomic.Bool
		f.workerRedis = f.hookedRedis(afterCommand(func(cmd redis.Cmder) {
			if cmd.Err() == nil && slices.Contains(cmd.Args(), any("failure")) && isLost.CompareAndSwap(false, true) {
				cmd.SetErr(io.ErrUnexpectedEOF)
			}
		}))
		f.start()
		ids := f.add("a 1", "a 2")
		f.wantExpiryAfter(5*time.Second, ids[1:], 0)
		if !isLost.Load() {
			t.Error("no reply was lost")
		}
	})
}

func TestATaskWhoseTokenOpensJustAfterItsExpiryDoesNotStart(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const life = 3 * time.Second
		f := newPolicyFleet(t, perSecond(1), worker.Policy{Expire: life})
		f.startFarAway()
		time.Sleep(time.Second)
		// Each key's token opens at another time before or after the expiry of its waiting task.
		deadlines := map[string]time.Time{}
		for key := range 40 {
			f.enqueue(3, "plain", "k"+strconv.Itoa(key))
			time.Sleep(time.Duration(key) * 15 * time.Millisecond)
			deadlines[f.add("k" + strconv.Itoa(key))[0]] = time.Now().Add(life)
		}
		f.settle()
		for _, call := range f.api.Calls() {
			if deadline, expires := deadlines[call.ID]; expires && call.At.Sub(deadline) > 30*time.Millisecond {
				t.Errorf("a task started %s after it expired", call.At.Sub(deadline))
			}
		}
		if expired := f.expiredCount(); expired == 0 || expired == len(deadlines) {
			t.Errorf("%d of %d expired, want some to run", expired, len(deadlines))
		}
	})
}
