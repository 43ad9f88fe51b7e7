package survey

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// urgentLanesRead is about how many of a queue's urgent lanes are counted. Redis keeps no sum of them.
const urgentLanesRead = 1000

// urgentBacklog is the urgent work that must pass one gate, wherever it waits now.
type urgentBacklog struct {
	lanes []queue.Lane
	tasks int64
}

// readUrgent finds the lanes at urgent gates, and gives them by each gate that they pass.
func (s *Survey) readUrgent(ctx context.Context) (map[queue.Gate]urgentBacklog, error) {
	gates := make([]*redis.StringSliceCmd, len(s.queues))
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			gates[i] = pipe.ZRange(ctx, q.Key("urgent"), 0, urgentLanesRead-1)
		}
	})
	if err != nil {
		return nil, err
	}
	lanes := make([][]*redis.StringSliceCmd, len(s.queues))
	err = s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			for _, gate := range gates[i].Val() {
				// Many gates have a lane each, or a few shared gates have many.
				most := max(urgentLanesRead/len(gates[i].Val()), 2)
				lanes[i] = append(lanes[i], pipe.ZRange(ctx, q.Key("gate:"+gate), 0, int64(most)-1))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	lengths := map[QueueLane]*redis.IntCmd{}
	err = s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			for _, atGate := range lanes[i] {
				for _, name := range atGate.Val() {
					lane := QueueLane{q, queue.ParseLane(name)}
					lengths[lane] = pipe.ZCard(ctx, lane.key())
				}
			}
		}
	})
	urgent := map[queue.Gate]urgentBacklog{}
	for lane, length := range lengths {
		for _, gate := range lane.Lane.Gates() {
			urgent[gate] = urgentBacklog{append(urgent[gate].lanes, lane.Lane), urgent[gate].tasks + length.Val()}
		}
	}
	return urgent, err
}
