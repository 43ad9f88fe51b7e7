package worker

import (
	"context"
	"errors"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/telemetry"
)

// countOutcome counts an attempt by what asynq will do about its error, which may be nil.
func (rn *runner) countOutcome(ctx context.Context, task *asynq.Task, err error) {
	retried, _ := asynq.GetRetryCount(ctx)
	most, _ := asynq.GetMaxRetry(ctx)
	ended := telemetry.Retry
	switch {
	case err == nil:
		ended = telemetry.Done
	case errors.Is(err, asynq.RevokeTask):
		ended = telemetry.Revoked
	case errors.Is(err, outcome.ErrUnknown):
		ended = telemetry.Unknown
	case retried >= most || errors.Is(err, asynq.SkipRetry):
		ended = telemetry.Failed
	}
	queue, _ := asynq.GetQueueName(ctx)
	rn.telemetry.Outcome(ctx, queue, task.Type(), ended)
}
