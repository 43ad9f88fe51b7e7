package dispatch

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A task that may not take a slot (shares.go) is refused before the limiter is asked, and its lane goes to a slot gate.
//
// One worker's slots say nothing of another's. So a slot gate is like a type gate: it is seldom due,
// every view shows it, and each worker claims from it whenever its own slots allow.

// ReasonSlot is why a task waits that has to leave a worker's free slots to others.
const ReasonSlot limit.Reason = "slot"

// slotGateSleep matters only if there are more slot gates than a view shows.
const slotGateSleep = 30 * time.Second

func (c *candidate) flowIn(q *queueState) flow {
	return flow{q, queue.SlotGate(c.taskType, c.lane().Plain())}
}

// seatTasks gives a seat to each task that may have one, and refuses the others.
func (d *Dispatcher) seatTasks(r *round, groups []*group) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for _, g := range groups {
		d.planner.shares.seatGroup(r.queue, g, now)
	}
}

func (s *shares) seatGroup(q *queueState, g *group, now time.Time) {
	parked, anySeated := !g.gate.IsZero(), false
	stopped := map[queue.Lane]slotRefusal{} // no task may pass an earlier one of its lane
	g.tasks = slices.DeleteFunc(g.tasks, func(c *candidate) (left bool) {
		if c.refused() {
			return false
		}
		lane := c.from
		if !parked {
			lane = c.lane()
		}
		f := c.flowIn(q)
		refusal, isStopped := stopped[lane]
		if !isStopped {
			if refusal = s.refusal(f, s.free(), parked, now); refusal.gate.IsZero() {
				c.seat, anySeated = s.take(f, now), true
				return false
			}
			// The seats before it may yet be given back, and the gate's next claim will show that.
			refusal.mayPass = refusal.mayPass || parked && anySeated && g.gate.Kind != queue.ForSlot
			stopped[lane] = refusal
		}
		if refusal.mayPass {
			g.surplus, g.hasMore, g.leftSome = append(g.surplus, c), true, true
		} else {
			c.slotGate, c.verdict.Refusal = refusal.gate, limit.Refusal{Reason: ReasonSlot, RetryAfter: slotGateSleep}
		}
		return refusal.mayPass
	})
}

// sendHome takes lanes whose tasks do well from a slot gate back to their limits, where they take turns with all others.
// Slow ones stay at their type's gate, since they would be sent there again at once.
func (d *Dispatcher) sendHome(dec *decision, g *group) {
	if g.gate.Kind != queue.ForSlot || g.leftSome || g.anyRefused() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for _, c := range g.tasks {
		own := c.seat.flow
		staysInTurn := g.gate == queue.SlotGate(c.taskType, queue.Lane{}) && !own.wasQuick
		if !c.limited() || own.isSuspect(now) || staysInTurn {
			continue
		}
		move := lanes.LaneMove{Lane: c.from, From: g.gate, To: c.from.WaitsAt(c.firstGate()), Due: dec.now}
		if !slices.Contains(dec.commit.Lanes, move) {
			dec.commit.Lanes = append(dec.commit.Lanes, move)
		}
	}
}

func (c *candidate) firstGate() queue.Gate { return c.lane().Gates()[0] }

// unseat gives back the seats of a commit's tasks, but for those that run.
func (s *shares) unseat(tasks []*candidate, running []*Pickup) {
	for _, p := range running {
		p.seat, p.task.seat = p.task.seat, nil
	}
	for _, c := range tasks {
		if c.seat != nil {
			s.giveBack(c.seat)
			c.seat = nil
		}
	}
}

// slotGatesAmong picks the slot gates whose tasks this worker can run. Their order is random, since a claim serves the first.
func (d *Dispatcher) slotGatesAmong(gates []queue.Gate) (slotGates []queue.Gate) {
	for _, gate := range gates {
		if gate.Kind == queue.ForSlot && d.setup.Load().Type(gate.Name).Known {
			slotGates = append(slotGates, gate)
		}
	}
	rand.Shuffle(len(slotGates), func(i, j int) { slotGates[i], slotGates[j] = slotGates[j], slotGates[i] })
	return slotGates
}

// openSlotGates gives the queue's slot gates whose tasks could have one of so many free slots.
func (p *planner) openSlotGates(q *queueState, free int, now time.Time) (gates []queue.Gate) {
	for _, gate := range q.view.slotGates {
		if free > 0 && p.shares.opens(q, gate, free, now) {
			gates = append(gates, gate)
		}
	}
	return gates
}

// wantedGates gives the gates that this worker claims from whether they are due or not.
func (p *planner) wantedGates(q *queueState, now time.Time) []queue.Gate {
	return append(p.openSlotGates(q, p.shares.free(), now), q.view.knownTypes...)
}

// weightAt gives the task's weight at a gate, or 0 if it has none. At a slot gate it keeps the weight that it has at its limits.
func (d *Dispatcher) weightAt(c *candidate, gate queue.Gate) (weight float64) {
	if gate.Kind != queue.ForSlot {
		name, key := gate.Split()
		return d.cfg.Limiter.WeightAt(c.needs, name, key)
	}
	for _, need := range c.needs {
		weight = max(weight, d.cfg.Limiter.WeightAt(c.needs, need.Limit, need.Key))
	}
	return weight
}
