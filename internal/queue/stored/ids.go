package stored

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

// ranks gives each ID a number to sort it by.
type ranks map[string]float64

func listIDs(ctx context.Context, q *queue.Queue, query Query) (ids []string, err error) {
	found := ranks{}
	switch query.State {
	case Failed, Unknown, Expired:
		if err = found.addBatchFailures(ctx, q); err == nil {
			err = found.addSets(ctx, q, q.AsynqKey("archived"))
		}
	case Retrying:
		err = found.addSets(ctx, q, q.AsynqKey("retry"))
	default: // Workers park pending tasks, so this order misses none.
		if err = found.addPending(ctx, q); err == nil {
			err = found.addParked(ctx, q, query.MayHold)
		}
	}
	return found.sorted(), err
}

func (r ranks) sorted() []string {
	type ranked struct {
		rank float64
		id   string
	}
	// Looking ranks up while sorting would take longer than reading the tasks.
	all := make([]ranked, 0, len(r))
	for id, rank := range r {
		all = append(all, ranked{rank, id})
	}
	// asynq's scores are whole seconds. Among equals, a shorter ID comes first, which keeps a batch's tasks in order.
	slices.SortFunc(all, func(a, b ranked) int {
		if order := cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(len(a.id), len(b.id))); order != 0 {
			return order
		}
		return cmp.Compare(a.id, b.id)
	})
	ids := make([]string, len(all))
	for i := range all {
		ids[i] = all[i].id
	}
	return ids
}

// addBatchFailures finds the failed tasks that asynq's archive may have had no room for.
func (r ranks) addBatchFailures(ctx context.Context, q *queue.Queue) error {
	batches, err := listBatches(ctx, q)
	if err != nil {
		return err
	}
	for id := range batches {
		err := scanSets(ctx, q, []string{q.Key("batch-failed:" + id)}, func(_, index string) { r[batch.TaskID(id, int64(number(index)))] = 0 })
		if err != nil {
			return err
		}
	}
	return nil
}

func listBatches(ctx context.Context, q *queue.Queue) (ranks, error) {
	batches := ranks{}
	return batches, batches.addSets(ctx, q, q.Key("batches:open"), q.Key("batches:ended"))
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

func (r ranks) addParked(ctx context.Context, q *queue.Queue, mayHold func(queue.Lane) bool) error {
	if mayHold == nil {
		return r.addSets(ctx, q, q.AsynqKey("scheduled"))
	}
	// A task that changes lanes can slip past one search. It then stands still for the other.
	for range 2 {
		lanes, err := findLanes(ctx, q, mayHold)
		if err == nil {
			err = r.addSets(ctx, q, lanes...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findLanes gives the keys of the lanes that mayHold accepts. A lane with tasks is in
// oldest:<limit> for each of its limits, or else is the lane of a batch with no limits.
func findLanes(ctx context.Context, q *queue.Queue, mayHold func(queue.Lane) bool) (keys []string, err error) {
	limits, err := q.Redis().HKeys(ctx, q.Key("waiting")).Result()
	if err != nil {
		return nil, err
	}
	batches, err := listBatches(ctx, q)
	if err != nil {
		return nil, err
	}
	note := func(name, _ string) {
		if mayHold(queue.ParseLane(name)) {
			keys = append(keys, q.Key("lane:"+name))
		}
	}
	for id := range batches {
		note(queue.BatchLane(id).String(), "")
	}
	var lists []string
	for _, limit := range limits {
		lists = append(lists, q.Key("oldest:"+limit))
	}
	err = scanSets(ctx, q, lists, note)
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// addSets ranks the members of sorted sets by their scores.
func (r ranks) addSets(ctx context.Context, q *queue.Queue, keys ...string) error {
	return scanSets(ctx, q, keys, func(id, score string) { r[id] = number(score) })
}

func number(score string) float64 {
	n, _ := strconv.ParseFloat(score, 64) // Redis wrote it
	return n
}

// scanSets visits at least once each member that stays in one of the sorted sets. Several sets share each round trip.
func scanSets(ctx context.Context, q *queue.Queue, keys []string, visit func(member, score string)) error {
	const setsPerPipeline = 50
	type scan struct {
		key    string
		cursor uint64
	}
	var left []scan
	for _, key := range keys {
		left = append(left, scan{key: key})
	}
	for len(left) > 0 {
		pipe, now := q.Redis().Pipeline(), left[:min(len(left), setsPerPipeline)]
		replies := make([]*redis.ScanCmd, len(now))
		for i, s := range now {
			replies[i] = pipe.ZScan(ctx, s.key, s.cursor, "", int64(idsPerCall/len(now)))
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		left = left[len(now):]
		for i, reply := range replies {
			pairs, next := reply.Val()
			for pair := range slices.Chunk(pairs, 2) {
				visit(pair[0], pair[1])
			}
			if next != 0 {
				left = append(left, scan{now[i].key, next})
			}
		}
	}
	return nil
}
