package batch

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// HasFailingType tells whether tasks of a batch wait because their type fails. A batch keeps no record of its types,
// so this looks for its last tasks where those of its longest lanes would have gone.
func HasFailingType(ctx context.Context, q *queue.Queue, id, taskType string) (bool, error) {
	const lanesRead, tasksRead = 4, 100
	pipe := q.Redis().Pipeline()
	record, lanes := pipe.HMGet(ctx, q.Key("batch:"+id), "last_place"), pipe.ZRevRange(ctx, q.Key("batch-lanes:"+id), 0, lanesRead-1)
	if _, err := pipe.Exec(ctx); err != nil {
		return false, err
	}
	lastPlace, placed := record.Val()[0].(string)
	if !placed {
		return false, nil
	}
	isOwn := func(taskID string) bool {
		owner, _, inBatch := ParseTaskID(taskID)
		return inBatch && owner == id
	}
	for _, name := range lanes.Val() {
		lane := q.Key("lane:" + queue.ParseLane(name).Failing(taskType).String())
		tasks, err := q.Redis().ZRevRangeByScore(ctx, lane, &redis.ZRangeBy{Min: "-inf", Max: lastPlace, Count: tasksRead}).Result()
		if err != nil || slices.ContainsFunc(tasks, isOwn) {
			return err == nil, err
		}
	}
	return false, nil
}
