package scheduler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/worker"
)

// report is kept after it has run, so that a test can count how many there were.
var report = asynq.NewTask("report", nil, asynq.Retention(time.Hour))

// reports gives the payloads of all the reports that have been enqueued. One that is on its way between two lists counts once.
func (s *site) reports() (summaries []scheduler.Summary) {
	rdb, inspector := s.connect(), s.inspector()
	const prefix = "asynq:{default}:t:"
	for _, key := range must(rdb.Keys(s.t.Context(), prefix+"*").Result()) {
		if task, err := inspector.GetTaskInfo("default", strings.TrimPrefix(key, prefix)); err == nil && task.Type == "report" {
			var summary scheduler.Summary
			s.check(json.Unmarshal(task.Payload, &summary))
			if written := must(json.Marshal(summary)); !slices.Equal(keysOf(written), keysOf(task.Payload)) {
				s.t.Errorf("the payload %s lacks the fields of %s", task.Payload, written)
			}
			summaries = append(summaries, summary)
		}
	}
	slices.SortFunc(summaries, func(a, b scheduler.Summary) int { return strings.Compare(a.ID, b.ID) })
	return summaries
}

func keysOf(object []byte) (keys []string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields)
	for key := range fields {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

func (s *site) expectReports(want ...scheduler.Summary) {
	s.t.Helper()
	if got := s.reports(); !slices.Equal(got, want) {
		s.t.Errorf("reports:\n got %+v\nwant %+v", got, want)
	}
}

func (s *site) tasks() *worker.Inspector {
	rdb := s.connectWith([]redis.Hook{&link{twice: true}})
	return must(worker.NewInspector(rdb, worker.Config{Limiter: s.limiter(rdb), Tasks: s.rules}))
}

// onBothStores runs a test on Redis and on the embedded store.
func onBothStores(t *testing.T, test func(*testing.T, *site)) {
	t.Run("redis", func(t *testing.T) { test(t, newSite(t, "1000/s")) })
	t.Run("embedded", func(t *testing.T) { onSimulatedSite(t, "1000/s", test) })
}

func TestABatchNotifiesOnceThoughEveryScriptIsSentTwiceAndItsFailuresAreRetried(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *site) {
		const id = `a "quoted"/ü\ batch`
		reason := "broken \"\n\x01 ü" + strings.Repeat("x", 300)
		var mended atomic.Bool
		for range 2 {
			s.work(func(task string) error {
				if task == scheduler.BatchTaskID(id, 3) && !mended.Load() {
					return errors.New(reason)
				}
				return nil
			}, &link{twice: true})
		}
		client := s.client(&link{twice: true})
		batch := scheduler.Batch{ID: id, Tasks: mails("a", 60), Options: []asynq.Option{asynq.MaxRetry(0)}, Notify: report}
		must(client.EnqueueBatch(t.Context(), batch))
		s.awaitEnd(id)
		want := scheduler.Summary{ID: id, State: "failed", Error: reason, Total: 60, Done: 59, Failed: 1}
		s.expectReports(want)
		s.awaitStarts(61)

		mended.Store(true)
		must(client.RetryBatch(t.Context(), id))
		if info := s.awaitEnd(id); info.Done != 60 {
			t.Errorf("after the retry: %+v", info)
		}
		must(client.EnqueueBatch(t.Context(), batch))
		s.expectReports(want)
	})
}

