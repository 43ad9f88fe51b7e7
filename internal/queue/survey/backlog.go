// Package survey reads what waits in the queues, for status. It writes nothing.
package survey

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
)

const (
	// sampledLanes is how many of a limit's oldest lanes are read.
	sampledLanes = 32
	// guessedLanes is how many lanes of a key are tried, besides as many that were seen.
	guessedLanes = 4
)

// Survey reads the figures that lanes keep, over all queues, and changes
// nothing. Its reads are separate commands, so they may be a moment apart.
// It caches some of them, so make a new one for each report. It is safe for concurrent use.
type Survey struct {
	rdb    redis.UniversalClient
	queues []*queue.Queue
	urgent map[queue.Gate]urgentBacklog
}

// New covers the queues that asynq knows of now.
func New(ctx context.Context, rdb redis.UniversalClient, space keys.Space) (*Survey, error) {
	names, err := queue.RegisteredQueues(ctx, rdb)
	if err != nil {
		return nil, fmt.Errorf("list queues: %w", err)
	}
	slices.Sort(names)
	s := &Survey{rdb: rdb}
	for _, name := range names {
		s.queues = append(s.queues, queue.New(rdb, space, name))
	}
	if s.urgent, err = s.readUrgent(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// read runs a pipeline in which a missing key or member is no error.
func (s *Survey) read(ctx context.Context, fill func(redis.Pipeliner)) error {
	pipe := s.rdb.Pipeline()
	fill(pipe)
	cmds, err := pipe.Exec(ctx)
	for i := 0; errors.Is(err, redis.Nil) && i < len(cmds); i++ {
		if cmds[i].Err() != nil {
			err = cmds[i].Err()
		}
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		return fmt.Errorf("read waiting tasks: %w", err)
	}
	return nil
}

// QueueFigures is one queue as a whole.
type QueueFigures struct {
	Name            string
	Paused          bool
	Pending, Active int64
	// Waiting counts parked tasks by limit. A task counts under each of its limits.
	Waiting map[string]int64

	queue *queue.Queue
}

// Queues gives the figures of each queue, by name.
func (s *Survey) Queues(ctx context.Context) ([]QueueFigures, error) {
	type reads struct {
		waiting                 *redis.MapStringStringCmd
		paused, pending, active *redis.IntCmd
	}
	all := make([]reads, len(s.queues))
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			all[i] = reads{
				pipe.HGetAll(ctx, q.Key("waiting")), pipe.Exists(ctx, q.AsynqKey("paused")),
				pipe.LLen(ctx, q.AsynqKey("pending")), pipe.LLen(ctx, q.AsynqKey("active")),
			}
		}
	})
	if err != nil {
		return nil, err
	}
	figures := make([]QueueFigures, len(all))
	for i, r := range all {
		figures[i] = QueueFigures{
			Name: s.queues[i].Name, Paused: r.paused.Val() > 0,
			Pending: r.pending.Val(), Active: r.active.Val(), queue: s.queues[i],
		}
		if figures[i].Waiting, err = countsByLimit(s.queues[i], r.waiting.Val()); err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// countsByLimit decodes a queue's hash "waiting".
func countsByLimit(q *queue.Queue, waiting map[string]string) (counts map[string]int64, err error) {
	counts = map[string]int64{}
	for limit, count := range waiting {
		if counts[unescapeName(limit)], err = strconv.ParseInt(count, 10, 64); err != nil {
			return nil, fmt.Errorf("read waiting tasks of queue %q: %w", q.Name, err)
		}
	}
	return counts, nil
}

// Backlog is what waits under one limit.
type Backlog struct {
	// Oldest is the earliest place of any task; zero if none waits.
	Oldest time.Time
	// Keys counts the keys with tasks waiting, in the queue that has most.
	Keys int64
	// Deepest holds, from each queue, the keys with the most tasks waiting.
	Deepest []string
	// Urgent counts the urgent tasks, in as many lanes as were read.
	Urgent int64

	limit  string
	queues []*queue.Queue // in which tasks wait
	lanes  []queue.Lane
}

// Backlog reads a limit's backlog with up to top keys from each queue.
func (s *Survey) Backlog(ctx context.Context, limit string, top int) (Backlog, error) {
	type reads struct {
		keys    *redis.IntCmd
		deepest *redis.StringSliceCmd
		oldest  *redis.ZSliceCmd
	}
	all := make([]reads, len(s.queues))
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		for i, q := range s.queues {
			all[i] = reads{
				pipe.ZCard(ctx, depthKey(q, limit)),
				pipe.ZRevRange(ctx, depthKey(q, limit), 0, int64(top)-1),
				pipe.ZRangeWithScores(ctx, oldestKey(q, limit), 0, sampledLanes-1),
			}
		}
	})
	if err != nil {
		return Backlog{}, err
	}
	backlog := Backlog{limit: limit}
	for i, r := range all {
		if r.keys.Val() > 0 {
			backlog.queues = append(backlog.queues, s.queues[i])
		}
		backlog.Keys = max(backlog.Keys, r.keys.Val())
		for _, key := range r.deepest.Val() {
			backlog.Deepest = append(backlog.Deepest, unescapeName(key))
		}
		for _, lane := range r.oldest.Val() {
			if place := placeTime(lane.Score); backlog.Oldest.IsZero() || place.Before(backlog.Oldest) {
				backlog.Oldest = place
			}
			backlog.lanes = append(backlog.lanes, queue.ParseLane(fmt.Sprint(lane.Member)))
		}
	}
	for gate, urgent := range s.urgent {
		if name, _ := gate.Split(); name == limit {
			backlog.Urgent += urgent.tasks
		}
	}
	return backlog, nil
}

