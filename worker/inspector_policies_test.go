package worker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// watchPolicy puts "send" under a policy and so many calls an hour. It is for a test inside simulate.
func watchPolicy(t *testing.T, perHour int64, policy worker.Policy, handler asynq.HandlerFunc) *watched {
	w := watch(t, simulatedRedis(t), map[string]throttle.Limit{"api": watchedRate(perHour, time.Hour)}, worker.Rule{Limit: "api"})
	w.cfg.Policies = worker.Policies{"send": policy}
	var err error
	w.inspector, err = worker.NewInspector(w.rdb, w.cfg)
	w.check(err)
	w.work(handler)
	return w
}

// says checks the words of the status, or with an ID those of a task.
func (w *watched) says(id string, texts ...string) {
	w.t.Helper()
	var page strings.Builder
	if id == "" {
		w.check(statusview.Print(&page, w.status(worker.StatusQuery{})))
	} else {
		w.check(statusview.PrintTask(&page, w.task(id)))
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(page.String()), " "), text) {
			w.t.Errorf("%q is not in\n%s", text, &page)
		}
	}
}

func (w *watched) awaitPolicyWait(reason string, waiting int64) worker.PolicyWait {
	w.t.Helper()
	status := w.await(reason, func(s worker.Status) bool { return len(s.PolicyWaits) == 1 && s.PolicyWaits[0].Waiting == waiting })
	if wait := status.PolicyWaits[0]; wait.Reason != reason || wait.Type != "send" || len(status.Limits) != 1 || status.WaitingForSlots != 0 {
		w.t.Errorf("got %+v", status)
	}
	return status.PolicyWaits[0]
}

func hoursAround(from, to time.Duration) worker.Hours {
	now := time.Now().UTC()
	return worker.Hours{From: now.Add(from).Format("15:04"), To: now.Add(to).Format("15:04")}
}

func TestStatusSaysWhenHoursOpen(t *testing.T) {
	simulate(t, func(t *testing.T) {
		opens := time.Now().Add(3 * time.Hour).Truncate(time.Minute)
		w := watchPolicy(t, 10, worker.Policy{Hours: hoursAround(3*time.Hour, 4*time.Hour)}, nil)
		w.enqueue(watchedPayload{Tenant: "a"}, 30)
		if wait := w.awaitPolicyWait("hours", 30); !wait.Until.Equal(opens) {
			t.Errorf("they wait until %s, want %s", wait.Until, opens)
		}
		if task := w.task("a-30"); task.HeldFor != "hours" || !task.ExpectedStart.Equal(opens) || !task.AtLeast || task.Limit != "" {
			t.Errorf("got %+v", task)
		}
		w.says("", "30 tasks wait for opening hours.")
		w.says("a-30", "Held by its hours, which open in")
	})
}

func TestAForecastThatOutlastsTheHoursIsALowerBound(t *testing.T) {
	simulate(t, func(t *testing.T) {
		tomorrow := time.Now().Add(23 * time.Hour).Truncate(time.Minute)
		w := watchPolicy(t, 1, worker.Policy{Hours: hoursAround(-time.Hour, 90*time.Minute)}, nil)
		w.enqueue(watchedPayload{Tenant: "a"}, 4)
		if status := w.awaitBacklog(3); !status.Limits[0].AtLeast || !status.Holder.AtLeast {
			t.Errorf("got %+v and %+v", status.Limits[0], status.Holder)
		}
		if task := w.task("a-2"); task.AtLeast {
			t.Errorf("a task that starts today: %+v", task)
		}
		if task := w.task("a-4"); !task.AtLeast || !task.ExpectedStart.Equal(tomorrow) {
			t.Errorf("a task that cannot start today: %+v", task)
		}
	})
}

func TestStatusSaysWhenASnoozeEnds(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 10, worker.Policy{}, func(context.Context, *asynq.Task) error { return worker.Snooze(5 * time.Hour) })
		w.enqueue(watchedPayload{Tenant: "a"}, 3)
		w.wantAbout("the last waking", w.awaitPolicyWait("snooze", 3).Until, time.Now(), 5*time.Hour)
		w.wantAbout("the task's waking", w.task("a-1").HeldUntil, time.Now(), 5*time.Hour)
		w.says("", "3 tasks wait for the end of a snooze.")
		w.says("a-1", "Held by a snooze, which ends in")
	})
}

func TestStatusCountsOrderedTasksBehindTheOneInLine(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 1, worker.Policy{Ordered: watchedTenant}, nil)
		w.enqueue(watchedPayload{Tenant: "a"}, 5)
		w.awaitPolicyWait("ordered", 3)
		if status := w.awaitBacklog(1); !status.Limits[0].AtLeast {
			t.Errorf("the limit's time leaves out three tasks: %+v", status.Limits[0])
		}
		if task := w.task("a-5"); task.HeldFor != "ordered" || !task.ExpectedStart.IsZero() {
			t.Errorf("got %+v", task)
		}
		w.says("", "3 tasks wait behind an earlier task with the same value.")
		w.says("a-2", "Held by limit api")
	})
}

