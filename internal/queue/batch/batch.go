// Package batch keeps the record of a batch in the hash slot of its queue.
// ../lua/batch.lua lists the keys.
package batch

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

const (
	taskPrefix = "batch:"
	maxIDBytes = 200
	sweepTasks = 96
)

var (
	closeScript  = queue.NewScript(luaFiles, "close")
	notifyScript = queue.NewScript(luaFiles, "notify")
	sweepScript  = queue.NewScript(luaFiles, "sweep")
)

// ErrNotFound reports a batch that never was, or whose record has expired.
var ErrNotFound = errors.New("no such batch")

func notFoundIfNil(err error) error {
	if errors.Is(err, redis.Nil) {
		return ErrNotFound
	}
	return err
}

// CheckID reports an ID that no batch may have.
func CheckID(id string) error {
	if id == "" || len(id) > maxIDBytes || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
		return fmt.Errorf("ID must be 1 to %d bytes of UTF-8 without control characters", maxIDBytes)
	}
	return nil
}

// EndedOutside tells whether a failure's reason is that no worker of Sluice's saw the task end. See batchLost in ../lua/batch.lua.
func EndedOutside(reason string) bool { return strings.HasSuffix(reason, " outside Sluice") }

// TaskID names the task at an index of a batch.
func TaskID(batch string, index int64) string {
	return taskPrefix + batch + ":" + strconv.FormatInt(index, 10)
}

// Lane gives the lane of a batch's tasks that have no limits.
func Lane(batch string) queue.Lane { return queue.BatchLane(batch) }

// ParseTaskID is the inverse of TaskID. The index stays text.
func ParseTaskID(id string) (batch, index string, inBatch bool) {
	rest, inBatch := strings.CutPrefix(id, taskPrefix)
	if at := strings.LastIndexByte(rest, ':'); inBatch && at > 0 {
		return rest[:at], rest[at+1:], true
	}
	return "", "", false
}

// Seal lets a batch whose input has failed end with the tasks that it has.
func Seal(ctx context.Context, q *queue.Queue, id string, cause error) error {
	return notFoundIfNil(q.Run(ctx, closeScript, queue.Named("batch", id, "how", "sealed", "inputError", queue.ShortReason(cause.Error()))).Err())
}

// Notify gives a batch the task to enqueue when it first ends, or now if it has ended. The first that it is given stands.
func Notify(ctx context.Context, q *queue.Queue, id string, notice *queue.Notice) error {
	return notFoundIfNil(q.Run(ctx, notifyScript, queue.Named("batch", id).With(notice.Fields()...)).Err())
}

// Cancel first stops the batch's tasks from starting, then deletes those that wait.
func Cancel(ctx context.Context, q *queue.Queue, id string) error {
	err := notFoundIfNil(q.Run(ctx, closeScript, queue.Named("batch", id, "how", "cancelled")).Err())
	for from := int64(0); from >= 0 && err == nil; {
		from, _, err = sweep(ctx, q, id, from)
	}
	return err
}

// audit counts the tasks that were deleted or archived where no worker
// would notice, so that the batch can end. It looks at the first tasks without
// an outcome, and goes on only while it finds such tasks.
func audit(ctx context.Context, q *queue.Queue, id string) (found bool, err error) {
	for from := int64(0); ; {
		next, counted, err := sweep(ctx, q, id, from)
		found = found || counted > 0
		if err != nil || next < 0 || counted == 0 {
			return found, err
		}
		from = next
	}
}

// sweep looks at one page of tasks. next is -1 after the last page.
func sweep(ctx context.Context, q *queue.Queue, id string, from int64) (next, counted int64, err error) {
	reply, err := q.Ask(ctx, sweepScript, queue.Named("batch", id, "from", from, "count", sweepTasks))
	if err != nil {
		return 0, 0, err
	}
	return reply.Int64("next"), reply.Int64("counted"), nil
}
