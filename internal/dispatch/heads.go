package dispatch

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
)

// When a round is slow, later ones go ahead with the queue's next pending tasks. This file keeps those from overtaking it in its lanes.

type queueLane struct {
	queue *queueState
	lane  queue.Lane
}

// A laneHead is a round's hold on the oldest pending tasks of a lane, until their commit. It is guarded by d.mu.
type laneHead struct {
	queueLane
	round *round
	// passed means that the limiter has admitted them all.
	passed bool
	// heldGate is where later tasks wait for the round, if any do.
	heldGate queue.Gate
}

// holdsUp tells whether later tasks must wait. Behind tasks that have passed, they need not unless the commit is late.
func (h *laneHead) holdsUp() bool { return !h.passed || h.round.wasLate }

// keepOrder makes each group the head of its lane. If an earlier round is, the group's tasks are parked unasked, where their places keep the order.
func (d *Dispatcher) keepOrder(r *round, groups []*group) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range groups {
		if len(g.tasks) == 0 || !d.mayWait(g.tasks[0]) {
			continue
		}
		lane := queueLane{r.queue, g.tasks[0].lane()}
		head := d.heads[lane]
		if head == nil || !head.holdsUp() {
			g.head = &laneHead{queueLane: lane, round: r}
			d.heads[lane] = g.head
			continue
		}
		first := g.tasks[0].needs[0]
		refusal := limit.Refusal{Limit: first.Limit, Key: first.Key, Reason: reasonLine, RetryAfter: retryPause}
		// With several keys, the slow one may not be this gate's, and other lanes there must not wait for it.
		if gate := lane.lane.WaitsAt(gateOf(refusal)); len(g.tasks[0].needs) == 1 && d.planner.holdGate(gate, head.round) {
			head.heldGate, refusal.RetryAfter = gate, time.Microsecond
		}
		for _, c := range g.tasks {
			c.verdict.Refusal = refusal
		}
		d.planner.keepFromLowerQueues(r, len(g.tasks))
	}
}

// placesInLateRounds gives the places of pending tasks, by ID. A round may outlast its claims, and its tasks are then claimed again.
func (p *planner) placesInLateRounds(q *queueState) (places map[string]int64) {
	for r := range p.rounds {
		if r.queue != q || !r.wasLate {
			continue
		}
		if places == nil {
			places = map[string]int64{}
		}
		for _, task := range r.pending {
			places[task.ID] = task.Place
		}
	}
	return places
}

// notePassed needs d.mu.
func notePassed(groups []*group) {
	for _, g := range groups {
		if g.head != nil {
			g.head.passed = true
		}
	}
}

// releaseHeads comes after the groups' commit.
func (d *Dispatcher) releaseHeads(groups []*group) {
	d.mu.Lock()
	var freedGate bool
	for _, g := range groups {
		if g.head == nil {
			continue
		}
		if d.heads[g.head.queueLane] == g.head {
			delete(d.heads, g.head.queueLane)
		}
		if gate := g.head.heldGate; !gate.IsZero() && d.planner.busyGates[gate] == g.head.round {
			delete(d.planner.busyGates, gate)
			freedGate = true
		}
	}
	d.mu.Unlock()
	if freedGate {
		d.update(func(*planner, time.Time) {})
	}
}