func TestExpiredTasksAreCountedListedRetriedAndDroppedApart(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 1, worker.Policy{Expire: 10 * time.Second}, func(context.Context, *asynq.Task) error { return asynq.SkipRetry })
		w.enqueue(watchedPayload{Tenant: "a"}, 501)
		w.awaitBacklog(500)
		w.says("", "some tasks may expire first")
		w.says("a-2", "before its expected start")
		expired := func(n int64) {
			t.Helper()
			w.await("the expired tasks", func(s worker.Status) bool { return s.Queues[0].Expired == n && s.Queues[0].Failed == 1 })
		}
		time.Sleep(10 * time.Second)
		expired(500)
		for state, want := range map[string]int{"": 1, "expired": 500} {
			listed := 0
			for _, err := range w.inspector.Tasks(t.Context(), worker.TaskFilter{State: state}) {
				w.check(err)
				listed++
			}
			if listed != want {
				t.Errorf("state %q lists %d tasks, want %d", state, listed, want)
			}
		}
		_, err := w.inspector.RetryTasks(t.Context(), worker.TaskFilter{IDs: []string{"a-2"}})
		w.check(err)
		time.Sleep(5 * time.Second)
		if task := w.task("a-2"); task.State != "waiting" {
			t.Errorf("a retried task has its whole time again, but got %+v", task)
		}
		expired(499)
		if n, err := w.inspector.DropTasks(t.Context(), worker.TaskFilter{State: "expired"}); n != 499 || err != nil {
			t.Errorf("dropped %d: %v", n, err)
		}
		expired(0)
	})
}

func TestFailuresDoNotHideBehindExpiredTasksThatAsynqHasDeleted(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 1, worker.Policy{Expire: 5 * time.Second}, func(context.Context, *asynq.Task) error { return asynq.SkipRetry })
		w.enqueue(watchedPayload{Tenant: "a"}, 4)
		w.await("three expired tasks", func(s worker.Status) bool { return s.Queues[0].Expired == 3 })
		w.says("a-2", "State expired", "gives it its whole time again")
		w.check(asynq.NewInspectorFromRedisClient(w.rdb).DeleteTask("default", "a-2"))
		if q := w.status(worker.StatusQuery{}).Queues[0]; q.Expired != 2 || q.Failed != 1 {
			t.Errorf("got %+v", q)
		}
	})
}

func TestStatusCountsMergedTasksAndNamesTheOneThatTookTheirPlace(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 1, worker.Policy{Merge: watchedTenant}, nil)
		w.enqueue(watchedPayload{Tenant: "a"}, 4, asynq.Retention(time.Hour))
		w.await("three merged tasks", func(s worker.Status) bool { return s.Queues[0].MergedToday == 3 })
		w.says("", "MERGED TODAY")
		w.says("a-3", "State merged", "Merged into a-4")
		var states []string
		for task, err := range w.inspector.Tasks(t.Context(), worker.TaskFilter{IDs: []string{"a-1"}}) {
			w.check(err)
			states = append(states, task.State)
		}
		if len(states) != 1 || states[0] != "merged" {
			t.Errorf("it is listed as %q", states)
		}
	})
}

// enqueueBatch names the batch after the type.
func (w *watched) enqueueBatch(taskType string, count int) {
	w.t.Helper()
	client, err := scheduler.NewClient(w.rdb, scheduler.Config{Limiter: w.cfg.Limiter, Tasks: w.cfg.Tasks, Policies: w.cfg.Policies})
	w.check(err)
	_, err = client.EnqueueBatch(w.t.Context(), scheduler.Batch{ID: taskType, Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < count && yield(asynq.NewTask(taskType, []byte(`{"tenant": "a"}`)), nil); i++ {
		}
	}})
	w.check(err)
}

func TestABatchIsForecastByThePolicyOfItsOwnTasks(t *testing.T) {
	simulate(t, func(t *testing.T) {
		opens := time.Now().Add(3 * time.Hour).Truncate(time.Minute)
		hourly := watchedRate(1, time.Hour)
		w := watch(t, simulatedRedis(t), map[string]throttle.Limit{"a": hourly, "b": hourly, "c": hourly})
		w.cfg.Tasks = worker.Rules{"late": {{Limit: "a"}}, "brief": {{Limit: "b"}}, "serial": {{Limit: "c"}}}
		w.cfg.Policies = worker.Policies{"late": {Hours: hoursAround(3*time.Hour, 9*time.Hour)}, "brief": {Expire: 24 * time.Hour}, "serial": {Ordered: watchedTenant}}
		var err error
		w.inspector, err = worker.NewInspector(w.rdb, w.cfg)
		w.check(err)
		for taskType, count := range map[string]int{"late": 2, "brief": 3, "serial": 20} {
			w.enqueueBatch(taskType, count)
		}
		time.Sleep(time.Second)
		w.work(nil)
		time.Sleep(10 * time.Second)
		batches := map[string]scheduler.BatchInfo{}
		for _, b := range w.status(worker.StatusQuery{}).Batches {
			batches[b.ID] = b
		}
		if b := batches["late"]; b.ExpectedFinish.Sub(opens).Abs() > time.Second || !b.AtLeast {
			t.Errorf("its hours open at %s, but got %+v", opens, b)
		}
		if b := batches["serial"]; !b.ExpectedFinish.IsZero() || !strings.Contains(b.ForecastNote, "ordered") {
			t.Errorf("got %+v", b)
		}
		if b := batches["brief"]; b.AtLeast || b.ForecastNote != "" {
			t.Errorf("got %+v", b)
		}
		w.wantAbout("the finish of two more tasks", batches["brief"].ExpectedFinish, time.Now(), 2*time.Hour)
	})
}

func TestARetriedTaskOfABatchExpiresOnTime(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchPolicy(t, 1, worker.Policy{Expire: 10 * time.Second}, nil)
		w.enqueueBatch("send", 51)
		for range 2 {
			time.Sleep(12 * time.Second)
			if n, err := w.inspector.RetryTasks(t.Context(), worker.TaskFilter{State: "expired"}); n != 50 || err != nil {
				t.Fatalf("%d had expired: %v", n, err)
			}
		}
	})
}
