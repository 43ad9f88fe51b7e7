package survey

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

// retriesRead is how many of a queue's latest retries are searched for a batch's.
const retriesRead = 200

// HeldRead is how many tasks of a lane that a policy holds are read to see which batches they are of.
const HeldRead = 200

// BatchFigures is where a batch's tasks wait.
type BatchFigures struct {
	// Ranks gives, for the batch's longest lanes in the census, the rank of its last task there.
	// It is 0 if no task there has a place as early as the batch's last.
	Ranks map[queue.Lane]int64
	// Held has the lanes where a policy holds some of its tasks.
	Held map[queue.Lane]bool
	// LastRetry is when the last of its tasks that wait for a retry is due, on the machine's clock, or zero.
	LastRetry time.Time
	Cancelled bool
}

func (c *census) readBatches(ctx context.Context, ids []string) (map[string]BatchFigures, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	names := []string{""} // ZMSCORE needs a member
	for _, lane := range c.Lanes {
		if lane.Lane.FailingType() != "" { // a batch lists the lanes that its tasks were first put in
			names = append(names, lane.Lane.Plain().String())
		} else {
			names = append(names, lane.Lane.String())
		}
	}
	var retries *redis.ZSliceCmd
	records, loads := make([]*redis.SliceCmd, len(ids)), make([]*redis.FloatSliceCmd, len(ids))
	err := c.read(ctx, func(pipe redis.Pipeliner) {
		retries = pipe.ZRevRangeWithScores(ctx, c.q.AsynqKey("retry"), 0, retriesRead-1)
		for i, id := range ids {
			records[i], loads[i] = pipe.HMGet(ctx, c.q.Key("batch:"+id), "last_place", "cancelled"), pipe.ZMScore(ctx, c.q.Key("batch-lanes:"+id), names...)
		}
	})
	if err != nil {
		return nil, err
	}
	for i, id := range ids {
		if err := c.dropOthersFailingLanes(ctx, id, loads[i].Val()[1:]); err != nil {
			return nil, err
		}
	}
	ranks := make([]map[queue.Lane]*redis.IntCmd, len(ids))
	samples := map[queue.Lane]*redis.StringSliceCmd{}
	err = c.read(ctx, func(pipe redis.Pipeliner) {
		for _, lane := range c.Lanes {
			if slices.ContainsFunc(lane.Lane.Gates(), isOfPolicy) {
				samples[lane.Lane] = pipe.ZRandMember(ctx, QueueLane{c.q, lane.Lane}.key(), HeldRead)
			}
		}
		for i := range ids {
			ranks[i] = map[queue.Lane]*redis.IntCmd{}
			lastPlace, _ := records[i].Val()[0].(string)
			for _, lane := range c.mostLoaded(loads[i].Val()[1:], max(lanesRead/len(ids), endsRead)) {
				ranks[i][lane] = pipe.ZCount(ctx, QueueLane{c.q, lane}.key(), "-inf", cmp.Or(lastPlace, "0"))
			}
		}
	})
	batches := map[string]BatchFigures{}
	for i, id := range ids {
		batches[id] = BatchFigures{
			Ranks: map[queue.Lane]int64{}, Held: map[queue.Lane]bool{}, LastRetry: lastRetry(id, retries.Val()), Cancelled: records[i].Val()[1] != nil,
		}
		for lane, rank := range ranks[i] {
			batches[id].Ranks[lane] = rank.Val()
		}
	}
	for lane, sample := range samples {
		for _, taskID := range sample.Val() {
			if id, _, inBatch := batch.ParseTaskID(taskID); inBatch && batches[id].Held != nil {
				batches[id].Held[lane] = true
			}
		}
	}
	return batches, err
}

func isOfPolicy(gate queue.Gate) bool {
	return gate.Kind == queue.ForHours || gate.Kind == queue.ForSnooze || gate.Kind == queue.ForSequence
}

// dropOthersFailingLanes takes away a batch's load in the lanes of failing types that are not its own.
func (c *census) dropOthersFailingLanes(ctx context.Context, id string, loads []float64) (err error) {
	isOwn := map[string]bool{}
	for i, lane := range c.Lanes {
		taskType := lane.Lane.FailingType()
		if taskType == "" || loads[i] == 0 {
			continue
		}
		if _, known := isOwn[taskType]; !known {
			if isOwn[taskType], err = batch.HasFailingType(ctx, c.q, id, taskType); err != nil {
				return err
			}
		}
		if !isOwn[taskType] {
			loads[i] = 0
		}
	}
	return nil
}

// mostLoaded picks from the census's lanes, given a batch's load in each.
func (c *census) mostLoaded(loads []float64, most int) (lanes []queue.Lane) {
	loadOf := map[queue.Lane]float64{}
	for i, lane := range c.Lanes {
		if loads[i] > 0 {
			lanes, loadOf[lane.Lane] = append(lanes, lane.Lane), loads[i]
		}
	}
	slices.SortStableFunc(lanes, func(a, b queue.Lane) int { return cmp.Compare(loadOf[b], loadOf[a]) })
	return lanes[:min(len(lanes), most)]
}

func lastRetry(batchID string, latestFirst []redis.Z) time.Time {
	for _, retry := range latestFirst {
		id, _ := retry.Member.(string)
		if owner, _, inBatch := batch.ParseTaskID(id); inBatch && owner == batchID {
			return time.Unix(int64(retry.Score), 0)
		}
	}
	return time.Time{}
}
