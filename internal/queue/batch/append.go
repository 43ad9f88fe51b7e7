package batch

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
)

var appendScript = queue.NewPutScript(luaFiles, "append")

// A Task is a task on its way into a batch.
type Task struct {
	Task  *queue.Encoded
	Route queue.Route
}

// A Chunk is consecutive tasks of a batch, which one script stores.
type Chunk struct {
	Batch, Fingerprint string
	Keep               time.Duration
	From               int64  // the index of the first task
	Before, After      string // digests of the input up to the first task, and past the last
	Tasks              []Task
	Last               bool
}

// A Position says how much of its input a batch has taken in.
type Position struct {
	Total       int64
	Digest      string
	Fingerprint string
	Sealed      bool
	Cancelled   bool
}

// Append parks the chunk's tasks, at consecutive places from now on, if they are
// the next that the batch lacks. Either way it returns the batch's position
// afterwards. A chunk from index 0 creates the batch.
func Append(ctx context.Context, q *queue.Queue, c Chunk, now time.Time) (Position, error) {
	args := queue.PutArgs(now, c.Batch, c.Fingerprint, c.Keep.Milliseconds(), c.From, c.Before, c.After, c.Last)
	for i, t := range c.Tasks {
		args = append(args, t.Task.Message(), t.Route.Lane.String(), t.Route.Paces(), now.UnixMicro()+int64(i))
	}
	reply, err := q.Run(ctx, appendScript, args...).Slice()
	if err != nil {
		return Position{}, notFoundIfNil(err)
	}
	if len(reply) == 1 {
		return Position{}, fmt.Errorf("task %q: %w", reply[0], asynq.ErrTaskIDConflict)
	}
	field := func(i int) string {
		text, _ := reply[i].(string)
		return text
	}
	total, err := strconv.ParseInt(field(0), 10, 64)
	return Position{Total: total, Digest: field(1), Fingerprint: field(2), Sealed: field(3) != "", Cancelled: field(4) != ""}, err
}
