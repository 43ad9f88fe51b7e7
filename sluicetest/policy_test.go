package sluicetest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// withPolicy serves the type "send" under a policy, and a limit of so many an hour. A nil handler succeeds.
func withPolicy(t *testing.T, perHour int64, policy worker.Policy, handler asynq.HandlerFunc) *Env {
	t.Parallel()
	if handler == nil {
		handler = func(context.Context, *asynq.Task) error { return nil }
	}
	env := New(t, throttle.Config{Limits: map[string]throttle.Limit{"api": hourly(perHour)}})
	env.Serve(asynq.Config{LogLevel: asynq.FatalLevel, RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 10 * time.Minute }},
		worker.Config{Tasks: worker.Rules{"send": {{Limit: "api"}}}, Policies: worker.Policies{"send": policy}}, handler)
	return env
}

func send(payload string) *asynq.Task { return asynq.NewTask("send", []byte(payload)) }

func wholePayload(task *asynq.Task) (string, error) { return string(task.Payload()), nil }

func TestAdvancePastAnExpiryExpiresTheTask(t *testing.T) {
	env := withPolicy(t, 1, worker.Policy{Expire: 10 * time.Minute}, nil)
	env.Enqueue(send("")).AssertDone()
	early := env.Enqueue(send(""))
	env.Advance(9 * time.Minute)
	late := env.Enqueue(send(""))
	early.AssertWaiting("api")
	env.Advance(2 * time.Minute)
	early.AssertExpired()
	late.AssertWaiting("api")
	env.Advance(2 * time.Hour)
	late.AssertExpired()
	if early.Runs()+late.Runs() != 0 {
		t.Error("an expired task ran")
	}
	env.Enqueue(send("")).AssertDone()
}

func TestATaskThatNoWorkerHasSeenAgesToo(t *testing.T) {
	env := withPolicy(t, 10, worker.Policy{Expire: 10 * time.Minute}, nil)
	inspector := asynq.NewInspectorFromRedisClient(env.Redis)
	env.check(inspector.PauseQueue("default"))
	stale := env.Enqueue(send(""))
	delayed := env.Enqueue(send(""), asynq.ProcessIn(time.Hour))
	env.Advance(30 * time.Minute)
	fresh := env.Enqueue(send(""))
	env.check(inspector.UnpauseQueue("default"))
	stale.AssertExpired()
	fresh.AssertDone()
	env.Advance(time.Hour)
	delayed.AssertDone()
}

func TestARetryExpiresOnTheClock(t *testing.T) {
	env := withPolicy(t, 10, worker.Policy{Expire: 5 * time.Minute}, func(context.Context, *asynq.Task) error { return errors.New("broken") })
	task := env.Enqueue(send(""))
	_ = task.AssertFailed()
	env.Advance(6 * time.Minute)
	task.AssertExpired()
	if task.Runs() != 1 {
		t.Errorf("it ran %d times", task.Runs())
	}
}

func TestHoursOpenAndCloseOnTheClock(t *testing.T) {
	env := withPolicy(t, 10, worker.Policy{Hours: worker.Hours{From: "08:00", To: "17:00", Days: "mon,wed", TimezoneOf: wholePayload}}, nil)
	london, newYork := env.Enqueue(send("Europe/London")), env.Enqueue(send("America/New_York"))
	env.Advance(7*time.Hour + 59*time.Minute)
	london.AssertHeld("hours")
	env.Advance(time.Minute)
	london.AssertDone()
	if got := fatalOf(env, newYork.AssertDone); !strings.Contains(got, `is held for "hours" until 2024-01-01T13:00:00Z`) {
		t.Errorf("got %q", got)
	}
	env.Advance(10 * time.Hour)
	newYork.AssertDone()
	evening := env.Enqueue(send("Europe/London"))
	env.Advance(37 * time.Hour)
	evening.AssertHeld("hours")
	env.Advance(time.Hour)
	evening.AssertDone()
}

func TestASnoozeEndsOnTheClock(t *testing.T) {
	var runs atomic.Int64
	env := withPolicy(t, 10, worker.Policy{}, func(context.Context, *asynq.Task) error {
		if runs.Add(1) <= 2 {
			return worker.Snooze(48 * time.Hour)
		}
		return nil
	})
	task := env.Enqueue(send(""), asynq.MaxRetry(0))
	env.Advance(95 * time.Hour)
	task.AssertHeld("snooze")
	env.Advance(2 * time.Hour)
	task.AssertDone()
	if task.Runs() != 3 {
		t.Errorf("it ran %d times", task.Runs())
	}
}

func TestAnOrderedTaskIsHeldUntilTheRetryBeforeIt(t *testing.T) {
	var runs atomic.Int64
	env := withPolicy(t, 10, worker.Policy{Ordered: wholePayload}, func(context.Context, *asynq.Task) error {
		if runs.Add(1) == 1 {
			return errors.New("broken")
		}
		return nil
	})
	first := env.Enqueue(send("a"))
	_ = first.AssertFailed()
	second := env.Enqueue(send("a"))
	env.Enqueue(send("b")).AssertDone()
	env.Advance(9 * time.Minute)
	second.AssertHeld("ordered")
	env.Advance(2 * time.Minute)
	first.AssertDone()
	second.AssertDone()
}

func TestOnlyTheNewestOfMergedTasksRunsWhenTheLimitHasRoom(t *testing.T) {
	env := withPolicy(t, 1, worker.Policy{Merge: wholePayload}, nil)
	other := env.Enqueue(send("other"))
	other.AssertDone()
	older, newer := env.Enqueue(send("a")), env.Enqueue(send("a"))
	env.Advance(61 * time.Minute)
	older.AssertMerged()
	newer.AssertDone()
	if fatalOf(env, other.AssertMerged) == "" || fatalOf(env, older.AssertExpired) == "" {
		t.Error("an assertion holds that should not")
	}
}
