package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A concurrency slot would stand empty for a whole round after each call. So a worker that has just taken a key's last slot
// peeks at the tasks that are next at its gate. When one of its calls ends, a commit starts the one of those whose turn
// it is, and a take moves the slot to it. If the limiter refuses after all, the task is parked again.

const (
	// nextUpLife bounds the age of what the rules said of the tasks.
	nextUpLife = 2 * time.Second
	nextUpSize = 16
)

// nextUp is the tasks that wait at one gate of one queue, in the order of their turns.
type nextUp struct {
	tasks   []*candidate // a pass works on copies
	seenAt  time.Time
	peeking bool
}

// isFresh allows a nil n.
func (n *nextUp) isFresh(now time.Time) bool { return n != nil && now.Sub(n.seenAt) < nextUpLife }

// lastSlotTaker gives a task of the group that was admitted just before its gate ran out of concurrency slots, or nil.
// It gives none while other parties wait for those, since the next slot is then theirs.
func (g *group) lastSlotTaker() *candidate {
	lacksSlot := func(c *candidate) bool {
		return c.verdict.Refusal.Reason == limit.ReasonConcurrency && c.refusedAt() == g.gate && !c.verdict.Prospects.SlotsAreShared
	}
	if i := slices.IndexFunc(g.tasks, lacksSlot); i > 0 && g.tasks[i-1].verdict.Admission != nil {
		return g.tasks[i-1]
	}
	return nil
}

// peekAfter reads the tasks that follow one that has started, unless its slot will outlast them. It needs d.mu.
func (d *Dispatcher) peekAfter(started *candidate, in *queueState, gate queue.Gate, now time.Time) {
	if d.stopping.Err() != nil || usageOf(d.planner.shares.flows, started.flowIn(in)).usualRun > nextUpLife {
		return
	}
	for _, q := range d.planner.queues {
		if next := q.nextUpAt(gate, d.cfg.Slots, now); next != nil && q.wantsPeek(next, gate, now) {
			next.peeking = true
			d.goroutines.Go(func() {
				tasks := d.peek(q, gate)
				d.mu.Lock()
				defer d.mu.Unlock()
				*next = nextUp{tasks: tasks, seenAt: now}
			})
		}
	}
}

// nextUpAt gives nil if no task of the queue can wait at the gate, or if it has entries for the most gates already.
func (q *queueState) nextUpAt(gate queue.Gate, most int, now time.Time) *nextUp {
	maps.DeleteFunc(q.nextUp, func(_ queue.Gate, n *nextUp) bool { return !n.isFresh(now) && !n.peeking })
	if q.nextUp[gate] == nil && q.mayWaitAt(gate) && !q.view.FirstGate.IsZero() && len(q.nextUp) < most {
		q.nextUp[gate] = &nextUp{}
	}
	return q.nextUp[gate]
}

// wantsPeek tells whether what is known is half used or half as old as it may be.
func (q *queueState) wantsPeek(next *nextUp, gate queue.Gate, now time.Time) bool {
	runsLow := len(next.tasks) <= nextUpSize/2 && (next.tasks != nil || q.view.FirstGate == gate)
	return !next.peeking && (runsLow || !next.isFresh(now.Add(nextUpLife/2)))
}

// nextAt gives the queue whose turn it is at a gate, or nil if that is not known.
func (p *planner) nextAt(gate queue.Gate, now time.Time) (first *queueState) {
	for _, q := range p.queues {
		switch next := q.nextUp[gate]; {
		case q.view.FirstGate.IsZero() || !q.mayWaitAt(gate):
		case !next.isFresh(now) || len(next.tasks) == 0 && q.view.FirstGate == gate:
			return nil
		case len(next.tasks) > 0:
			if q.turn = p.level.Rejoin(q.turn, q.offset); first == nil || p.compareTurns(q, first) < 0 {
				first = q
			}
		}
	}
	return first
}

// peek gives no tasks if Redis fails, or if one of them needs more than a start. A round sees to those.
func (d *Dispatcher) peek(q *queueState, gate queue.Gate) []*candidate {
	request := lanes.ClaimRequest{Now: d.now(), Slots: nextUpSize, Peek: gate, WithNewest: d.policy.Load().Rules.Tiered}
	claim, err := d.cfg.Queues[q.name].Store.Claim(d.stopping, request)
	if err != nil || len(claim.Gates) == 0 {
		return nil
	}
	g := groupAtGate(claim.Gates[0], d.examinerAt(claim.Gates[0]))
	if len(slices.Concat(g.misplaced, g.early, g.postponed, g.unknown, g.ending)) > 0 ||
		slices.ContainsFunc(g.tasks, func(c *candidate) bool { return !c.limited() }) {
		return nil
	}
	return g.tasks
}

// passSlot begins a round for the next task at a gate, if this worker knows some and no other work has a claim to its slots. It needs d.mu.
func (d *Dispatcher) passSlot(gate queue.Gate, now time.Time) bool {
	p := d.planner
	q := p.nextAt(gate, now)
	if q == nil || d.stopping.Err() != nil || !p.hasSpareSlot() {
		return false
	}
	var tasks []*candidate
	for _, c := range q.nextUp[gate].tasks {
		if c.policy != d.policy.Load() || !p.shares.refusal(c.flowIn(q), p.shares.free(), true, now).gate.IsZero() {
			break
		}
		tasks = append(tasks, new(*c))
	}
	if tasks == nil {
		return false
	}
	r := p.beginPass(q, now)
	d.goroutines.Go(func() { d.runPass(r, gate, tasks) })
	return true
}

// runPass makes the calls of a round that starts one of some tasks.
func (d *Dispatcher) runPass(r *round, gate queue.Gate, tasks []*candidate) {
	askedAt, dec := time.Now(), d.newDecision(1)
	dec.commit.StartsOne = true
	for _, c := range tasks {
		dec.start(c, gate)
	}
	verdict := make(chan admit.Verdict, 1)
	ask := func(c *candidate) {
		verdict <- d.cfg.Limiter.AdmitBatch(d.stopping, admit.Batch{Party: d.party, IsPassedSlot: true, Tasks: []admit.TaskNeeds{c.taskNeeds()}})[0]
	}
	// If they all ask the same, the limiter need not wait to hear which of them has started.
	alike := !slices.ContainsFunc(tasks, func(c *candidate) bool { return !c.asksLike(tasks[0]) })
	if alike {
		go ask(tasks[0])
	}
	results, after := d.send(r, dec)
	started := slices.IndexFunc(results, func(result lanes.Result) bool { return result.Outcome == lanes.Started })
	c := tasks[max(started, 0)]
	if !alike && started >= 0 {
		ask(c)
	}
	if alike || started >= 0 {
		c.noteVerdict(<-verdict)
	}
	d.update(func(p *planner, now time.Time) { c.seat = p.shares.take(c.flowIn(r.queue), now) })
	d.followUp(r, dec, results, after, 1, askedAt)
	d.update(func(p *planner, now time.Time) {
		p.ended(r, now)
		next := r.queue.nextUp[gate]
		if next != nil && r.started > 0 {
			next.tasks = slices.DeleteFunc(next.tasks, func(other *candidate) bool { return other.from == c.from && other.Place <= c.Place })
			d.peekAfter(c, r.queue, gate, now)
		} else if p.wake(gate, now); next != nil {
			next.seenAt = time.Time{}
		}
	})
}

func (c *candidate) asksLike(other *candidate) bool {
	return c.from == other.from && c.allowance == other.allowance && slices.Equal(c.needs, other.needs)
}
