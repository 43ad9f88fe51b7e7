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
// peeks at the tasks that are next at its gate. When one of its calls ends, a commit starts the first of those that is still
// waiting, and at the same time a take moves the slot to it.
//
// If that take is refused, the task is parked again, and the next may have passed it meanwhile. So a slot is passed
// on only while a refusal is unlikely: the tasks all ask the same, their rates have room, and no other party waits.

const (
	// nextUpLife bounds the age of what the rules said of the tasks.
	nextUpLife = 2 * time.Second
	nextUpSize = 16
	// passingRoom is how many more such tasks the rates must have room for.
	passingRoom = 8
)

// nextUp is the tasks that wait at one gate of one queue, in the order of their turns.
type nextUp struct {
	tasks   []*candidate // a pass works on copies
	seenAt  time.Time
	peeking bool
}

// isFresh allows a nil n.
func (n *nextUp) isFresh(now time.Time) bool { return n != nil && now.Sub(n.seenAt) < nextUpLife }

// lastSlotTaker gives the task that took the last concurrency slot at the group's gate, if slots may be passed on there.
func (g *group) lastSlotTaker() *candidate {
	admitted := slices.IndexFunc(g.tasks, (*candidate).refused)
	if admitted < 0 {
		admitted = len(g.tasks)
	}
	if admitted == 0 || g.hasOtherLanes || !areAlike(g.tasks) {
		return nil
	}
	taker := g.tasks[admitted-1]
	// Calls that end together can leave just as many slots as a round has tasks, so that none is refused.
	wasLast := g.hasMore && taker.verdict.Room == 0
	if admitted < len(g.tasks) {
		next := g.tasks[admitted]
		wasLast = next.verdict.Refusal.Reason == limit.ReasonConcurrency && next.refusedAt() == g.gate
	}
	if !wasLast || taker.verdict.Prospects.SlotsAreShared || taker.verdict.RoomInRates < passingRoom {
		return nil
	}
	return taker
}

func areAlike(tasks []*candidate) bool {
	return !slices.ContainsFunc(tasks, func(c *candidate) bool {
		first := tasks[0]
		return !c.limited() || c.from != first.from || c.allowance != first.allowance || !slices.Equal(c.needs, first.needs)
	})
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
				tasks, passable := d.peek(q, gate)
				d.mu.Lock()
				defer d.mu.Unlock()
				if *next = (nextUp{}); passable {
					*next = nextUp{tasks: tasks, seenAt: now}
				}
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

// peek tells false if Redis fails, or if the tasks need more than a slot. A round sees to those.
func (d *Dispatcher) peek(q *queueState, gate queue.Gate) (tasks []*candidate, passable bool) {
	request := lanes.ClaimRequest{Now: d.now(), Slots: nextUpSize, Peek: gate, WithNewest: d.setup.Load().Rules.Tiered}
	claim, err := d.cfg.Queues[q.name].Store.Claim(d.stopping, request)
	if err != nil || len(claim.Gates) == 0 {
		return nil, err == nil
	}
	g := groupAtGate(claim.Gates[0], d.examinerAt(claim.Gates[0]))
	return g.tasks, g.setAside()+len(g.early)+len(g.postponed) == 0 && areAlike(g.tasks)
}

// passSlot begins a round for the next task at a gate, if this worker knows some and no other work has a claim to its slots. It needs d.mu.
func (d *Dispatcher) passSlot(gate queue.Gate, now time.Time) bool {
	p := d.planner
	q := p.nextAt(gate, now)
	if q == nil || d.stopping.Err() != nil {
		return false
	}
	var tasks []*candidate
	for _, c := range q.nextUp[gate].tasks {
		if c.setup != d.setup.Load() || c.startBy <= d.now() || !p.shares.refusal(c.flowIn(q), p.shares.free(), true, now).gate.IsZero() {
			break
		}
		tasks = append(tasks, new(*c))
	}
	if tasks == nil || !p.freeOneSlot() {
		return false
	}
	r := p.newRound(q, 1, now)
	r.foundGate = true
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
	batch := admit.Batch{Party: d.party, IsPassedSlot: true, Tasks: []admit.TaskNeeds{tasks[0].taskNeeds()}}
	go func() { verdict <- d.cfg.Limiter.AdmitBatch(d.stopping, batch)[0] }()
	results, after := d.send(r, dec)
	started := slices.IndexFunc(results, func(result lanes.Result) bool { return result.Outcome == lanes.Started })
	c := tasks[max(started, 0)]
	c.noteVerdict(<-verdict)
	d.update(func(p *planner, now time.Time) { c.seat = p.shares.take(c.flowIn(r.queue), now) })
	d.followUp(r, dec, results, after, 1, askedAt)
	d.update(func(p *planner, now time.Time) {
		p.ended(r, now)
		if r.started == 0 {
			p.wakeForOwnUse(gate, now)
		}
		if next := r.queue.nextUp[gate]; next != nil && r.started > 0 && c.verdict.RoomInRates >= passingRoom {
			next.tasks = next.tasks[slices.IndexFunc(next.tasks, func(other *candidate) bool { return other.ID == c.ID })+1:]
			d.peekAfter(c, r.queue, gate, now)
		} else {
			delete(r.queue.nextUp, gate)
		}
	})
}
