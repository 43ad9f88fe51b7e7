package intercept

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
)

var archiveScript = queue.NewScript(luaFiles, "archive")

// taskEnd is a call that takes a task out of the active list.
type taskEnd struct {
	queue       *queue.Queue
	id          string
	archives    bool
	hasCallback bool
}

func (c *interceptor) recogniseEnd(keys []string, args []any) (end taskEnd, recognised bool) {
	if len(keys) < 4 || len(args) == 0 {
		return end, false
	}
	end.id, _ = args[0].(string)
	if end.queue = c.byActive[keys[0]]; end.queue == nil { // it is not done, complete or requeue, but may be retry or archive
		end.queue = c.byActive[keys[1]]
		end.archives = end.queue != nil && keys[3] == end.queue.AsynqKey("archived") && len(keys) == 9 && len(args) == 7
	}
	return end, end.queue != nil && end.id != ""
}

// recordUnarchived has a task that succeeded share a write. A retry or a requeue is left to asynq's own script.
func (c *interceptor) recordUnarchived(ctx context.Context, end taskEnd, sha string, keys []string, args []any) *redis.Cmd {
	writer := c.doneWriters[keys[0]]
	if task, isDone := readDone(sha, keys, args); isDone && writer != nil {
		task.hasCallback = end.hasCallback
		return c.record(ctx, func() error { return writer.write(ctx, task) })
	}
	return c.record(ctx, func() error { return end.queue.RunAsynqs(ctx, sha, keys, args...).Err() })
}

// archive stands in for asynq's script, which deletes all but 10,000 failed tasks, and fails for
// good once 8,000 are old enough to go. keys and args are those of asynq's script.
func (c *interceptor) archive(ctx context.Context, end taskEnd, surelyFailed bool, keys []string, args []any) *redis.Cmd {
	encoded, _ := args[1].([]byte)
	message, _ := queue.DecodeMessage(encoded) // only for the reason
	reason := message.ErrorMsg
	if !surelyFailed && !outcome.IsUnknown(reason) {
		// asynq has given up on a run, at its timeout or the end of its lease, with no word from the handler.
		var begun bool
		err := c.withinLease(ctx, func() (err error) {
			begun, err = c.HExists(ctx, keys[0], "sluice_call").Result()
			return err
		})
		if err != nil {
			return redis.NewCmdResult(nil, err)
		}
		if begun {
			reason = fmt.Sprintf("%s: %s", outcome.ErrUnknown, reason)
			encoded = queue.WithError(encoded, reason)
		}
	}
	archiving := queue.Named("id", end.id, "message", encoded, "reason", queue.ShortReason(reason)).With(queue.ArchiveFields(time.Now())...)
	return c.record(ctx, func() error { return end.queue.Run(ctx, archiveScript, archiving).Err() })
}

// record sees asynq's write through an outage. asynq's own second try has a
// context that is already cancelled, so the task would run again and lose a retry.
func (c *interceptor) record(ctx context.Context, write func() error) *redis.Cmd {
	var err error
	tries := 0
	_ = c.withinLease(ctx, func() error { // err holds the error
		tries++
		if err = write(); tries > 1 && redis.HasErrorPrefix(err, "NOT FOUND") { // an earlier try arrived
			err = nil
		}
		return unlessAsynqs(err)
	})
	return redis.NewCmdResult("OK", err)
}

// withinLease tries a call until it succeeds, or the task can no longer be this worker's.
func (c *interceptor) withinLease(ctx context.Context, call func() error) error {
	const asynqLease = 30 * time.Second
	if deadline, bounded := ctx.Deadline(); !bounded || time.Until(deadline) > asynqLease {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, asynqLease)
		defer cancel()
	}
	return c.dispatcher.Retry(ctx, call)
}

// unlessAsynqs gives nil for an error that is asynq's to handle, since another try would not mend it.
func unlessAsynqs(err error) error {
	if err == nil || errors.Is(err, redis.ErrClosed) ||
		redis.HasErrorPrefix(err, "NOSCRIPT") || redis.HasErrorPrefix(err, "NOT FOUND") || redis.HasErrorPrefix(err, "INTERNAL") {
		return nil
	}
	return err
}
