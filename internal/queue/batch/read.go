package batch

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

var readScript = queue.NewScript(luaFiles, "read")

// State is a batch at one instant.
type State struct {
	Total, Done, Failed, Dropped, Running int64
	Unknown                               int64 // of the Failed
	Skipped                               int64 // of the Dropped
	Sealed, Cancelled, Ended              bool
	Created                               time.Time
	// Gates are those of its longest lanes that still have tasks, in order.
	Gates []queue.Gate
}

// Waiting is how many tasks neither run nor have an outcome.
func (s State) Waiting() int64 { return s.Total - s.Done - s.Failed - s.Dropped - s.Running }

// Read returns ErrNotFound if the queue has no such batch.
func Read(ctx context.Context, q *queue.Queue, id string) (State, error) {
	state, err := read(ctx, q, id)
	if err != nil || state.Waiting() == 0 || state.Running > 0 {
		return state, err
	}
	if found, err := audit(ctx, q, id); err != nil || !found {
		return state, err
	}
	return read(ctx, q, id)
}

func read(ctx context.Context, q *queue.Queue, id string) (State, error) {
	reply, err := q.Ask(ctx, readScript, queue.Named("batch", id))
	if err != nil {
		return State{}, notFoundIfNil(err)
	}
	state := State{
		Total: reply.Int64("total"), Done: reply.Int64("done"), Failed: reply.Int64("failed"), Dropped: reply.Int64("dropped"),
		Running: reply.Int64("running"), Unknown: reply.Int64("unknown"), Skipped: reply.Int64("skipped"),
		Created: time.UnixMicro(reply.Int64("created")),
		Sealed:  reply.Has("sealed"), Cancelled: reply.Has("cancelled"), Ended: reply.Has("ended"),
	}
	names := queue.Values[string](reply, "gates")
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		state.Gates = append(state.Gates, queue.ParseGate(name))
	}
	return state, nil
}

// Find returns the queue that holds a batch, or ErrNotFound. The queues share one Redis client.
func Find(ctx context.Context, queues []*queue.Queue, id string) (*queue.Queue, error) {
	if len(queues) == 0 {
		return nil, ErrNotFound
	}
	pipe := queues[0].Redis().Pipeline()
	exists := make([]*redis.IntCmd, len(queues))
	for i, q := range queues {
		exists[i] = pipe.Exists(ctx, q.Key("batch:"+id))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(exists, func(c *redis.IntCmd) bool { return c.Val() == 1 }); i >= 0 {
		return queues[i], nil
	}
	return nil, ErrNotFound
}

// IDs lists the queue's newest batches: up to most that are open, and as
// many that have ended. The records of the latter may have expired.
func IDs(ctx context.Context, q *queue.Queue, most int64) ([]string, error) {
	pipe := q.Redis().Pipeline()
	open := pipe.ZRevRange(ctx, q.Key("batches:open"), 0, most-1)
	ended := pipe.ZRevRange(ctx, q.Key("batches:ended"), 0, most-1)
	_, err := pipe.Exec(ctx)
	ids := append(open.Val(), ended.Val()...)
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// OpenIDs lists all the queue's batches that have not ended.
func OpenIDs(ctx context.Context, q *queue.Queue) ([]string, error) {
	return q.Redis().ZRange(ctx, q.Key("batches:open"), 0, -1).Result()
}

// EachUnfinished visits the tasks of a batch that wait, run or are to be retried.
func EachUnfinished(ctx context.Context, q *queue.Queue, id string, visit func(queue.Message)) error {
	for from := int64(0); from >= 0; {
		reply, err := q.Ask(ctx, sweepScript, queue.Named("batch", id, "from", from, "count", sweepTasks, "withMessages", true))
		if err != nil {
			return err
		}
		for _, encoded := range queue.Values[string](reply, "messages") {
			if message, err := queue.DecodeMessage([]byte(encoded)); err == nil { // one that cannot be read will never run
				visit(message)
			}
		}
		from = reply.Int64("next")
	}
	return nil
}
