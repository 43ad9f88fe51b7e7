package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/worker"
)

func TestTheNewestTwinRunsInThePlaceOfTheOldest(t *testing.T) {
	for name, workerComesFirst := range map[string]bool{"parked": true, "pending": false} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPolicyFleet(t, every(1, 2*time.Second), worker.Policy{Merge: word(1)})
			if workerComesFirst {
				f.start()
			}
			for _, payload := range []string{"a first", "a x 1", "a y 1", "a x 2", "a z 1", "a y 2", "a x 3"} {
				f.add(payload)
				time.Sleep(100 * time.Millisecond)
			}
			f.start()
			f.settle()
			f.wantStarts("", "a first", "a x 3", "a y 2", "a z 1")
			f.costNothing()
		})
	}
}

func TestTwinsOfOtherTenantsDoNotMerge(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(1), worker.Policy{Merge: word(1)})
		f.add("a x 1", "b x 2", "a x 3")
		f.start()
		f.settle()
		f.wantStarts("a", "a x 3")
		f.wantStarts("b", "b x 2")
	})
}

func TestATwinThatComesDuringARunGoesAfterIt(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Merge: word(1)})
		f.work = func(context.Context, string, int) error { time.Sleep(5 * time.Second); return nil }
		f.start()
		f.start()
		f.add("a x 1")
		f.started(1)
		f.add("a x 2", "a x 3")
		f.settle()
		f.wantStarts("", "a x 1", "a x 3")
		if calls := f.api.Calls(); calls[1].At.Sub(calls[0].At) < 5*time.Second {
			t.Errorf("the second began %s after the first, which takes 5s", calls[1].At.Sub(calls[0].At))
		}
	})
}

func TestANewTwinReplacesOneThatHasRunAndWaitsAgain(t *testing.T) {
	for name, c := range map[string]struct {
		pause  time.Duration
		result error
	}{
		"it fails after the new one came":   {0, errors.New("failed")},
		"it snoozes after the new one came": {0, worker.Snooze(time.Hour)},
		"it waits for a retry by that time": {2 * time.Second, errors.New("failed")},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPolicyFleet(t, perSecond(100), worker.Policy{Merge: word(1)})
			f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Hour }
			f.work = func(_ context.Context, payload string, _ int) error {
				if time.Sleep(time.Second); payload == "a x 1" {
					return c.result
				}
				return nil
			}
			f.start()
			f.add("a x 1")
			f.started(1)
			time.Sleep(c.pause)
			f.add("a x 2")
			time.Sleep(7 * time.Second)
			f.wantStarts("", "a x 1", "a x 2")
			f.settle()
		})
	}
}

// addBatch enqueues the batch "b", with one task.
func (f *policyFleet) addBatch(payload string) *scheduler.Client {
	f.t.Helper()
	client, err := scheduler.NewClient(f.rdb, scheduler.Config{Limiter: f.limiter(), Tasks: f.rules, Policies: f.policies})
	f.check(err)
	_, err = client.EnqueueBatch(f.t.Context(), scheduler.Batch{ID: "b", Tasks: func(yield func(*asynq.Task, error) bool) {
		yield(asynq.NewTask("call", []byte(payload)), nil)
	}})
	f.check(err)
	return client
}

func TestABatchsTaskReplacesNoOther(t *testing.T) {
	runSimulated(t, "it is cancelled", func(t *testing.T) {
		f := newPolicyFleet(t, every(1, 5*time.Second), worker.Policy{Merge: word(1)})
		f.start()
		f.add("a first", "a x 1")
		client := f.addBatch("a x 2")
		time.Sleep(time.Second)
		f.check(client.CancelBatch(t.Context(), "b"))
		time.Sleep(12 * time.Second)
		f.wantStarts("a x", "a x 1")
	})
	runSimulated(t, "it has failed, and is retried", func(t *testing.T) {
		f := newPolicyFleet(t, every(1, 5*time.Second), worker.Policy{Merge: word(1)})
		f.work = func(context.Context, string, int) error { return asynq.SkipRetry }
		f.start()
		client := f.addBatch("a x 1")
		time.Sleep(time.Second)
		f.add("a x 2")
		_, err := client.RetryBatch(t.Context(), "b")
		f.check(err)
		f.settle()
		f.wantStarts("", "a x 1", "a x 2", "a x 1")
	})
}

