package worker_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func watchedPlan(task *asynq.Task) (string, error) {
	var payload watchedPayload
	err := json.Unmarshal(task.Payload(), &payload)
	return payload.Plan, err
}

// enqueueAs enqueues through a scheduler.Client, which parks a task at once if others wait at its limits.
func (w *watched) enqueueAs(taskType, id string, payload watchedPayload) {
	w.t.Helper()
	encoded, err := json.Marshal(payload)
	w.check(err)
	client, err := scheduler.NewClient(w.rdb, scheduler.Config{Limiter: w.cfg.Limiter, Tasks: w.cfg.Tasks})
	w.check(err)
	_, err = client.Enqueue(w.t.Context(), asynq.NewTask(taskType, encoded), asynq.TaskID(id))
	w.check(err)
}

func TestStatusTakesTheTierOfAKeyWithNoBucketFromItsWaitingTasks(t *testing.T) {
	t.Parallel()
	mail := watchedRate(1, time.Hour)
	mail.Tiers = map[string]throttle.Override{"pro": {Rates: watchedRate(10, time.Hour).Rates, Weight: 4}}
	w := watch(t, redistest.Client(t), map[string]throttle.Limit{"mail": mail}, worker.Rule{Limit: "mail", Key: watchedTenant, Tier: watchedPlan})
	w.check(w.cfg.Limiter.Pause(t.Context(), "mail", "", time.Hour))
	w.enqueue(watchedPayload{Tenant: "acme", Plan: "pro"}, 25)
	w.work(nil)
	status := w.awaitBacklog(25)

	limit := status.Limits[0]
	if want := []worker.TierStatus{{Name: "pro", Rates: []string{"10/1h"}, Weight: 4}}; limit.Mode != throttle.Enforce || !reflect.DeepEqual(limit.Tiers, want) {
		t.Errorf("got %+v", limit)
	}
	if key := limit.Keys[0]; key.Tier != "pro" || key.Weight != 4 || key.Rates[0].Rate != "10/1h" || key.Rates[0].Remaining != 10 {
		t.Errorf("got %+v", key)
	}
	w.wantAbout("the drain", limit.ExpectedDrain, status.Now, 3*time.Hour)
	if task := w.task("acme-1"); task.Tier != "pro" {
		t.Errorf("got %+v", task)
	}
}

func TestUrgentTaskIsCountedAndExpectedAheadOfTheBacklog(t *testing.T) {
	t.Parallel()
	limits := map[string]throttle.Limit{"api": watchedRate(1, time.Hour), "mail": watchedRate(1000, time.Hour)}
	w := watch(t, redistest.Client(t), limits, worker.Rule{Limit: "mail", Key: watchedTenant}, worker.Rule{Limit: "api"})
	w.cfg.Tasks["alert"] = []worker.Rule{{Limit: "mail", Key: watchedTenant}, {Limit: "api", Urgent: true}}
	w.work(nil)
	w.enqueue(watchedPayload{Tenant: "acme"}, 11)
	w.awaitBacklog(10) // so that acme has had the only token
	w.enqueue(watchedPayload{Tenant: "globex"}, 10)
	w.awaitBacklog(20)
	for i := range 3 {
		w.enqueueAs("alert", fmt.Sprint("alert-", i+1), watchedPayload{Tenant: "initech"})
	}
	status := w.awaitBacklog(23)

	api, mail := status.Limits[0], status.Limits[1]
	if api.Urgent != 3 || api.Keys[0].Urgent != 3 || mail.Urgent != 3 {
		t.Errorf("got %+v", status.Limits)
	}
	for _, key := range mail.Keys {
		if want := map[string]int64{"initech": 3}[key.Key]; key.Urgent != want || key.WaitingSince.IsZero() {
			t.Errorf("got %+v, want %d urgent and a wait", key, want)
		}
	}
	urgent := w.task("alert-3")
	if !urgent.Urgent || urgent.Place != 3 || urgent.Limit != "api" {
		t.Errorf("got %+v", urgent)
	}
	w.wantAbout("the urgent task's start", urgent.ExpectedStart, urgent.Now, 3*time.Hour)
	w.wantAbout("the drain", api.ExpectedDrain, status.Now, 23*time.Hour)
	ordinary := w.task("globex-1")
	if ordinary.Urgent || !ordinary.ExpectedStart.After(urgent.ExpectedStart) {
		t.Errorf("got %+v, want it after %v", ordinary, urgent.ExpectedStart)
	}
}

func TestTasksHeldByAFailingRuleAreCountedApartFromLimits(t *testing.T) {
	t.Parallel()
	away := func(*asynq.Task) (string, error) {
		return "", fmt.Errorf("the database is away: %w", worker.ErrTemporary)
	}
	w := watch(t, redistest.Client(t), map[string]throttle.Limit{"mail": watchedRate(1, time.Hour)}, worker.Rule{Limit: "mail", Tier: away})
	w.enqueue(watchedPayload{Tenant: "acme"}, 3)
	w.work(nil)
	want := []worker.RuleFailure{{Type: "send", Waiting: 3}}
	status := w.await("three tasks held", func(s worker.Status) bool { return reflect.DeepEqual(s.RuleFailures, want) })
	if len(status.Limits) != 1 || status.Limits[0].Waiting != 0 {
		t.Errorf("got %+v", status.Limits)
	}
	if task := w.task("acme-2"); task.State != "waiting" || !task.RuleFailed || task.Limit != "" || task.WaitingSince.IsZero() {
		t.Errorf("got %+v", task)
	}
}