func TestABatchNotifiesHoweverItEnds(t *testing.T) {
	enqueue := func(s *site, tasks iter.Seq2[*asynq.Task, error]) error {
		_, err := s.client(&link{twice: true}).EnqueueBatch(s.t.Context(), scheduler.Batch{ID: "b", Tasks: tasks, Notify: report})
		return err
	}
	brokenAt := func(at int) iter.Seq2[*asynq.Task, error] {
		return generate(at+1, func(index int) (*asynq.Task, error) {
			if index == at {
				return nil, errors.New("no database")
			}
			return mail("a", index), nil
		})
	}
	interruptAndFinish := func(s *site) {
		if enqueue(s, brokenAt(2)) == nil {
			s.t.Fatal("no error")
		}
		s.work(nil)
		client := s.client()
		s.await("both tasks", func() bool { return must(client.Batch(s.t.Context(), "b")).Done == 2 })
		s.expectReports()
	}
	for name, c := range map[string]struct {
		end  func(*site)
		want scheduler.Summary
	}{
		"empty": {func(s *site) { s.check(enqueue(s, mails("a", 0))) }, scheduler.Summary{State: "done"}},
		"sealed after its last task": {func(s *site) {
			interruptAndFinish(s)
			s.check(enqueue(s, mails("a", 2)))
		}, scheduler.Summary{State: "done", Total: 2, Done: 2}},
		"cancelled with part of its input": {func(s *site) {
			interruptAndFinish(s)
			s.check(s.client(&link{twice: true}).CancelBatch(s.t.Context(), "b"))
		}, scheduler.Summary{State: "cancelled", Total: 2, Done: 2}},
		"cancelled": {func(s *site) {
			s.check(enqueue(s, mails("a", 3)))
			s.check(s.client(&link{twice: true}).CancelBatch(s.t.Context(), "b"))
		}, scheduler.Summary{State: "cancelled", Total: 3, Cancelled: 3}},
		"dropped": {func(s *site) {
			s.check(enqueue(s, mails("a", 3)))
			must(s.tasks().DropTasks(s.t.Context(), worker.TaskFilter{Type: "mail", State: "waiting"}))
		}, scheduler.Summary{State: "cancelled", Total: 3, Cancelled: 3}},
		"deleted outside": {func(s *site) {
			s.check(enqueue(s, mails("a", 1)))
			s.check(s.inspector().DeleteTask("default", scheduler.BatchTaskID("b", 0)))
			s.work(nil)
			s.awaitStarts(1)
		}, scheduler.Summary{State: "failed", Error: "deleted outside Sluice", Total: 1, Failed: 1}},
		"its worker dies as the last task ends": {func(s *site) {
			s.check(enqueue(s, mails("a", 1)))
			dying := cutAfterSending("todayExpiresAt")
			s.work(nil, dying)
			s.await("the death", dying.cut.Load)
			s.work(nil)
			s.awaitStarts(2)
			dying.cutAfter = nil
			dying.cut.Store(false)
		}, scheduler.Summary{State: "done", Total: 1, Done: 1}},
		"named only after its end": {func(s *site) {
			must(s.client().EnqueueBatch(s.t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 1)}))
			s.work(nil)
			s.awaitEnd("b")
			if err := enqueue(s, mails("other", 1)); !errors.Is(err, scheduler.ErrBatchMismatch) {
				s.t.Errorf("other input: %v", err)
			}
			s.expectReports()
			s.check(enqueue(s, mails("a", 1)))
		}, scheduler.Summary{State: "done", Total: 1, Done: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			onSimulatedSite(t, "1000/s", func(_ *testing.T, s *site) {
				c.end(s)
				c.want.ID = "b"
				s.expectReports(c.want)
			})
		})
	}
}

func TestDroppingPendingTasksPastANoticeDropsNoOthers(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *site) {
		s.schedules = map[string]scheduler.Schedule{"job": {Cron: farOff, Task: mail("a", 0), Overlap: scheduler.AllowOverlap, Notify: report}}
		client := s.client()
		var runs []string
		var want []scheduler.Summary
		for i := range 3 {
			time.Sleep(2 * time.Millisecond) // a run is named after its millisecond
			runs = append(runs, must(client.RunSchedule(t.Context(), "job")))
			want = append(want, scheduler.Summary{ID: runs[i], Schedule: "job", State: "cancelled", Total: 1, Cancelled: 1})
			must(client.Enqueue(t.Context(), mail("b", i)))
		}
		must(s.tasks().DropTasks(t.Context(), worker.TaskFilter{IDs: runs}))
		var types []string
		for _, task := range must(s.inspector().ListPendingTasks("default")) {
			types = append(types, task.Type)
		}
		if got := strings.Join(types, " "); got != "mail mail mail report report report" {
			t.Errorf("pending: %s", got)
		}
		slices.SortFunc(want, func(a, b scheduler.Summary) int { return strings.Compare(a.ID, b.ID) })
		s.expectReports(want...)
	})
}

