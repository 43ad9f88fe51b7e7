package scheduler_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/scheduler"
)

var ping = asynq.NewTask("ping", nil)

func (s *site) schedule(schedule scheduler.Schedule) {
	s.schedules = map[string]scheduler.Schedule{"job": schedule}
}

func (s *site) awaitSchedule(what string, happened func(scheduler.ScheduleInfo) bool) (info scheduler.ScheduleInfo) {
	s.t.Helper()
	client := s.client()
	s.await(what, func() bool {
		info = must(client.Schedules(s.t.Context()))[0]
		return happened(info)
	})
	return info
}

func hasRun(info scheduler.ScheduleInfo) bool     { return info.Run != "" }
func hasSkipped(info scheduler.ScheduleInfo) bool { return info.Outcome == "skipped" }

func tickOf(run string) time.Time {
	return must(time.Parse(time.RFC3339Nano, strings.TrimPrefix(run, "job@")))
}

func expectEveryTickOnce(t *testing.T, runs []string, every time.Duration) {
	t.Helper()
	slices.SortFunc(runs, func(a, b string) int { return tickOf(a).Compare(tickOf(b)) })
	for i := 1; i < len(runs); i++ {
		if tickOf(runs[i]).Sub(tickOf(runs[i-1])) != every {
			t.Fatalf("the runs are not %v apart: %v", every, runs)
		}
	}
}

func TestEachTickRunsOnceThoughAReplicaDies(t *testing.T) {
	s := newSite(t, "1/h")
	s.schedule(scheduler.Schedule{Cron: "@every 1s", Task: ping, Overlap: scheduler.AllowOverlap})
	s.work(nil)
	links := []*link{{}, {twice: true}, {}}
	for _, l := range links {
		s.replica(l)
		time.Sleep(350 * time.Millisecond)
	}
	s.awaitStarts(4)
	links[0].cut.Store(true)
	expectEveryTickOnce(t, s.awaitStarts(9), time.Second)
}

func TestAnArchivedRunHoldsBackNoTick(t *testing.T) {
	s := newSite(t, "1/h")
	s.schedule(scheduler.Schedule{Cron: "@every 500ms", Task: ping, Options: []asynq.Option{asynq.MaxRetry(0)}})
	var failed atomic.Bool
	s.work(func(string) error {
		if !failed.Swap(true) {
			return errors.New("broken")
		}
		return nil
	})
	s.replica()
	starts := s.awaitStarts(5)
	if archived := must(s.inspector().ListArchivedTasks("default")); len(archived) != 1 || archived[0].ID != starts[0] {
		t.Errorf("archived %v, want the first of %v", archived, starts)
	}
}

func TestSubsecondTicksAreNotRounded(t *testing.T) {
	t.Parallel()
	for _, every := range []time.Duration{500 * time.Millisecond, 1500 * time.Millisecond} {
		t.Run(every.String(), func(t *testing.T) {
			s := newSite(t, "1/h")
			s.schedule(scheduler.Schedule{Cron: "@every " + every.String(), Task: ping, Overlap: scheduler.AllowOverlap})
			s.work(func(id string) error {
				if early := time.Until(tickOf(id)); early > 250*time.Millisecond {
					t.Errorf("%s started %v early", id, early)
				}
				return nil
			})
			s.replica()
			expectEveryTickOnce(t, s.awaitStarts(4), every)
		})
	}
}

