package scheduler_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/scheduler"
)

// simulate gives a test a site in simulated time, half a minute before midnight. It can run replicas, but no workers.
func simulate(t *testing.T, test func(*site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 23, 59, 30, 0, time.UTC)))
		t.Cleanup(func() { time.Sleep(time.Minute) }) // calls that were given up on come to their end
		store := must(embedded.Start())
		t.Cleanup(store.Close)
		test(siteOn(t, "100/s", func() redis.UniversalClient {
			options := store.Options()
			options.PoolSize = 1000 // go-redis shares the timers of full pools, and a timer cannot leave its bubble
			rdb := redis.NewClient(options)
			t.Cleanup(func() { rdb.Close() })
			return rdb
		}))
	})
}

func tasksOf(payloads ...string) iter.Seq2[*asynq.Task, error] {
	return generate(len(payloads), func(i int) (*asynq.Task, error) { return asynq.NewTask("mail", []byte(payloads[i])), nil })
}

// expectWaiting compares the waiting tasks of each payload, and then ends those whose payload does not start with stuck.
func (s *site) expectWaiting(want map[string]int, stuck string) {
	s.t.Helper()
	got, inspector := map[string]int{}, s.inspector()
	for _, task := range must(inspector.ListScheduledTasks("default")) {
		if got[string(task.Payload)]++; !strings.HasPrefix(string(task.Payload), stuck) {
			s.check(inspector.DeleteTask("default", task.ID))
		}
	}
	if !maps.Equal(got, want) {
		s.t.Errorf("%v wait, want %v", got, want)
	}
}

func TestATickSkipsOnlyWhatEarlierTicksHaveNotFinished(t *testing.T) {
	simulate(t, func(s *site) {
		s.schedule(scheduler.Schedule{Cron: "@every 10s", Batch: func(_ context.Context, tick time.Time) iter.Seq2[*asynq.Task, error] {
			if tick.Second() == 40 {
				return tasksOf("a/sync", "paused/sync", "b/sync")
			}
			return tasksOf("paused/sync", "b/sync", "paused/sync", "a/sync")
		}})
		var logged strings.Builder
		rdb := s.connect()
		cfg := s.config(rdb)
		cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil))
		replica := must(scheduler.New(rdb, cfg))
		time.Sleep(5 * time.Second)
		replica.Start()
		defer replica.Stop()

		// The second of two equal tasks is work of its own. The last tick finds one from each of the two before it.
		for _, want := range []struct{ paused, skipped int }{{1, 0}, {2, 1}, {2, 2}} {
			time.Sleep(10 * time.Second)
			client := s.client()
			info := must(client.Schedules(s.t.Context()))[0]
			run := must(client.Batch(s.t.Context(), info.Run))
			if info.Outcome != "enqueued" || info.Skipped != int64(want.skipped) || run.Skipped != info.Skipped || run.Cancelled != 0 {
				s.t.Errorf("got %+v and %+v, want %d skipped", info, run, want.skipped)
			}
			s.expectWaiting(map[string]int{"a/sync": 1, "b/sync": 1, "paused/sync": want.paused}, "paused")
		}
		replica.Stop()
		if !strings.Contains(logged.String(), "skipped=2 of=4") {
			s.t.Errorf("the log is %q", &logged)
		}
	})
}

func TestAnInterruptedRunSkipsTheSameTasksWhenItGoesOn(t *testing.T) {
	simulate(t, func(s *site) {
		var reads int
		s.schedule(scheduler.Schedule{Cron: "@daily", Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] {
			reads++
			return generate(min(reads, 2)*2-1, func(index int) (*asynq.Task, error) {
				if reads == 2 && index == 1 {
					return nil, errors.New("no database")
				}
				return mail("a", 0), nil
			})
		}})
		must(s.client().RunSchedule(s.t.Context(), "job"))
		s.replica()
		time.Sleep(35 * time.Second)
		s.expectWaiting(map[string]int{"a/0": 3}, "a")
		if info := must(s.client().Schedules(s.t.Context()))[0]; info.Skipped != 1 {
			s.t.Errorf("got %+v, want 1 skipped", info)
		}
	})
}

func TestARunSkipsNothingForOtherSchedulesOrWithOverlapAllowed(t *testing.T) {
	simulate(t, func(s *site) {
		batch := func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] { return mails("a", 1) }
		s.schedules = map[string]scheduler.Schedule{
			"job":     {Cron: "@daily", Batch: batch},
			"job@eu":  {Cron: "@daily", Batch: batch},
			"overlap": {Cron: "@daily", Batch: batch, Overlap: scheduler.AllowOverlap},
		}
		client := s.client()
		for _, name := range []string{"job@eu", "overlap", "overlap", "job", "job"} {
			time.Sleep(time.Second)
			must(client.RunSchedule(s.t.Context(), name))
		}
		s.expectWaiting(map[string]int{"a/0": 4}, "a")
		if info := must(client.Schedules(s.t.Context()))[0]; info.RunState != "skipped" {
			s.t.Errorf("a run with nothing to add reads %+v", info)
		}
	})
}

func TestByDefaultATickThatFellInARestartRuns(t *testing.T) {
	simulate(t, func(s *site) {
		s.schedule(scheduler.Schedule{Cron: "@daily", Task: ping})
		stop := s.replica()
		time.Sleep(5 * time.Second)
		stop()
		time.Sleep(49 * time.Hour)
		s.schedules["new"] = s.schedules["job"]
		s.replica()
		s.replica()
		time.Sleep(5 * time.Second)
		if runs := must(s.inspector().ListPendingTasks("default")); len(runs) != 1 || runs[0].ID != "job@2027-01-07T00:00:00Z" {
			s.t.Errorf("got %d runs, want only the latest of the old schedule: %+v", len(runs), runs)
		}
	})
}
