package scheduler

import (
	"context"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/queue/schedule"
)

// unfinished counts the tasks of each type and payload that wait, run or are to be retried.
type unfinished map[digest]int

func (u unfinished) add(taskType string, payload []byte) { u[digest{}.with(taskType, payload)]++ }

// take tells whether there is such a task. Each answers for only one new task.
func (u unfinished) take(taskType string, payload []byte) bool {
	if len(u) == 0 {
		return false
	}
	key := digest{}.with(taskType, payload)
	if u[key] == 0 {
		return false
	}
	u[key]--
	return true
}

// unfinishedBeside gives the tasks that a run is to skip, which the schedule's other batches have not finished.
func (k *ticker) unfinishedBeside(ctx context.Context, run string) (unfinished, error) {
	if k.Overlap == AllowOverlap {
		return nil, nil
	}
	queues, err := k.client.knownQueues(ctx)
	if err != nil {
		return nil, err
	}
	found := unfinished{}
	for _, q := range queues {
		ids, err := batch.OpenIDs(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if name, _, isRun := schedule.ParseRunID(id); !isRun || name != k.name || id == run {
				continue
			}
			if err := batch.EachUnfinished(ctx, q, id, func(m queue.Message) { found.add(m.Type, m.Payload) }); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}
