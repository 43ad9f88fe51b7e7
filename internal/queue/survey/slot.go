package survey

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// WaitsForSlot tells whether a parked task of this type waits until a worker can spare it a slot.
func (s *Survey) WaitsForSlot(ctx context.Context, p Position, taskType string) (bool, error) {
	if p.Lane == queue.NoLimitLane(taskType) {
		return true, nil
	}
	var turns []*redis.FloatCmd
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		// The tasks of a batch that have no limits wait in the batch's lane, but hold slots as their type does.
		for _, blamed := range []queue.Lane{{}, p.Lane.Plain(), queue.NoLimitLane(taskType)} {
			gate := queue.SlotGate(taskType, blamed)
			turns = append(turns, pipe.ZScore(ctx, p.queue.Key("gate:"+gate.String()), p.Lane.String()))
		}
	})
	return err == nil && slices.ContainsFunc(turns, func(turn *redis.FloatCmd) bool { return turn.Err() == nil }), err
}