func TestEachRunOfATaskNotifiesOnce(t *testing.T) {
	onSimulatedSite(t, "1000/s", func(t *testing.T, s *site) {
		s.schedules = map[string]scheduler.Schedule{"job": {
			Cron: "@every 1s", Task: mail("a", 0, asynq.MaxRetry(0)), Overlap: scheduler.AllowOverlap, Notify: report,
		}}
		stops := []func(){s.replica(&link{twice: true}), s.replica()}
		time.Sleep(4500 * time.Millisecond)
		runs := must(s.inspector().ListPendingTasks("default"))
		s.check(s.inspector().DeleteTask("default", runs[0].ID))
		time.Sleep(time.Second)
		for _, stop := range stops {
			stop()
		}
		want := []scheduler.Summary{{ID: runs[0].ID, Schedule: "job", State: "failed", Error: "deleted outside Sluice", Total: 1, Failed: 1}}
		s.expectReports(want...)

		failing := runs[1].ID
		want = append(want, scheduler.Summary{ID: failing, Schedule: "job", State: "failed", Error: "broken", Total: 1, Failed: 1})
		for _, run := range must(s.inspector().ListPendingTasks("default")) {
			if run.Type == "mail" && run.ID != failing {
				want = append(want, scheduler.Summary{ID: run.ID, Schedule: "job", State: "done", Total: 1, Done: 1})
			}
		}
		var mended atomic.Bool
		s.work(func(id string) error {
			if id == failing && !mended.Load() {
				return errors.New("broken")
			}
			return nil
		}, &link{twice: true})
		starts := len(s.awaitStarts(2*len(want) - 1))
		mended.Store(true)
		must(s.tasks().RetryTasks(t.Context(), worker.TaskFilter{All: true}))
		s.awaitStarts(starts + 1)
		time.Sleep(time.Second)
		s.expectReports(want...)
		if left := must(s.connect().Keys(t.Context(), "*notice*").Result()); len(left) > 0 {
			t.Errorf("left in Redis: %q", left)
		}
	})
}

func TestARunWhoseInputFailsNotifiesOfThat(t *testing.T) {
	for _, good := range []int{0, 2} {
		t.Run(fmt.Sprint("after ", good), func(t *testing.T) {
			onSimulatedSite(t, "1000/s", func(t *testing.T, s *site) {
				s.schedules = map[string]scheduler.Schedule{"job": {Cron: farOff, Notify: report,
					Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] {
						return generate(good+1, func(index int) (*asynq.Task, error) {
							if index == good {
								return nil, errors.New("no database")
							}
							return mail("a", index), nil
						})
					},
				}}
				client := s.client(&link{twice: true})
				if _, err := client.RunSchedule(t.Context(), "job"); err == nil {
					t.Fatal("no error")
				}
				s.work(nil)
				s.awaitStarts(good + 1)
				s.expectReports(scheduler.Summary{
					ID: must(client.Schedules(t.Context()))[0].Run, Schedule: "job", State: "failed",
					Error: fmt.Sprintf("task at index %d: no database", good), Total: int64(good), Done: int64(good),
				})
			})
		})
	}
}

func TestANotifyThatCouldNotRunIsRefusedBeforeAnythingIsEnqueued(t *testing.T) {
	s := newSite(t, "100/s")
	for want, task := range map[string]*asynq.Task{
		"payload must be empty": asynq.NewTask("report", []byte("x")),
		`for queue "other"`:     asynq.NewTask("report", nil, asynq.Queue("other")),
		"TaskID":                asynq.NewTask("report", nil, asynq.TaskID("x")),
		"Unique":                asynq.NewTask("report", nil, asynq.Unique(time.Hour)),
		"ProcessIn":             asynq.NewTask("report", nil, asynq.ProcessIn(time.Hour)),
		"no tenant":             asynq.NewTask("mail", nil),
		"typename":              asynq.NewTask("", nil),
	} {
		s.schedules = nil
		_, err := s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 1), Notify: task})
		s.schedules = map[string]scheduler.Schedule{"job": {Cron: farOff, Task: mail("a", 0), Notify: task}}
		rdb := s.connect()
		_, ofSchedule := scheduler.NewClient(rdb, s.config(rdb))
		for _, err := range []error{err, ofSchedule} {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "Notify") {
				t.Errorf("got %v, want an error about Notify with %q", err, want)
			}
		}
	}
	if keys := must(s.connect().Keys(t.Context(), "*batch*").Result()); len(keys) > 0 {
		t.Errorf("stored: %q", keys)
	}
}