func TestBadSchedulesAreRefusedByName(t *testing.T) {
	s := newSite(t, "1/h")
	rdb := s.connect()
	for want, schedule := range map[string]scheduler.Schedule{
		"TZ=0":        {Cron: "TZ=0", Task: ping},
		"never run":   {Cron: "0 0 30 2 *", Task: ping},
		"Mars":        {Cron: "@daily", Timezone: "Mars", Task: ping},
		"exactly one": {Cron: "@daily"},
		"TaskAt":      {Cron: "@daily", Task: ping, TaskAt: func(time.Time) *asynq.Task { return ping }},
		"Missed":      {Cron: "@daily", Task: ping, Missed: 7},
		"TaskID":      {Cron: "@daily", Task: ping, Options: []asynq.Option{asynq.TaskID("x")}},
		"no tenant":   {Cron: "@daily", Task: asynq.NewTask("mail", nil)},
	} {
		s.schedule(schedule)
		if _, err := scheduler.New(rdb, s.config(rdb)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"job"`) {
			t.Errorf("got %v, want an error that names the schedule and says %q", err, want)
		}
	}
}

func TestATickIsSkippedWhileThePreviousTaskWaits(t *testing.T) {
	s := newSite(t, "100/s")
	s.schedule(scheduler.Schedule{Cron: "@every 200ms", Task: ping})
	s.replica()
	s.replica()
	first := s.awaitSchedule("a run", hasRun)
	later := s.awaitSchedule("four more ticks", func(info scheduler.ScheduleInfo) bool { return info.Last.Sub(first.Last) > 700*time.Millisecond })
	if !hasSkipped(later) || later.Run != first.Run {
		t.Errorf("first %+v, then %+v", first, later)
	}
	s.work(nil)
	s.awaitStarts(3)
}

func TestMissedTicks(t *testing.T) {
	t.Parallel()
	for name, missed := range map[string]scheduler.Missed{"skip": scheduler.SkipMissed, "latest": scheduler.RunLatest} {
		t.Run(name, func(t *testing.T) {
			const every = time.Second
			s := newSite(t, "1/h")
			s.schedule(scheduler.Schedule{Cron: "@every 1s", Task: ping, Missed: missed, Overlap: scheduler.AllowOverlap})
			stop := s.replica()
			s.awaitSchedule("a run", hasRun)
			stop()
			last := s.awaitSchedule("the last run", hasRun).Last
			time.Sleep(time.Until(last.Add(3*every + every/4)))

			down := time.Now()
			s.replica()
			s.replica()
			s.awaitSchedule("a new run", func(info scheduler.ScheduleInfo) bool { return info.Last.After(down) })
			var caughtUp []time.Time
			for _, task := range must(s.inspector().ListPendingTasks("default")) {
				if tick := tickOf(task.ID); tick.After(last) && tick.Before(down) {
					caughtUp = append(caughtUp, tick)
				}
			}
			var want []time.Time
			if missed == scheduler.RunLatest {
				want = append(want, down.Truncate(every))
			}
			if !slices.EqualFunc(caughtUp, want, time.Time.Equal) {
				t.Errorf("down from %v to %v: ran %v, want %v", last, down, caughtUp, want)
			}
		})
	}
}

func TestANewOrChangedScheduleHasMissedNothing(t *testing.T) {
	s := newSite(t, "1/h")
	s.schedule(scheduler.Schedule{Cron: "0 0 29 2 *", Task: ping, Missed: scheduler.RunLatest})
	opened := cutAfterSending("0 0 29 2 *")
	s.replica(opened)
	s.await("the first version", opened.cut.Load)
	time.Sleep(time.Second)

	changed := time.Now()
	s.schedule(scheduler.Schedule{Cron: "@every 500ms", Task: ping, Missed: scheduler.RunLatest})
	s.replica()
	if tick := tickOf(s.awaitSchedule("a run", hasRun).Run); tick.Before(changed.Add(-50 * time.Millisecond)) {
		t.Errorf("ran the tick of %v, from before the change at %v", tick, changed)
	}
}

func TestAScheduleMakesNoCallsBetweenTicks(t *testing.T) {
	s := newSite(t, "1/h")
	s.schedule(scheduler.Schedule{Cron: "0 0 29 2 *", Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] { return mails("a", 1) }})
	var calls atomic.Int64
	s.replica(watching(func(cmd redis.Cmder) {
		if slices.Contains(cmd.Args(), "job") {
			calls.Add(1)
		}
	}))
	s.await("the two calls at start-up", func() bool { return calls.Load() >= 2 })
	time.Sleep(1500 * time.Millisecond)
	if calls.Load() != 2 {
		t.Errorf("%d calls, want only those at start-up", calls.Load())
	}
}

func TestATickIsEnqueuedLateAfterAnOutage(t *testing.T) {
	s := newSite(t, "1/h")
	s.schedule(scheduler.Schedule{Cron: "@every 300ms", Task: ping, Overlap: scheduler.AllowOverlap})
	s.work(nil)
	l := &link{}
	s.replica(l)
	s.awaitStarts(1)
	l.cut.Store(true)
	time.Sleep(time.Second)
	l.cut.Store(false)
	expectEveryTickOnce(t, s.awaitStarts(8), 300*time.Millisecond)
}

func TestAnotherReplicaFinishesTheBatchOfOneThatDied(t *testing.T) {
	t.Parallel()
	for name, diesAfter := range map[string]string{"after the claim": "job@", "while enqueueing": "a/150"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "10000/s")
			s.schedule(scheduler.Schedule{Cron: "@every 1s", Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] {
				return mails("a", 350)
			}})
			dying := cutAfterSending(diesAfter)
			s.replica(dying)
			s.await("the death", dying.cut.Load)
			run := s.awaitSchedule("the claim", hasRun).Run
			s.work(nil)
			s.replica()
			s.awaitEnd(run)
			s.expectEachStartedOnce(run, 350)
		})
	}
}

func TestABatchWhoseInputKeepsFailingIsGivenUp(t *testing.T) {
	s := newSite(t, "1000/s")
	var firstTick atomic.Int64
	s.schedule(scheduler.Schedule{Cron: "@every 500ms", Batch: func(_ context.Context, tick time.Time) iter.Seq2[*asynq.Task, error] {
		firstTick.CompareAndSwap(0, tick.UnixMilli())
		return generate(5, func(index int) (*asynq.Task, error) {
			if index == 2 && tick.UnixMilli() == firstTick.Load() {
				time.Sleep(200 * time.Millisecond)
				panic("a bug in the query")
			}
			return mail("a", index), nil
		})
	}})
	s.work(nil)
	s.replica()
	first := s.awaitSchedule("a run", hasRun).Run
	s.awaitEnd(first)
	s.expectEachStartedOnce(first, 2)
	next := s.awaitSchedule("the next run", func(info scheduler.ScheduleInfo) bool { return info.Run != first }).Run
	if info := s.awaitEnd(next); info.Done != 5 {
		t.Errorf("got %+v", info)
	}
}