// guessLanes guesses the lanes that pass a key, since Redis has no index of them.
// A task type has the same limits for every key. So the guess is the lanes that
// were sampled, with this key in place of their own.
func guessLanes(name, key string, samples []queue.Lane) []queue.Lane {
	lanes := []queue.Lane{queue.LaneOf(queue.GateOf(name, key))}
	for _, sample := range samples {
		gates := sample.Gates()
		awaited, awaits := sample.Awaited()
		if awaits {
			gates = append(gates, awaited)
		}
		own := slices.IndexFunc(gates, func(g queue.Gate) bool { limit, _ := g.Split(); return limit == name })
		if own < 0 {
			continue
		}
		_, theirs := gates[own].Split()
		for i, gate := range gates {
			if limit, k := gate.Split(); i == own || k == theirs && k != "" {
				gates[i] = queue.GateOf(limit, key)
			}
		}
		lane := queue.LaneOf(gates...)
		if last := len(gates) - 1; awaits {
			lane = queue.LaneOf(gates[:last]...).Awaiting(gates[last])
		}
		if taskType := sample.FailingType(); taskType != "" {
			lane = lane.Failing(taskType)
		}
		if sample.IsUrgent() {
			lane = lane.Urgent()
		}
		if !slices.Contains(lanes, lane) && (len(lanes) < guessedLanes || lane == sample && len(lanes) < 2*guessedLanes) {
			lanes = append(lanes, lane)
		}
	}
	return lanes
}

// KeyBacklog is what waits under one key of a limit.
type KeyBacklog struct {
	Key     string
	Waiting int64
	Urgent  int64
	// Oldest is the place of the key's oldest task, or zero if none was found.
	Oldest time.Time
	// Tier is the one that the newest task of that task's lane names.
	Tier string
}

// Keys reads the share of a backlog that each of the keys has.
func (s *Survey) Keys(ctx context.Context, backlog Backlog, names []string) ([]KeyBacklog, error) {
	found := make([]KeyBacklog, len(names))
	var lanes []string
	var owners []*KeyBacklog // of each lane
	for i, key := range names {
		urgent := s.urgent[queue.GateOf(backlog.limit, key)]
		found[i] = KeyBacklog{Key: key, Urgent: urgent.tasks}
		for _, lane := range slices.Concat(guessLanes(backlog.limit, key, backlog.lanes), urgent.lanes) {
			lanes, owners = append(lanes, lane.String()), append(owners, &found[i])
		}
	}
	if len(names) == 0 {
		return found, nil
	}
	type reads struct {
		depths, places *redis.FloatSliceCmd
		asks           *redis.SliceCmd
	}
	var all []reads
	err := s.read(ctx, func(pipe redis.Pipeliner) {
		for _, q := range backlog.queues {
			all = append(all, reads{
				readDepths(ctx, pipe, q, backlog.limit, names),
				pipe.ZMScore(ctx, oldestKey(q, backlog.limit), lanes...), pipe.HMGet(ctx, q.Key("asks"), lanes...),
			})
		}
	})
	if err != nil {
		return nil, err
	}
	for _, r := range all {
		for i, depth := range r.depths.Val() {
			found[i].Waiting += int64(depth)
		}
		for i, place := range r.places.Val() {
			if k := owners[i]; place > 0 && (k.Oldest.IsZero() || placeTime(place).Before(k.Oldest)) {
				asks, _ := r.asks.Val()[i].(string)
				ask, _ := queue.Asks(asks).Of(backlog.limit)
				k.Oldest, k.Tier = placeTime(place), ask.Tier
			}
		}
	}
	for i, k := range found {
		found[i].Urgent = min(k.Urgent, k.Waiting) // they were read a moment apart
	}
	return found, nil
}

func depthKey(q *queue.Queue, limit string) string  { return q.Key("depth:" + url.QueryEscape(limit)) }
func oldestKey(q *queue.Queue, limit string) string { return q.Key("oldest:" + url.QueryEscape(limit)) }

// unescapeName decodes one half of a gate.
func unescapeName(escaped string) string {
	name, _, _ := keys.SplitPair(escaped + "=")
	return name
}

func placeTime(score float64) time.Time { return time.UnixMicro(int64(score)) }
