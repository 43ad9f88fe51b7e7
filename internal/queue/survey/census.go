package survey

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

const (
	// The limits of a queue share lanesRead, and each gets from fewestLanes to mostLanes of it.
	lanesRead, fewestLanes, mostLanes = 512, 4, 256
	// endsRead is how many of the gates that sleep longest are read, and of a batch's longest lanes.
	endsRead = 16
	// urgentLanes and openBatches bound two more kinds of lane that a sample would miss.
	urgentLanes, openBatches = 50, 50
)

// A Focus names what a census must cover, however many lanes there are.
type Focus struct {
	Gates   []queue.Gate
	Lanes   []QueueLane
	Batches []string
	// Suspects gives the keys that may take long with few tasks. It is asked only if there are too many lanes to read.
	Suspects func() ([]queue.Gate, error)
}

// A Census describes the lanes of one queue from their counts, and reads no task. Where a limit
// has too many lanes, it has those that are likely to end last, and a sample that stands for the others.
type Census struct {
	Lanes   []*LaneFigures
	Pending int64
	// Waiting counts the parked tasks by limit, and Depths by key, at the same moment as Lanes.
	Waiting map[string]int64
	Depths  map[queue.Gate]int64
	Batches map[string]BatchFigures
}

// LaneFigures is one lane.
type LaneFigures struct {
	Lane  queue.Lane
	Tasks int64
	// Asks is empty if an earlier release parked all the lane's tasks.
	Asks queue.Asks
	// NotBefore is set for a task that waits alone.
	NotBefore time.Time
	// Copies is how many lanes this one stands for.
	Copies float64
	// Partial means that no lane of a key was found. This one has the key's tasks, and lacks their other limits.
	Partial bool

	sampled bool
}

// A census is a Census in the making.
type census struct {
	*Survey
	Census
	q *queue.Queue
	// chosen has the lanes to read, and whether each is only part of a sample. Some are guesses, and may not exist.
	chosen map[queue.Lane]bool
	// named are the keys that were picked from the crowds.
	named []queue.Gate
	// crowds are the limits with too many lanes to read, smallest first.
	crowds []crowd
}

type crowd struct {
	limit   string
	lanes   int64
	sample  []queue.Lane
	deepest []string
}

// Census makes a number of reads that grows with the focus, and not with the tasks or keys that wait.
func (s *Survey) Census(ctx context.Context, q QueueFigures, focus Focus) (Census, error) {
	c := &census{Survey: s, q: q.queue, chosen: map[queue.Lane]bool{}}
	err := c.choose(ctx, slices.Sorted(maps.Keys(q.Waiting)), focus)
	if err == nil {
		err = c.measure(ctx)
	}
	if err == nil {
		c.extrapolate()
		c.Batches, err = c.readBatches(ctx, focus.Batches)
	}
	return c.Census, err
}

func (c *census) name(lanes ...queue.Lane) {
	for _, lane := range lanes {
		c.chosen[lane] = false
	}
}

func asLanes(names []string) []queue.Lane {
	lanes := make([]queue.Lane, len(names))
	for i, name := range names {
		lanes[i] = queue.ParseLane(name)
	}
	return lanes
}

// choose settles which lanes to read.
func (c *census) choose(ctx context.Context, limits []string, focus Focus) error {
	most := min(max(lanesRead/max(len(limits), 1), fewestLanes), mostLanes)
	counts := make([]*redis.IntCmd, len(limits))
	samples, deepest := make([]*redis.StringSliceCmd, len(limits)), make([]*redis.StringSliceCmd, len(limits))
	var batches, asleep *redis.StringSliceCmd
	var ofBatches []*redis.StringSliceCmd
	err := c.read(ctx, func(pipe redis.Pipeliner) {
		batches, asleep = pipe.ZRevRange(ctx, c.q.Key("batches:open"), 0, openBatches-1), pipe.ZRevRange(ctx, c.q.Key("due"), 0, endsRead-1)
		for _, id := range focus.Batches {
			ofBatches = append(ofBatches, pipe.ZRevRange(ctx, c.q.Key("batch-lanes:"+id), 0, endsRead-1))
		}
		for i, limit := range limits {
			counts[i], samples[i] = pipe.ZCard(ctx, oldestKey(c.q, limit)), pipe.ZRandMember(ctx, oldestKey(c.q, limit), most)
			deepest[i] = pipe.ZRevRange(ctx, depthKey(c.q, limit), 0, int64(most/8))
		}
	})
	if err != nil {
		return err
	}
	for i, limit := range limits {
		if lanes := asLanes(samples[i].Val()); counts[i].Val() > int64(most) {
			c.crowds = append(c.crowds, crowd{limit, counts[i].Val(), lanes, deepest[i].Val()})
		} else {
			c.name(lanes...)
		}
	}
	for _, id := range slices.Concat(batches.Val(), focus.Batches) {
		c.name(batch.Lane(id))
	}
	for _, lanes := range ofBatches {
		c.name(asLanes(lanes.Val())...)
	}
	for _, lane := range focus.Lanes {
		c.name(lane.Lane)
	}
	if len(c.crowds) == 0 {
		return nil
	}
	gates, err := focus.Suspects()
	for _, gate := range asleep.Val() {
		gates = append(gates, queue.ParseGate(gate).Main())
	}
	c.chooseInCrowds(slices.Concat(gates, focus.Gates))
	return err
}

