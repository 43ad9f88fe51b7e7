package stored

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

// These bound the work of one Redis call.
const (
	idsPerCall = 1000
	pageTasks  = 100
	// Tasks that are named may lie far apart in the pending list, and dropping each takes a search.
	namedPageTasks = 10
)

// InState yields a queue's tasks in pages, none of them empty. It first lists the IDs, so a task
// that comes back to the state in the meantime is met only once. Failed tasks come in the order
// in which they failed, and the others in about the order in which they will run.
func InState(ctx context.Context, q *queue.Queue, state State) iter.Seq2[[]Task, error] {
	return func(yield func([]Task, error) bool) {
		ids, err := listIDs(ctx, q, state)
		if err != nil {
			yield(nil, err)
			return
		}
		pages(ctx, q, ids, pageTasks)(func(page []Task, err error) bool {
			page = slices.DeleteFunc(page, func(t Task) bool { return t.State != state })
			return err == nil && len(page) == 0 || yield(page, err)
		})
	}
}

// Named yields those of the tasks that a queue has, in pages. The IDs are distinct.
func Named(ctx context.Context, q *queue.Queue, ids []string) iter.Seq2[[]Task, error] {
	return pages(ctx, q, ids, namedPageTasks)
}

func pages(ctx context.Context, q *queue.Queue, ids []string, most int) iter.Seq2[[]Task, error] {
	return func(yield func([]Task, error) bool) {
		for rest := ids; len(rest) > 0; {
			refs := make([]Ref, min(len(rest), most))
			for i := range refs {
				refs[i] = Ref{Queue: q, ID: rest[i]}
			}
			var page []Task
			refs, err := withinBytes(ctx, q.Redis(), refs)
			if err == nil {
				page, err = read(ctx, q.Redis(), refs)
			}
			if !yield(page, err) || err != nil {
				return
			}
			rest = rest[len(refs):]
		}
	}
}

// ranks gives each ID a number to sort it by.
type ranks map[string]float64

func listIDs(ctx context.Context, q *queue.Queue, state State) (ids []string, err error) {
	found := ranks{}
	note := func(id string, score float64) { found[id] = score }
	switch state {
	case Failed, Unknown:
		if err = found.addBatchFailures(ctx, q); err == nil {
			err = scanSet(ctx, q, q.AsynqKey("archived"), note)
		}
	case Retrying:
		err = scanSet(ctx, q, q.AsynqKey("retry"), note)
	default: // Workers move tasks from pending to scheduled, so this order misses none.
		if err = found.addPending(ctx, q); err == nil {
			err = scanSet(ctx, q, q.AsynqKey("scheduled"), note)
		}
	}
	// Scores are whole seconds. Among equals, a shorter ID comes first, which keeps a batch's tasks in order.
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int {
		return cmp.Or(cmp.Compare(found[a], found[b]), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	}), err
}

// addBatchFailures finds the failed tasks that asynq's archive may have had no room for.
func (r ranks) addBatchFailures(ctx context.Context, q *queue.Queue) error {
	batches := map[string]bool{}
	for _, list := range []string{"batches:open", "batches:ended"} {
		if err := scanSet(ctx, q, q.Key(list), func(id string, _ float64) { batches[id] = true }); err != nil {
			return err
		}
	}
	for id := range batches {
		err := scanSet(ctx, q, q.Key("batch-failed:"+id), func(_ string, index float64) { r[batch.TaskID(id, int64(index))] = 0 })
		if err != nil {
			return err
		}
	}
	return nil
}

// addPending reads from the new end, where additions only make it see a task twice. Its
// reads overlap, since an urgent task that leaves the list shifts those behind it.
func (r ranks) addPending(ctx context.Context, q *queue.Queue) error {
	const overlap = idsPerCall / 10
	for from := int64(0); ; from += idsPerCall - overlap {
		ids, err := q.Redis().LRange(ctx, q.AsynqKey("pending"), from, from+idsPerCall-1).Result()
		for i, id := range ids {
			r[id] = -float64(from + int64(i))
		}
		if err != nil || len(ids) < idsPerCall {
			return err
		}
	}
}

func scanSet(ctx context.Context, q *queue.Queue, key string, visit func(member string, score float64)) error {
	for cursor := uint64(0); ; {
		pairs, next, err := q.Redis().ZScan(ctx, key, cursor, "", idsPerCall).Result()
		for pair := range slices.Chunk(pairs, 2) {
			score, _ := strconv.ParseFloat(pair[1], 64) // Redis wrote it
			visit(pair[0], score)
		}
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
	}
}
