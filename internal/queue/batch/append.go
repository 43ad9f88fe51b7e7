package batch

import (
	"context"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
)

var appendScript = queue.NewPutScript(luaFiles, "append")

// A Task is a task on its way into a batch.
type Task struct {
	Task  *queue.Encoded
	Route queue.Route
	// Skipped means that the task takes its index, and is counted, but is not stored.
	Skipped bool
	// Callback is stored with the task, since no worker sees one that is cancelled with its batch.
	Callback *queue.Callback
}

// addTo adds the fields that putBatchTask in ../lua/put.lua reads.
func (t Task) addTo(args queue.Args, place int64) queue.Args {
	info := t.Task.Info
	of := queue.Message{ID: info.ID, Type: info.Type, Queue: info.Queue, Payload: info.Payload}
	return args.With("message", t.Task.Message()).With(t.Route.Fields(place)...).With(t.Callback.Fields(of)...)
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
	Skipped     int64 // of the Total
	Digest      string
	Fingerprint string
	Sealed      bool
	Cancelled   bool
}

// Append parks the chunk's tasks, at consecutive places from now on, if they are
// the next that the batch lacks. Either way it returns the batch's position
// afterwards. A chunk from index 0 creates the batch.
func Append(ctx context.Context, q *queue.Queue, c Chunk, now time.Time) (Position, error) {
	args := queue.PutArgs(now, "batch", c.Batch, "fingerprint", c.Fingerprint, "keep", c.Keep.Milliseconds(),
		"from", c.From, "digestBefore", c.Before, "digestAfter", c.After, "last", c.Last)
	for i, t := range c.Tasks {
		args = t.addTo(args.Item("tasks", "skipped", t.Skipped), now.UnixMicro()+int64(i))
	}
	reply, err := q.Ask(ctx, appendScript, args)
	if err != nil {
		return Position{}, notFoundIfNil(err)
	}
	if reply.Has("conflict") {
		return Position{}, fmt.Errorf("task %q: %w", reply.Text("conflict"), asynq.ErrTaskIDConflict)
	}
	return Position{
		Total: reply.Int64("total"), Skipped: reply.Int64("skipped"), Digest: reply.Text("digest"), Fingerprint: reply.Text("fingerprint"),
		Sealed: reply.Has("sealed"), Cancelled: reply.Has("cancelled"),
	}, nil
}
