package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// This file has what the planner is told, in the order in which a round meets it.

// claimFailed leaves the queue alone for a moment. No other queue is held up.
func (p *planner) claimFailed(r *round, now time.Time) {
	q := r.queue
	q.saw(view{roundTrip: q.view.roundTrip}, now)
	q.answered(r)
	q.retryAt, q.viewIsStale = now.Add(retryPause), true
	for _, gate := range r.request.Wake {
		q.addWake(gate, now)
	}
}

// claimed frees the slots that the claim did not fill.
func (p *planner) claimed(r *round, c lanes.Claim, v view, now time.Time) {
	q := r.queue
	if q.seenAt.IsZero() { // Redis answers, so the other first looks need no more patience than usual
		for _, other := range p.queues {
			if other.seenAt.IsZero() && other.looking != nil {
				other.looking.lapsesAt = now.Add(basePatience + 6*v.roundTrip)
			}
		}
	}
	q.saw(v, now)
	q.answered(r)
	if r.isProbe {
		p.probeAnswered(r, now)
	}
	if len(c.Pending) == 0 {
		p.pendingDecided(r)
	} else {
		q.watch.won()
	}
	p.releaseGates(r)
	filled := c.PendingQuota
	r.used = c.PendingQuota
	for _, g := range c.Gates {
		filled += g.Quota
		r.gates = append(r.gates, g.Gate)
		if !g.Open {
			p.busyGates[g.Gate] = r
		}
	}
	if filled == 0 && len(c.Pending) == 0 && r.request.Slots > 0 {
		q.restUntil = now.Add(shortestPoll)
	}
	r.booked, r.kept, r.foundGate = min(r.booked, filled), min(r.kept, filled), len(c.Gates) > 0
	p.resume(r, now)
}

// pendingDecided lets another round claim the queue's pending tasks.
func (p *planner) pendingDecided(r *round) {
	if r.queue.deciding == r {
		r.queue.deciding = nil
	}
}

// confirm swaps the slots that a round had for some tasks for slots to start the wanted number in.
// It gives how many those are, which is fewer if the round was so slow that its slots went to others.
func (p *planner) confirm(r *round, had, wanted int, now time.Time) (slots int) {
	p.dropLapsedBookings(now)
	left := min(had, r.booked-r.sent)
	r.booked, r.kept = r.booked-left, max(r.kept-(had-left), 0)
	slots = min(wanted, max(p.freeSlots(), 0))
	r.booked += slots
	p.keepFromLowerQueues(r, wanted-slots)
	r.lapsesAt = now.Add(p.patience(r.queue))
	return slots
}

// confirmForCommit also keeps the slots for that commit. After a lapse, the round's next commit would take them for its own.
func (p *planner) confirmForCommit(r *round, had, wanted int, now time.Time) (slots int) {
	slots = p.confirm(r, had, wanted, now)
	r.sent += slots
	return slots
}

// committing comes as a commit is sent.
func (p *planner) committing(r *round) {
	r.queue.unanswered++
	r.queue.overdueAt = r.lapsesAt
}

// committed turns the confirmed slots into running tasks. It gives
// how many of the started tasks have a slot, which is all unless Redis was slow.
func (p *planner) committed(r *round, c lanes.Commit, v view, confirmed, started int, now time.Time) (running int) {
	r.sent = max(r.sent-confirmed, 0)
	running = p.confirm(r, confirmed, started, now)
	r.booked -= running
	p.running += running
	q := r.queue
	q.saw(v, now)
	q.retryAt, q.unanswered = time.Time{}, 0
	for _, other := range p.queues { // any of them may have been kept from this commit's gates
		other.restUntil = time.Time{}
	}
	r.started += started
	r.moved = r.moved || slices.ContainsFunc(c.Moves, func(m lanes.Move) bool { return !m.From.IsZero() && m.Action != lanes.Leave })
	for _, g := range c.Gates {
		r.gates = slices.DeleteFunc(r.gates, func(gate queue.Gate) bool { return gate == g.Gate })
		// Tasks that found no slot are sent back before the round ends, and the next ones must not pass them.
		if p.busyGates[g.Gate] == r && running == started {
			delete(p.busyGates, g.Gate)
		}
		delete(p.openUntil, g.Gate)
		if g.Width.Open {
			p.share(p.openUntil, g.Gate, now.Add(p.patience(q)), now)
		}
	}
	if len(r.gates) == 0 { // before the next plan decides whose turn it is at them
		r.chargeForUse()
	}
	return running
}

