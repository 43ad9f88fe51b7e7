package worker

import (
	"context"
	"errors"
	"log/slog"

	"github.com/hibiken/asynq"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/telemetry"
)

// endReporter does for tasks that were archived without running what asynq does for other failures.
type endReporter struct {
	telemetry     *telemetry.Tasks
	logger        *slog.Logger
	expiryWarning *rate.Sometimes
	// These are the user's, and may be nil.
	errorHandler asynq.ErrorHandler
	baseContext  func() context.Context
}

func (r endReporter) report(tasks []dispatch.EndedTask) {
	ctx, level := context.Background(), slog.LevelWarn
	if r.baseContext != nil {
		ctx = r.baseContext()
	}
	if r.errorHandler != nil {
		level = slog.LevelDebug
	}
	var messages []queue.Message
	var errs []error
	for _, task := range tasks {
		m, ended := task.Message, endOf(task.Err)
		r.telemetry.Outcome(ctx, m.Queue, m.Type, ended)
		switch ended {
		case telemetry.Merged:
			continue
		case telemetry.Expired: // a whole backlog may expire at once
			r.expiryWarning.Do(func() {
				r.logger.Log(ctx, level, "tasks have expired; worker tasks list --state expired has them", "queue", m.Queue, "type", m.Type)
			})
		default:
			r.logger.Log(ctx, level, "a task has failed without running; worker tasks list has the reason", "queue", m.Queue, "type", m.Type, "task", m.ID)
		}
		messages, errs = append(messages, m), append(errs, task.Err)
	}
	if r.errorHandler == nil || messages == nil {
		return
	}
	contexts, err := intercept.TaskContexts(ctx, messages)
	if err != nil {
		r.logger.Error("cannot call the ErrorHandler for tasks that have failed", "tasks", len(tasks), "error", err)
		return
	}
	for i, m := range messages {
		r.errorHandler.HandleError(contexts[i], m.Task(), errs[i])
	}
}

func endOf(err error) telemetry.Outcome {
	switch {
	case errors.Is(err, outcome.ErrUnknown):
		return telemetry.Unknown
	case errors.Is(err, outcome.ErrExpired):
		return telemetry.Expired
	case errors.Is(err, outcome.ErrMerged):
		return telemetry.Merged
	}
	return telemetry.Failed
}
