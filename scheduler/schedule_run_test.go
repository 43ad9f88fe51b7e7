package scheduler_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/worker"
)

// farOff is an expression with no tick while a test runs.
var farOff = time.Now().UTC().Add(12 * time.Hour).Format("4 15 * * *")

func (s *site) awaitRunState(client *scheduler.Client, state, cause string) {
	s.t.Helper()
	s.await("a run that is "+state+" "+cause, func() bool {
		info := must(client.Schedules(s.t.Context()))[0]
		return info.RunState == state && strings.Contains(info.RunError, cause) && (cause != "" || info.RunError == "")
	})
}

func TestAScheduleShowsHowItsRunStandsAfterTheTaskIsGone(t *testing.T) {
	s := newSite(t, "100/s")
	s.schedules = map[string]scheduler.Schedule{"job": {Cron: farOff, Task: mail("a", 0), Options: []asynq.Option{asynq.MaxRetry(0)}}}
	client, rdb := s.client(), s.connect()
	tasks := must(worker.NewInspector(rdb, worker.Config{Limiter: s.limiter(rdb), Tasks: s.rules}))

	run := must(client.RunSchedule(t.Context(), "job"))
	s.awaitRunState(client, "waiting", "")
	if _, err := client.RunSchedule(t.Context(), "job"); err == nil || !strings.Contains(err.Error(), run) {
		t.Errorf("a second run beside %s: %v", run, err)
	}
	must(tasks.DropTasks(t.Context(), worker.TaskFilter{IDs: []string{run}}))
	s.awaitRunState(client, "cancelled", "")

	var mended atomic.Bool
	s.work(func(string) error {
		if mended.Load() {
			return nil
		}
		return errors.New("broken")
	})
	run = must(client.RunSchedule(t.Context(), "job"))
	s.awaitRunState(client, "failed", "broken")
	s.check(s.inspector().DeleteTask("default", run)) // as a full archive does
	if info := must(client.Schedules(t.Context()))[0]; info.RunState != "failed" || info.RunError != "broken" || info.Run != run {
		t.Errorf("without its task, the run reads %+v", info)
	}

	must(client.RunSchedule(t.Context(), "job"))
	s.awaitRunState(client, "failed", "broken")
	mended.Store(true)
	must(tasks.RetryTasks(t.Context(), worker.TaskFilter{All: true}))
	s.awaitRunState(client, "done", "")
}

func TestABatchRunByHandReportsItsInputAndItsTasks(t *testing.T) {
	s := newSite(t, "100/s")
	input := generate(1, func(int) (*asynq.Task, error) { return nil, errors.New("no database") })
	s.schedules = map[string]scheduler.Schedule{"job": {
		Cron: farOff, Options: []asynq.Option{asynq.MaxRetry(0)},
		Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] { return input },
	}}
	client := s.client()
	if _, err := client.RunSchedule(t.Context(), "job"); err == nil || !strings.Contains(err.Error(), "no database") {
		t.Errorf("error = %v", err)
	}
	s.awaitRunState(client, "failed", "no database")

	input = mails("a", 0)
	must(client.RunSchedule(t.Context(), "job"))
	s.awaitRunState(client, "done", "")

	input = mails("a", 3)
	run := must(client.RunSchedule(t.Context(), "job"))
	s.awaitRunState(client, "waiting", "")
	s.work(func(id string) error {
		if id == scheduler.BatchTaskID(run, 1) {
			return errors.New("broken")
		}
		return nil
	})
	s.awaitRunState(client, "failed", "1 of 3 tasks failed; the first: broken")
	s.expectEachStartedOnce(run, 3)
}

func TestARunByHandLeavesTheTicksAsTheyAre(t *testing.T) {
	s := newSite(t, "100/s")
	s.schedules = map[string]scheduler.Schedule{"job": {Cron: "@every 1s", Task: mail("a", 0), Overlap: scheduler.AllowOverlap}}
	s.replica()
	s.work(nil)
	s.awaitStarts(1)
	run := must(s.client(&link{twice: true}).RunSchedule(t.Context(), "job"))
	var byHand int
	ticks := map[string]bool{}
	for _, id := range s.awaitStarts(len(s.started()) + 3) {
		if id == run {
			byHand++
		} else if ticks[id] {
			t.Errorf("%s ran twice", id)
		}
		ticks[id] = true
	}
	if byHand != 1 {
		t.Errorf("%s ran %d times among %q", run, byHand, s.started())
	}
}

func TestEachRunGetsTheTaskOfItsOwnTime(t *testing.T) {
	s := newSite(t, "100/s")
	s.schedule(scheduler.Schedule{Cron: farOff, Timezone: "Asia/Tokyo", TaskAt: func(tick time.Time) *asynq.Task {
		return asynq.NewTask("ping", []byte(tick.Format(time.RFC3339Nano)), asynq.Queue("reports"))
	}})
	run := must(s.client().RunSchedule(t.Context(), "job"))
	want := tickOf(run).In(time.FixedZone("", 9*60*60)).Format(time.RFC3339Nano)
	if got := string(must(s.inspector().GetTaskInfo("reports", run)).Payload); got != want {
		t.Errorf("the payload of %s is %s, want %s", run, got, want)
	}
}
