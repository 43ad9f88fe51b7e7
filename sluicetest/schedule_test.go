package sluicetest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// A runLog is a handler that notes what it ran, and in which minute of the test's clock.
type runLog struct {
	env  *sluicetest.Env
	mu   sync.Mutex
	runs []string
}

func (l *runLog) ProcessTask(_ context.Context, task *asynq.Task) error {
	what := task.Type()
	if what == "report" {
		var summary scheduler.Summary
		if err := json.Unmarshal(task.Payload(), &summary); err != nil {
			return err
		}
		what = fmt.Sprint(summary.Done, " done")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs = append(l.runs, l.env.Limiter.Now().UTC().Format("Mon 15:04 ")+what)
	return nil
}

func (l *runLog) expect(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.runs, want) {
		t.Errorf("ran %q, want %q", l.runs, want)
	}
	l.runs = nil
}

func TestAdvanceRunsEachTickOnceAtItsTime(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t, throttle.Config{})
	log := &runLog{env: env}
	cfg := worker.Config{Schedules: map[string]scheduler.Schedule{
		"digest": {Cron: "0 7 * * *", Task: asynq.NewTask("digest", nil)},
		"sync":   {Cron: "30 */12 * * *", Task: asynq.NewTask("sync", nil), Missed: scheduler.SkipMissed},
	}}
	servers := []*worker.Server{env.Serve(asynq.Config{}, cfg, log), env.Serve(asynq.Config{}, cfg, log)}

	env.Advance(29 * time.Minute)
	log.expect(t)
	env.Advance(time.Minute)
	log.expect(t, "Mon 00:30 sync")
	env.Advance(47 * time.Hour)
	log.expect(t, "Mon 07:00 digest", "Mon 12:30 sync", "Tue 00:30 sync", "Tue 07:00 digest", "Tue 12:30 sync")

	for _, server := range servers {
		server.Shutdown()
	}
	env.Advance(1000 * 24 * time.Hour) // nobody is left to wait for
	log.expect(t)
}

func TestAdvanceWaitsForATicksBatchAndPassesTheRetriesOfItsInput(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t, throttle.Config{})
	log := &runLog{env: env}
	env.Serve(asynq.Config{}, worker.Config{Schedules: map[string]scheduler.Schedule{"nightly": {
		Cron: "0 2 * * *", Notify: asynq.NewTask("report", nil),
		Batch: func(_ context.Context, tick time.Time) iter.Seq2[*asynq.Task, error] {
			return func(yield func(*asynq.Task, error) bool) {
				if tick.Weekday() == time.Tuesday && env.Limiter.Now().Sub(tick) < 4*time.Minute {
					yield(nil, errors.New("no database"))
					return
				}
				time.Sleep(100 * time.Millisecond) // a slow query, during which no queue has work
				yield(asynq.NewTask("row", nil), nil)
			}
		},
	}}}, log)
	env.Advance(48 * time.Hour)
	log.expect(t, "Mon 02:00 row", "Mon 02:00 1 done", "Tue 02:04 row", "Tue 02:04 1 done")
}

func TestAdvanceStopsAtTicksWhileAHandlerIsBlocked(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t, throttle.Config{})
	log := &runLog{env: env}
	cfg := worker.Config{Schedules: map[string]scheduler.Schedule{"sync": {Cron: "@hourly", Task: asynq.NewTask("sync", nil)}}}
	env.Serve(asynq.Config{}, cfg, asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if task.Type() == "blocked" {
			<-ctx.Done()
			return nil
		}
		return log.ProcessTask(ctx, task)
	}))
	env.Enqueue(asynq.NewTask("blocked", nil))
	env.Advance(150 * time.Minute)
	log.expect(t, "Mon 01:00 sync", "Mon 02:00 sync")
}