// gateSleeps keeps the worker's other queues from asking a gate that has just refused one of them.
func (p *planner) gateSleeps(refused *queueState, gate queue.Gate, until, now time.Time) {
	delete(p.openUntil, gate)
	p.share(p.asleepUntil, gate, now.Add(min(until.Sub(now)-refused.view.roundTrip, longestSleep)), now)
}

// share notes something of a gate for the worker's other queues. Only each queue's first
// gate is looked up, so a few entries for each queue are enough.
func (p *planner) share(known map[queue.Gate]time.Time, gate queue.Gate, until, now time.Time) {
	if len(p.queues) == 1 || gate.IsUrgent() { // the limiter decides between urgent queues
		return
	}
	if len(known) > 2*len(p.queues) {
		maps.DeleteFunc(known, func(_ queue.Gate, until time.Time) bool { return until.Before(now) })
	}
	if _, present := known[gate]; present || len(known) <= 4*len(p.queues) {
		known[gate] = until
	}
}

// ended comes last in every round.
func (p *planner) ended(r *round, now time.Time) {
	q := r.queue
	delete(p.rounds, r)
	p.releaseGates(r)
	p.pendingDecided(r)
	q.inProgress--
	r.chargeForUse()
	// With other rounds of its own under way, it may have been those that were first.
	cameTooLate := !r.foundGate && q.inProgress == 0 && len(r.request.Skip) == 0 && (r.cameForGate || r.request.Slots > 0 && q.view.Claimed > 0)
	wokeForNothing := r.foundGate && len(r.request.Wake) > 0
	switch {
	case r.foundGate && (r.started > 0 || r.moved || !wokeForNothing):
		p.lag = 0
	case cameTooLate && 2*q.view.FirstWidth.Tasks > p.slots: // so much is opening that the winner may run out of slots
		p.lag, p.lostAt = firstLag, now
	case cameTooLate:
		p.lag, p.lostAt = min(max(p.lag*lagGrowth, firstLag), maxLag), now
	case wokeForNothing: // this worker was the first, and the next room may be kept for it only briefly
		p.lag, p.lostAt = firstLag, now
	}
}

// holdGate keeps other rounds from a gate, and tells false if one has it already.
func (p *planner) holdGate(gate queue.Gate, r *round) bool {
	if p.busyGates[gate] == nil {
		p.busyGates[gate] = r
	}
	return p.busyGates[gate] == r
}

func (p *planner) releaseGates(r *round) {
	maps.DeleteFunc(p.busyGates, func(_ queue.Gate, by *round) bool { return by == r })
}

// slotFreed comes when asynq begins to record a task's end. The next task takes a few
// round trips to start, so that write need not be waited for.
func (p *planner) slotFreed() { p.running-- }

// parked says that this worker has deferred a running task, which the queue's view does not show.
func (p *planner) parked(q *queueState, gate queue.Gate, due, now time.Time) {
	q.viewIsStale = true
	if q.view.FirstGate.IsZero() {
		q.view.FirstGate, q.view.FirstWidth, q.view.firstDue = gate, lanes.DefaultWidth, due
	}
}

// wake says that room may have opened early at a gate.
func (p *planner) wake(gate queue.Gate, now time.Time) {
	delete(p.asleepUntil, gate)
	for _, q := range p.queues {
		if q.mayWaitAt(gate) {
			q.addWake(gate, now)
		}
	}
}

// wakeForOwnUse is wake for room that only this worker knows of yet. It need not lag, or look before it claims.
func (p *planner) wakeForOwnUse(gate queue.Gate, now time.Time) {
	p.wake(gate, now)
	p.lag = 0
	for _, q := range p.queues {
		if q.view.FirstGate == gate {
			q.view.firstDue = now
		}
	}
}