// chooseInCrowds names the urgent lanes, and those of the gates and of the deepest keys. The samples stand for the rest.
func (c *census) chooseInCrowds(gates []queue.Gate) {
	slices.SortStableFunc(c.crowds, func(a, b crowd) int { return cmp.Compare(a.lanes, b.lanes) })
	var urgent []queue.Lane
	for _, backlog := range c.urgent {
		urgent = append(urgent, backlog.lanes...)
	}
	c.name(urgent[:min(len(urgent), urgentLanes)]...)
	for _, crowd := range c.crowds {
		var keys []string
		for _, key := range crowd.deepest {
			keys = append(keys, unescapeName(key))
		}
		for _, gate := range gates {
			if limit, key := gate.Split(); limit == crowd.limit {
				keys = append(keys, key)
			}
		}
		for _, key := range keys {
			c.named = append(c.named, queue.GateOf(crowd.limit, key))
			c.name(guessLanes(crowd.limit, key, crowd.sample)...)
		}
		for _, lane := range crowd.sample {
			if _, chosen := c.chosen[lane]; !chosen {
				c.chosen[lane] = true
			}
		}
	}
}

// measure reads all the counts in one round trip, so that they agree.
func (c *census) measure(ctx context.Context) error {
	lanes := slices.SortedFunc(maps.Keys(c.chosen), queue.Lane.Compare)
	names, gates := []string{""}, slices.Clone(c.named) // HMGET needs a field
	for _, lane := range lanes {
		names, gates = append(names, lane.String()), append(gates, lane.Gates()...)
	}
	keys := map[string][]string{}
	for _, gate := range slices.Compact(slices.SortedFunc(slices.Values(gates), queue.Gate.Compare)) {
		if limit, key := gate.Split(); limit != "" {
			keys[limit] = append(keys[limit], key)
		}
	}
	var (
		waiting      *redis.MapStringStringCmd
		pending      *redis.IntCmd
		asks         *redis.SliceCmd
		lengths, due = make([]*redis.IntCmd, len(lanes)), map[queue.Lane]*redis.FloatCmd{}
		depths       = map[string]*redis.FloatSliceCmd{}
	)
	err := c.read(ctx, func(pipe redis.Pipeliner) {
		waiting, pending, asks = pipe.HGetAll(ctx, c.q.Key("waiting")), pipe.LLen(ctx, c.q.AsynqKey("pending")), pipe.HMGet(ctx, c.q.Key("asks"), names...)
		for limit := range keys {
			depths[limit] = readDepths(ctx, pipe, c.q, limit, keys[limit])
		}
		for i, lane := range lanes {
			lengths[i] = pipe.ZCard(ctx, QueueLane{c.q, lane}.key())
			if own, alone := ownGate(lane); alone {
				due[lane] = pipe.ZScore(ctx, c.q.Key("due"), own.String())
			}
		}
	})
	if err != nil {
		return err
	}
	c.Pending, c.Depths = pending.Val(), map[queue.Gate]int64{}
	for limit := range keys {
		for i, key := range keys[limit] {
			c.Depths[queue.GateOf(limit, key)] = int64(depths[limit].Val()[i])
		}
	}
	for i, lane := range lanes {
		text, _ := asks.Val()[i+1].(string)
		figures := &LaneFigures{Lane: lane, Tasks: lengths[i].Val(), Asks: queue.Asks(text), Copies: 1, sampled: c.chosen[lane]}
		if due[lane] != nil {
			figures.NotBefore = placeTime(due[lane].Val())
		}
		if figures.Tasks > 0 {
			c.Lanes = append(c.Lanes, figures)
		}
	}
	c.Waiting, err = countsByLimit(c.q, waiting.Val())
	return err
}

// ownGate gives the gate of a task that waits alone.
func ownGate(lane queue.Lane) (gate queue.Gate, alone bool) {
	gates := lane.Gates()
	last := gates[len(gates)-1]
	return last, last.Kind == queue.ForTask
}

func readDepths(ctx context.Context, pipe redis.Pipeliner, q *queue.Queue, limit string, keys []string) *redis.FloatSliceCmd {
	members := make([]string, len(keys))
	for i, key := range keys {
		members[i] = url.QueryEscape(key)
	}
	return pipe.ZMScore(ctx, depthKey(q, limit), members...)
}

// extrapolate lets each sampled lane stand for so many that its limit's total comes out right.
func (c *census) extrapolate() {
	found := map[queue.Gate]bool{}
	for _, lane := range c.Lanes {
		for _, gate := range lane.Lane.Gates() {
			found[gate] = true
		}
	}
	for _, gate := range c.named {
		if !found[gate] && c.Depths[gate] > 0 {
			c.Lanes, found[gate] = append(c.Lanes, &LaneFigures{Lane: queue.LaneOf(gate), Tasks: c.Depths[gate], Copies: 1, Partial: true}), true
		}
	}
	// A lane that is in several crowds gets its copies from the smallest.
	for _, crowd := range c.crowds {
		var sample []*LaneFigures
		left, inSample := float64(c.Waiting[crowd.limit]), 0.0
		for _, lane := range c.Lanes {
			switch {
			case !slices.ContainsFunc(lane.Lane.Gates(), func(g queue.Gate) bool { limit, _ := g.Split(); return limit == crowd.limit }):
			case lane.sampled:
				sample, inSample = append(sample, lane), inSample+float64(lane.Tasks)
			default:
				left -= float64(lane.Tasks) * lane.Copies
			}
		}
		for _, lane := range sample {
			lane.Copies, lane.sampled = max(left/inSample, 1), false
		}
	}
}
