package worker

import (
	"context"
	"errors"
	"log/slog"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/telemetry"
)

// endReporter does for tasks that were archived without running what asynq does for other failures.
type endReporter struct {
	telemetry *telemetry.Tasks
	logger    *slog.Logger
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
	messages := make([]queue.Message, len(tasks))
	for i, task := range tasks {
		m, ended := task.Message, telemetry.Failed
		if errors.Is(task.Err, outcome.ErrUnknown) {
			ended = telemetry.Unknown
		}
		r.telemetry.Outcome(ctx, m.Queue, m.Type, ended)
		r.logger.Log(ctx, level, "a task has failed without running; worker tasks list has the reason", "queue", m.Queue, "type", m.Type, "task", m.ID)
		messages[i] = m
	}
	if r.errorHandler == nil {
		return
	}
	contexts, err := intercept.TaskContexts(ctx, messages)
	if err != nil {
		r.logger.Error("cannot call the ErrorHandler for tasks that have failed", "tasks", len(tasks), "error", err)
		return
	}
	for i, m := range messages {
		r.errorHandler.HandleError(contexts[i], asynq.NewTaskWithHeaders(m.Type, m.Payload, m.Headers), tasks[i].Err)
	}
}
