package cli

import (
	"context"
	"iter"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/scheduler"
)

func (s *session) schedules() map[string]scheduler.Schedule {
	schedules := map[string]scheduler.Schedule{}
	for name, c := range s.cfg.Schedules {
		schedule := scheduler.Schedule{Cron: c.Cron, Timezone: c.Timezone, Options: c.Task.Options, Missed: c.Missed, Overlap: c.Overlap, Notify: c.Notify}
		if c.File == "" {
			schedule.TaskAt = func(tick time.Time) *asynq.Task { return asynq.NewTask(c.Task.Type, c.PayloadAt(tick)) }
		} else {
			schedule.Batch = func(ctx context.Context, _ time.Time) iter.Seq2[*asynq.Task, error] {
				return s.scheduledFile(ctx, c)
			}
		}
		schedules[name] = schedule
	}
	return schedules
}

// scheduledFile yields a file's tasks, or none if one of its lines is bad.
func (s *session) scheduledFile(ctx context.Context, c config.Schedule) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		in, err := s.openInput(ctx, c.File, c.Format, c.Task)
		if err != nil {
			yield(nil, err)
			return
		}
		defer in.close()
		in.tasks(ctx)(yield)
	}
}
