package survey

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// A QueueLane is a lane together with the queue that it is in.
type QueueLane struct {
	queue *queue.Queue
	Lane  queue.Lane
}

// Queue names the lane's queue.
func (l QueueLane) Queue() string { return l.queue.Name }

func (l QueueLane) key() string { return l.queue.Key("lane:" + l.Lane.String()) }

// Position is where a task is.
type Position struct {
	QueueLane
	// Rank is 1 for the first task of the lane. If the task is not parked, it is 0
	// and only the queue is set.
	Rank  int64
	Since time.Time
	// HeldAt is the gate at which the lane waits.
	HeldAt queue.Gate
	// Behind is the share of the lanes there that have their turn no later than this one.
	Behind float64
	Asks   queue.Asks
	// Expires, MergedInto and Cancelled are set wherever the task is, if it has them.
	Expires    time.Time
	MergedInto string
	Cancelled  bool
}

// Find looks for a task in every queue. If several have the ID, one in which
// the task is parked comes first.
func (s *Survey) Find(ctx context.Context, id string) (position Position, found bool, err error) {
	tasks := make([]*redis.SliceCmd, len(s.queues))
	err = s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			tasks[i] = pipe.HMGet(ctx, q.AsynqKey("t:"+id), "state", "sluice", "sluice_expiry", "sluice_merged", "sluice_cancelled")
		}
	})
	if err != nil {
		return Position{}, false, err
	}
	for i, task := range tasks {
		state, _ := task.Val()[0].(string)
		mark, _ := task.Val()[1].(string)
		expiry, _ := task.Val()[2].(string)
		mergedInto, _ := task.Val()[3].(string)
		var expires time.Time
		if at := queue.ParseExpiry(expiry).At; at > 0 {
			expires = time.UnixMicro(at)
		}
		if lane := queue.ParseMark(mark).Lane; state == "scheduled" && !lane.IsZero() {
			position, err = s.positionIn(ctx, QueueLane{s.queues[i], lane}, id)
			position.Expires = expires
			return position, true, err
		}
		if state != "" && !found {
			position, found = Position{QueueLane: QueueLane{queue: s.queues[i]}, Expires: expires, MergedInto: mergedInto, Cancelled: task.Val()[4] != nil}, true
		}
	}
	return position, found, nil
}

func (s *Survey) positionIn(ctx context.Context, lane QueueLane, id string) (Position, error) {
	gates := lane.Lane.Gates()
	if awaited, awaits := lane.Lane.Awaited(); awaits {
		gates = append(gates, awaited)
	}
	own := len(gates)
	for _, gate := range gates[:own] { // a lane that a whole limit holds waits at its empty key
		if gate.Kind == queue.ForLimit && gate.Key != "" {
			gates = append(gates, queue.GateOf(gate.Limit, ""))
		}
	}
	var (
		rank      *redis.IntCmd
		place     *redis.FloatCmd
		asks      *redis.StringCmd
		turns     = make([]*redis.IntCmd, len(gates))
		rivals    = make([]*redis.IntCmd, len(gates))
		sideGates = make([]*redis.IntCmd, len(gates))
	)
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		place, rank = pipe.ZScore(ctx, lane.key(), id), pipe.ZRank(ctx, lane.key(), id)
		asks = pipe.HGet(ctx, lane.queue.Key("asks"), lane.Lane.String())
		for i, gate := range gates {
			line := lane.queue.Key("gate:" + lane.Lane.WaitsAt(gate).String())
			turns[i], rivals[i] = pipe.ZRank(ctx, line, lane.Lane.String()), pipe.ZCard(ctx, line)
			sideGates[i] = pipe.Exists(ctx, lane.queue.Key("side:"+gate.String()))
		}
	})
	if err != nil || place.Err() != nil || rank.Err() != nil {
		return Position{QueueLane: QueueLane{queue: lane.queue}}, err
	}
	held := slices.IndexFunc(turns, func(turn *redis.IntCmd) bool { return turn.Err() == nil })
	if held < 0 { // the lane stands at a side gate
		held = max(0, slices.IndexFunc(sideGates[:own], func(exists *redis.IntCmd) bool { return exists.Val() == 1 }))
	}
	return Position{
		QueueLane: lane, Rank: rank.Val() + 1, Since: placeTime(place.Val()), HeldAt: gates[held],
		Behind: float64(turns[held].Val()+1) / float64(max(rivals[held].Val(), 1)), Asks: queue.Asks(asks.Val()),
	}, nil
}