func TestANewTwinDoesNotPassABatchsTask(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Merge: word(1)})
		f.work = func(_ context.Context, payload string, run int) error {
			if time.Sleep(time.Second); payload == "a x 1" && run == 1 {
				return worker.Snooze(12 * time.Second)
			}
			return nil
		}
		f.start()
		f.add("a x 1")
		f.started(1)
		f.addBatch("a x 2")
		f.add("a x 3")
		f.settle()
		f.wantStarts("", "a x 1", "a x 1", "a x 2", "a x 3")
	})
}

func TestAMergedTaskIsKeptForItsRetentionAndFreesItsUniqueLock(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(1), worker.Policy{Merge: word(1)})
		old := f.enqueue(1, "call", "a x 1", asynq.Retention(time.Hour), asynq.Unique(time.Hour))[0]
		f.add("a x 2")
		f.start()
		f.settle()
		if task := f.task(old); task.State != asynq.TaskStateCompleted || task.CompletedAt.IsZero() {
			t.Errorf("the merged task is %s since %s, want it completed", task.State, task.CompletedAt)
		}
		f.enqueue(1, "call", "a x 1", asynq.Unique(time.Hour))
		f.settle()
		f.wantStarts("", "a x 2", "a x 1")
	})
}

func TestNoUpdateIsLostInAFleetThatMerges(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const values, updates = 8, 60
		f := newPolicyFleet(t, perSecond(10), worker.Policy{Merge: word(1)})
		f.work = func(context.Context, string, int) error { time.Sleep(150 * time.Millisecond); return nil }
		for range 3 {
			f.start()
		}
		for update := range updates {
			for value := range values {
				f.add(fmt.Sprintf("a v%d %03d", value, update))
				time.Sleep(7 * time.Millisecond)
			}
		}
		f.settle()
		f.costNothing()
		for value := range values {
			ran := f.startsWith(fmt.Sprintf("a v%d ", value))
			if last := fmt.Sprintf("a v%d %03d", value, updates-1); !isAscending(ran) || ran[len(ran)-1] != last || len(ran) > updates/6 {
				t.Errorf("ran %q, want a few in order that end with %q", ran, last)
			}
		}
	})
}

func isAscending(payloads []string) bool {
	for i := 1; i < len(payloads); i++ {
		if payloads[i-1] >= payloads[i] {
			return false
		}
	}
	return true
}

func TestTwinsMergeAcrossAChangeOfLimits(t *testing.T) {
	byKey := worker.Rule{Limit: "api", Key: payloadKey}
	pool := func(members ...string) worker.Rule { return worker.Rule{Limit: "wide", AnyOf: members} }
	for name, c := range map[string]struct{ before, after []worker.Rule }{
		"a pool grows":            {[]worker.Rule{byKey, pool("east")}, []worker.Rule{byKey, pool("east", "west")}},
		"a shared limit is added": {[]worker.Rule{byKey}, []worker.Rule{byKey, {Limit: "wide"}}},
		"the type turns urgent":   {[]worker.Rule{byKey}, []worker.Rule{{Limit: "api", Key: payloadKey, Urgent: true}}},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPolicyFleet(t, every(1, 5*time.Second), worker.Policy{Merge: word(1)})
			f.limits["wide"], f.rules["call"] = perSecond(100), c.before
			old := f.start()
			f.add("a first", "a x 1")
			f.started(1)
			f.parked(1)
			old.Shutdown()
			f.rules["call"] = c.after
			f.add("a x 2")
			f.start()
			f.settle()
			f.wantStarts("a x", "a x 2")
		})
	}
}

func TestTasksWithAnEmptyValueFailAndAreNotMerged(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(10), worker.Policy{Merge: func(*asynq.Task) (string, error) { return "", nil }})
		ids := f.add("a 1", "a 2")
		f.start()
		f.settle()
		for _, id := range ids {
			if task := f.task(id); task.State != asynq.TaskStateArchived || !strings.Contains(task.LastErr, "merge: the value is empty") {
				t.Errorf("the task is %s with the error %q, want it archived for its empty value", task.State, task.LastErr)
			}
		}
	})
}
