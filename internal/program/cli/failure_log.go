package cli

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

// retryDelay doubles from a second to an hour. A batch that someone is watching
// would idle for asynq's first delay of 15 to 45 s.
func retryDelay(retried int, _ error, _ *asynq.Task) time.Duration {
	return min(time.Second<<min(retried, 12), time.Hour)
}

func (s *session) logFailure(ctx context.Context, task *asynq.Task, err error) {
	if errors.Is(err, worker.ErrExpired) { // a whole backlog may expire at once
		s.expiryLog.Do(func() {
			s.log.WarnContext(ctx, "tasks have expired before they could start", "type", task.Type())
		})
		return
	}
	id, _ := asynq.GetTaskID(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	retries, _ := asynq.GetMaxRetry(ctx)
	final := retried >= retries || errors.Is(err, asynq.SkipRetry)
	s.log.WarnContext(ctx, "task failed", "type", task.Type(), "task", id, "attempt", retried+1, "final", final, "error", err)
}
