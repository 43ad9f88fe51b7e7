package intercept

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/queue/schedule"
)

var archiveScript = queue.NewScript(luaFiles, "archive")

type endKind int

const (
	runsAgain endKind = iota // a retry, or a requeue as the server shuts down
	done
	archived
)

// taskEnd is a call that takes a task out of the active list.
type taskEnd struct {
	queue  *queue.Queue
	id     string
	kind   endKind
	reason string // the error of an archived task
}

func (c *interceptor) recogniseEnd(keys []string, args []any) (end taskEnd, recognised bool) {
	if len(keys) < 4 || len(args) == 0 {
		return end, false
	}
	end.id, _ = args[0].(string)
	if end.queue = c.byActive[keys[0]]; end.queue != nil { // done, complete or requeue
		if keys[2] != end.queue.AsynqKey("pending") {
			end.kind = done
		}
	} else if end.queue = c.byActive[keys[1]]; end.queue != nil { // retry or archive
		if keys[3] == end.queue.AsynqKey("archived") && len(keys) == 9 && len(args) == 7 {
			end.kind = archived
		}
	}
	return end, end.queue != nil && end.id != ""
}

// archive stands in for asynq's script, which deletes all but 10,000 failed tasks, and fails for
// good once 8,000 are old enough to go. keys and args are those of asynq's script.
func (c *interceptor) archive(ctx context.Context, end taskEnd, surelyFailed bool, keys []string, args []any) *redis.Cmd {
	encoded, _ := args[1].([]byte)
	message, _ := queue.DecodeMessage(encoded) // only for the reason
	end.reason = message.ErrorMsg
	if !surelyFailed && !outcome.IsUnknown(end.reason) {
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
			end.reason = fmt.Sprintf("%s: %s", outcome.ErrUnknown, end.reason)
			encoded = queue.WithError(encoded, end.reason)
		}
	}
	archiving := queue.Named("id", end.id, "message", encoded).With(queue.ArchiveFields(time.Now())...)
	return c.record(ctx, end, func() *redis.Cmd {
		return end.queue.Run(ctx, archiveScript, archiving)
	})
}

// record sees asynq's write through an outage. asynq's own second try has a
// context that is already cancelled, so the task would run again and lose a retry.
func (c *interceptor) record(ctx context.Context, end taskEnd, write func() *redis.Cmd) *redis.Cmd {
	var cmd *redis.Cmd
	err := c.withinLease(ctx, func() error {
		if end.kind != runsAgain {
			if err := batch.RecordOutcome(ctx, end.queue, end.id, end.kind == archived, end.reason); err != nil {
				return err
			}
			if err := schedule.NoteOutcome(ctx, end.queue, end.id, end.kind == archived, end.reason); err != nil {
				return err
			}
		}
		repeated := cmd != nil
		if cmd = write(); repeated && redis.HasErrorPrefix(cmd.Err(), "NOT FOUND") { // the earlier try arrived
			cmd = redis.NewCmdResult("OK", nil)
		}
		return unlessAsynqs(cmd.Err())
	})
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return cmd
}

// withinLease tries a call until it succeeds, or the task can no longer be this worker's.
func (c *interceptor) withinLease(ctx context.Context, call func() error) error {
	const asynqLease = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, asynqLease)
	defer cancel()
	return c.dispatcher.Retry(ctx, call)
}

// unlessAsynqs gives nil for an error that is asynq's to handle, since another try would not mend it.
func unlessAsynqs(err error) error {
	if errors.Is(err, redis.ErrClosed) ||
		redis.HasErrorPrefix(err, "NOSCRIPT") || redis.HasErrorPrefix(err, "NOT FOUND") || redis.HasErrorPrefix(err, "INTERNAL") {
		return nil
	}
	return err
}
