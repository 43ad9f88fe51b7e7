package stored

import (
	"context"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/queue"
)

// These bound the work of one Redis call, or of one pipeline.
const (
	idsPerCall = 1000
	readTasks  = 500
	pageTasks  = 100
)

// A Query chooses among a queue's tasks.
type Query struct {
	// IDs are distinct. With none, the tasks are those that asynq or a batch lists in State.
	IDs   []string
	State State
	// MayHold, if set, spares the reading of parked tasks in the lanes that it turns down.
	MayHold func(queue.Lane) bool
	// Fits has the last word on each task that was read, which may have left the state. It sees no NextRetry.
	Fits func(Task) bool
}

// Find yields a queue's tasks in pages, none of them empty. It first lists the IDs, so a task
// that comes back to the state in the meantime is met only once. Failed tasks come in the order
// in which they failed, and the others in about the order in which they will run.
func Find(ctx context.Context, q *queue.Queue, query Query) iter.Seq2[[]Task, error] {
	return func(yield func([]Task, error) bool) {
		ids := query.IDs
		if len(ids) == 0 {
			var err error
			if ids, err = listIDs(ctx, q, query); err != nil {
				yield(nil, err)
				return
			}
		}
		for len(ids) > 0 {
			fitting, looked, err := readFitting(ctx, q, ids, query.Fits)
			if err != nil {
				yield(nil, err)
				return
			}
			for page := range slices.Chunk(fitting, pageTasks) {
				if !yield(page, nil) {
					return
				}
			}
			ids = ids[looked:]
		}
	}
}

// readFitting reads the first of the tasks, and says how many it looked at.
func readFitting(ctx context.Context, q *queue.Queue, ids []string, fits func(Task) bool) (fitting []Task, looked int, err error) {
	refs := make([]Ref, min(len(ids), readTasks))
	for i := range refs {
		refs[i] = Ref{Queue: q, ID: ids[i]}
	}
	if refs, err = withinBytes(ctx, q.Redis(), refs); err != nil {
		return nil, 0, err
	}
	fitting, err = read(ctx, q.Redis(), refs, fits)
	return fitting, len(refs), err
}
