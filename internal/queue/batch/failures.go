package batch

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

var retryScript = queue.NewPutScript(luaFiles, "retry")

// A Failure is a task of a batch that has failed for good.
type Failure struct {
	Index  int64
	Reason string
}

// Failures lists up to most failures in order, from an index on. It
// returns the index to go on from, or -1.
func Failures(ctx context.Context, q *queue.Queue, id string, from, most int64) (failures []Failure, next int64, err error) {
	next, err = readFailed(ctx, q, id, "batch-errors:", from, most, func(index int64, reason string) {
		failures = append(failures, Failure{Index: index, Reason: reason})
	})
	return failures, next, err
}

// A FailedTask is the copy that a batch keeps of a failed task.
type FailedTask struct {
	Index   int64
	Message []byte
	Route   queue.Route // for the caller to fill in
}

// FailedTasks pages as Failures does. A task deleted from outside has no copy, and is left out.
func FailedTasks(ctx context.Context, q *queue.Queue, id string, from, most int64) (failed []FailedTask, next int64, err error) {
	next, err = readFailed(ctx, q, id, "batch-messages:", from, most, func(index int64, message string) {
		failed = append(failed, FailedTask{Index: index, Message: []byte(message)})
	})
	return failed, next, err
}

func readFailed(ctx context.Context, q *queue.Queue, id, hash string, from, most int64, visit func(index int64, value string)) (next int64, err error) {
	indexes, err := q.Redis().ZRangeArgs(ctx, redis.ZRangeArgs{
		Key: q.Key("batch-failed:" + id), ByScore: true, Start: from, Stop: "+inf", Count: most,
	}).Result()
	if err != nil || len(indexes) == 0 {
		return -1, err
	}
	values, err := q.Redis().HMGet(ctx, q.Key(hash+id), indexes...).Result()
	if err != nil {
		return -1, err
	}
	for i, text := range indexes {
		index, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return -1, err
		}
		if value, ok := values[i].(string); ok {
			visit(index, value)
		}
		next = index + 1
	}
	return next, nil
}

// Retry parks failed tasks again, at consecutive places from now on, apart from those whose outcome
// is unknown. It returns how many, and the indexes of those that it left because a worker has yet to archive
// them, or ErrNotFound if the batch is gone or cancelled.
func Retry(ctx context.Context, q *queue.Queue, id string, failed []FailedTask, now time.Time) (retried int, held []int64, err error) {
	args := queue.PutArgs(now, "batch", id)
	for i, t := range failed {
		args = args.Item("tasks", "index", t.Index, "message", queue.WithFreshStart(t.Message)).With(t.Route.Fields(now.UnixMicro() + int64(i))...)
	}
	reply, err := q.Ask(ctx, retryScript, args)
	if err != nil {
		return 0, nil, notFoundIfNil(err)
	}
	return reply.Int("retried"), queue.Values[int64](reply, "held"), nil
}
