package dispatch

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/turns"
)

const (
	// maxSlotsPerRound keeps each script short.
	maxSlotsPerRound = 64
	// A round keeps its slots for this long, plus a few round trips. If a Redis is
	// slower than that, the slots go to other rounds and the slow one has to ask again.
	basePatience      = 100 * time.Millisecond
	firstLookPatience = time.Second
	// togetherWithin makes queues that wait for the same room meet in one plan, so that their priorities decide.
	togetherWithin = time.Millisecond
	// longestAlignment is well short of a claim's life, since a gate that another worker has is due when that lapses.
	longestAlignment = 250 * time.Millisecond
	// longestSleep is how long one queue's refusal at a gate keeps this worker's other queues from asking.
	longestSleep = time.Second

	// A worker that comes for a gate and finds that another was first lags next time, so
	// that a fleet does not race for every token. One that starts a task is punctual again.
	firstLag, lagGrowth, maxLag = 4 * time.Millisecond, 4, 100 * time.Millisecond
)

// round is one claim and all that follows from it.
type round struct {
	queue *queueState
	// request has no times yet. With no slots the round only looks at the queue and wakes gates.
	request lanes.ClaimRequest
	// arrival is the claim of a round that a block has begun.
	arrival *lanes.Claim

	// These are one moment, on the shared clock and on this process's.
	sharedStart int64
	localStart  time.Time

	booked   int // slots
	sent     int // those of them that are for commits on their way
	lapsesAt time.Time
	// slotsFreed is set if some of those are still in use. It is closed when they are free.
	slotsFreed chan struct{}
	// wasLate means that its booking has lapsed at some time.
	wasLate bool
	// kept is the slots that lower queues still leave it after its booking has lapsed, and outrunBy
	// how many probes have been answered since. isProbe means that it is itself a probe. See strict.go.
	kept, outrunBy int
	isProbe        bool
	// earlyBy is how long before its gate is due it may have begun.
	earlyBy time.Duration
	// wantsMore means that the queue could use more slots than the round got.
	wantsMore bool
	// cameForGate means that a gate was due or woken, and foundGate that the claim brought tasks of one.
	cameForGate, foundGate bool
	// moved means that it took tasks out of their lanes, if only to other lanes or the archive.
	moved bool
	// used is how many of its slots count against the queue's share.
	started, used int
	// charged is what the queue's share has been charged so far. discount is how much less its tasks count, for their weights.
	charged, discount float64
	gates             []queue.Gate
	pending           []lanes.Task
}

// planner decides which queues to ask for tasks, when, and for how many slots. It has
// no I/O and no clock: its methods are told what happened, and plan says what to do next.
type planner struct {
	queues []*queueState
	strict bool
	level  turns.Level

	// poll is the pause between looks at a queue that is not watched, or with alwaysPolls at any. See watch.go.
	poll                    time.Duration
	alwaysPolls, hearsBells bool

	shares *shares

	slots, running int
	lag            time.Duration
	lostAt         time.Time // when the lag last grew
	rounds         map[*round]struct{}
	// early is the round that has booked the slots of tasks which still run; see quick.go.
	early *round

	// These keep queues that share a gate from racing each other for it.
	busyGates   map[queue.Gate]*round
	asleepUntil map[queue.Gate]time.Time
	// openUntil spares each of those queues finding out for itself that the gate is open.
	openUntil map[queue.Gate]time.Time
}

func newPlanner(slots int, priorities map[string]int, strict bool, poll time.Duration) *planner {
	p := &planner{
		slots: slots, shares: newShares(slots), strict: strict, alwaysPolls: poll > 0,
		// More queues make an idle worker's polls dearer, so they come less often.
		poll:   cmp.Or(poll, min(max(100*time.Millisecond, time.Duration(len(priorities))*30*time.Millisecond), 200*time.Millisecond)),
		rounds: map[*round]struct{}{}, busyGates: map[queue.Gate]*round{},
		asleepUntil: map[queue.Gate]time.Time{}, openUntil: map[queue.Gate]time.Time{},
	}
	for i, name := range slices.Sorted(maps.Keys(priorities)) {
		// Multiples of the golden ratio spread evenly, however many there are.
		_, fraction := math.Modf(float64(i+1) * math.Phi)
		offset := turns.Turn(0).After(fraction, float64(priorities[name]))
		p.queues = append(p.queues, &queueState{name: name, priority: priorities[name], turn: offset, offset: offset, nextUp: map[queue.Gate]*nextUp{}})
	}
	return p
}

// plan gives the rounds to begin now, and the time by which it wants to be called again.
func (p *planner) plan(now time.Time) (begin []*round, again time.Time) {
	p.dropLapsedBookings(now)
	for _, q := range p.queues {
		q.pauseIfOverdue(now)
	}
	p.alignSharedGates(now)
	if p.releaseEarly(); p.early == nil {
		if r := p.beginEarly(now); r != nil {
			begin = append(begin, r)
		}
	}
	var probeAt time.Time
	for _, q := range p.readyInOrder(now) {
		kept := p.keptFrom(q, now)
		free := p.freeSlots() - kept
		if free <= 0 && kept > 0 {
			if q.isSlowToAnswer(now) { // it may be on the same node as the slow queue
				continue
			}
			if probeAt = q.probeAt(); !probeAt.IsZero() && !probeAt.After(now) {
				r := p.begin(q, 0, now)
				r.isProbe, begin = true, append(begin, r)
			}
		}
		// The slots are kept for a queue whose turn it is, even if it cannot be asked just yet.
		if free <= 0 || !p.urgentIsDue(q, now) && (q.wantsMoreSoon(now) || p.betterTogether(q, free, now)) {
			break
		}
		// An earlier queue of this plan may have taken the gate that made this one ready.
		if backlog := p.backlog(q, now); backlog > 0 {
			slots := min(free, maxSlotsPerRound)
			if len(p.queues) > 1 {
				slots = min(slots, backlog)
			}
			r := p.begin(q, slots, now)
			r.wantsMore = slots < backlog
			begin = append(begin, r)
			if r.wantsMore && p.strict {
				break
			}
		}
	}

	again = now.Add(time.Second)
	soon := func(at time.Time) {
		if at.After(now) && at.Before(again) {
			again = at
		}
	}
	soon(probeAt)
	free := p.freeSlots()
	for _, q := range p.queues {
		if q.claiming != nil || q.looking != nil {
			continue
		}
		lookAt, slots := p.nextLook(q, free, now)
		if !lookAt.IsZero() && !lookAt.After(now) {
			begin = append(begin, p.begin(q, slots, now))
		}
		soon(lookAt)
		soon(q.restUntil)
		soon(q.search.restUntil)
		soon(p.nextGateClaimAt(q))
		soon(p.urgentClaimAt(q))
	}
	for r := range p.rounds {
		soon(r.lapsesAt)
	}
	return begin, again
}

// dropLapsedBookings frees the slots of slow rounds for other gates. Their own gates
// wait for them, open or not, so that later tasks do not overtake theirs.
func (p *planner) dropLapsedBookings(now time.Time) {
	for r := range p.rounds {
		if r.hasLapsed(now) {
			for _, gate := range r.gates {
				p.busyGates[gate] = r
			}
			if p.strict && r.booked > 0 {
				r.kept, r.outrunBy = r.kept+r.booked, 0
			}
			r.booked, r.sent, r.gates, r.wasLate = 0, 0, nil, true
		}
	}
}

func (p *planner) anyRoundHasLapsed(now time.Time) bool {
	for r := range p.rounds {
		if r.hasLapsed(now) {
			return true
		}
	}
	return false
}

// alignSharedGates makes a gate that is due in one queue due in all that have it first. Each queue has its own
// time for it, and a queue whose time was a moment later would lose the room whatever its priority.
func (p *planner) alignSharedGates(now time.Time) {
	if len(p.queues) == 1 {
		return
	}
	due := map[queue.Gate]bool{}
	for _, q := range p.queues {
		if gate := q.view.FirstGate; !gate.IsUrgent() && !q.view.firstDue.After(now.Add(q.view.roundTrip+togetherWithin)) {
			due[gate] = true
		}
	}
	for _, q := range p.queues {
		if q.alignedBy = 0; !q.view.FirstGate.IsZero() && due[q.view.FirstGate] {
			q.alignedBy = min(q.view.firstDue.Sub(now), longestAlignment)
		}
	}
}

func (p *planner) freeSlots() int {
	free := p.slots - p.running
	for r := range p.rounds {
		free -= r.booked
	}
	return free
}

// freeOneSlot tells whether a slot is free. If none is, it takes one from a claim that has no tasks in view for it.
func (p *planner) freeOneSlot() bool {
	for _, q := range p.queues {
		if r := q.claiming; p.freeSlots() == 0 && r != nil && !r.wantsMore && r.booked > 0 {
			r.booked--
		}
	}
	return p.freeSlots() > 0
}

// nextGateClaimAt is when to claim for the queue's next gate, or zero if it has none.
// That is a round trip early, so that the limiter is asked just as the room opens.
func (p *planner) nextGateClaimAt(q *queueState) time.Time {
	if q.view.firstDue.IsZero() {
		return time.Time{}
	}
	at := later(q.view.firstDue.Add(-q.earlyBy()), p.asleepUntil[q.view.FirstGate])
	// The second gate counts if the first is busy, or sleeps for longer.
	busy, second := p.busyGates[q.view.FirstGate] != nil, q.view.secondDue.Add(-q.view.roundTrip)
	if q.view.secondDue.IsZero() && busy {
		return time.Time{}
	} else if !q.view.secondDue.IsZero() && (busy || second.Before(at)) {
		at = second
	}
	return later(at, p.lostAt).Add(p.lag)
}

// urgentClaimAt is nextGateClaimAt for urgent gates, for which no worker lags and no queue yields.
func (p *planner) urgentClaimAt(q *queueState) time.Time {
	if q.view.urgentDue.IsZero() || p.busyGates[q.view.UrgentGate] != nil {
		return time.Time{}
	}
	return q.view.urgentDue.Add(-q.view.roundTrip)
}

func (p *planner) urgentIsDue(q *queueState, now time.Time) bool {
	at := p.urgentClaimAt(q)
	return !at.IsZero() && !at.After(now.Add(togetherWithin))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (p *planner) gateIsDue(q *queueState, by time.Time) bool {
	at := p.nextGateClaimAt(q)
	return !at.IsZero() && !at.After(by)
}

func (p *planner) firstWidth(q *queueState, now time.Time) lanes.Width {
	if now.Before(p.openUntil[q.view.FirstGate]) {
		return lanes.Width{Open: true}
	}
	return q.view.FirstWidth
}

// backlog estimates how many tasks a claim would bring now.
func (p *planner) backlog(q *queueState, now time.Time) (tasks int) {
	if q.claiming != nil || now.Before(q.retryAt) || now.Before(q.restUntil) {
		return 0
	}
	if q.mayClaimPending(now) {
		tasks += q.unclaimedPending()
	}
	if p.gateIsDue(q, now.Add(togetherWithin)) || p.urgentIsDue(q, now) {
		onlyFirst := q.view.secondDue.IsZero() || q.view.secondDue.After(now.Add(togetherWithin))
		if parked := max(q.view.Scheduled, 1); onlyFirst && !p.firstWidth(q, now).Open {
			tasks += min(parked, p.firstWidth(q, now).Tasks)
		} else {
			tasks += parked
		}
	}
	if slices.ContainsFunc(p.wantedGates(q, now), func(gate queue.Gate) bool { return p.busyGates[gate] == nil }) {
		tasks += max(q.view.Scheduled, 1)
	}
	return tasks + q.view.Rechecks
}

// readyInOrder gives the queues with a backlog, those with urgent tasks first. Unless the
// order is strict, the one that has had the fewest slots for its priority comes first.
func (p *planner) readyInOrder(now time.Time) (ready []*queueState) {
	if p.freeSlots() <= 0 {
		return nil
	}
	for _, q := range p.queues {
		// Until every queue has been seen once, nobody knows whose turn it is.
		if r := q.looking; r != nil && q.seenAt.IsZero() && !r.hasLapsed(now) {
			return nil
		}
		if p.backlog(q, now) > 0 || q.wantsMoreSoon(now) {
			if q.inProgress == 0 {
				q.turn = p.level.Rejoin(q.turn, q.offset)
			}
			ready = append(ready, q)
		}
	}
	slices.SortStableFunc(ready, func(a, b *queueState) int {
		switch urgent := p.urgentIsDue(a, now); {
		case urgent && !p.urgentIsDue(b, now):
			return -1
		case !urgent && p.urgentIsDue(b, now):
			return 1
		}
		return p.compareTurns(a, b)
	})
	return ready
}

func (p *planner) compareTurns(a, b *queueState) int {
	if p.strict {
		return cmp.Compare(b.priority, a.priority)
	}
	return cmp.Compare(a.turn, b.turn)
}

// nextLook is when to poll a queue or wake its gates, or zero for never, and with how many slots.
func (p *planner) nextLook(q *queueState, free int, now time.Time) (at time.Time, slots int) {
	if p.backlog(q, now) == 0 && !q.wantsMoreSoon(now) && (free > 0 || len(p.queues) > 1) {
		at = p.pollAt(q)
		// A look also claims, unless it would hold slots that another queue or a slow round has tasks for.
		if len(p.queues) == 1 && !p.anyRoundHasLapsed(now) {
			slots = min(free, maxSlotsPerRound)
		}
	}
	// Gates are woken even with no slot free, for the sake of the other workers.
	if wakeAt := q.wakeAt.Add(p.lag); len(q.wake) > 0 && (at.IsZero() || wakeAt.Before(at)) {
		at = wakeAt
	}
	if !at.IsZero() && at.Before(q.retryAt) {
		at = q.retryAt
	}
	return at, slots
}

func (p *planner) begin(q *queueState, slots int, now time.Time) *round {
	r := p.newRound(q, slots, now)
	r.earlyBy, r.request.Wake, r.request.KnownTypes = q.earlyBy(), q.takeWakes(), p.wantedGates(q, now)
	q.watch.rung = false
	if !q.view.FirstGate.IsZero() && now.Sub(q.lastSweepAt) >= sweepInterval {
		r.request.Sweep, q.lastSweepAt = true, now
	}
	if slots > 0 {
		q.claiming = r
		q.claimsMade++
		r.request.Serial, r.request.Skip = q.claimsMade, slices.Collect(maps.Keys(p.busyGates))
		if q.mayClaimPending(now) {
			r.request.MostPending, q.deciding = slots+q.extraPending, r
		}
		if now.Before(p.openUntil[q.view.FirstGate]) {
			r.request.KnownOpen = q.view.FirstGate
		}
		due := p.gateIsDue(q, now.Add(togetherWithin))
		r.cameForGate = due || slices.Contains(r.request.Wake, q.view.FirstGate)
		if first := q.view.FirstGate; due && !p.firstWidth(q, now).Open && p.busyGates[first] == nil {
			p.busyGates[first] = r
		}
	} else {
		q.looking = r
		if q.seenAt.IsZero() { // it may have to connect and send its script
			r.lapsesAt = now.Add(firstLookPatience)
			if p.strict { // it may have a task for every slot
				r.kept = p.slots
			}
		}
	}
	return r
}

// newRound books slots for a round, and charges them to its queue.
func (p *planner) newRound(q *queueState, slots int, now time.Time) *round {
	r := &round{queue: q, booked: slots, lapsesAt: now.Add(p.patience(q)), request: lanes.ClaimRequest{Slots: slots}}
	if slots > 0 {
		p.level.Reach(q.turn)
		r.charge(float64(slots))
	}
	q.inProgress++
	p.rounds[r] = struct{}{}
	return r
}

func (r *round) hasLapsed(now time.Time) bool { return !now.Before(r.lapsesAt) }

// charge sets what the round counts against its queue's share.
func (r *round) charge(slots float64) {
	r.queue.turn = r.queue.turn.After(slots-r.charged, float64(r.queue.priority))
	r.charged = slots
}

// chargeForUse replaces the slots that the round asked for with those that it used.
func (r *round) chargeForUse() {
	r.charge(float64(min(max(r.used, r.started), r.request.Slots)) - r.discount)
}

func (p *planner) patience(q *queueState) time.Duration { return patienceAt(q.view.roundTrip) }

func patienceAt(trip time.Duration) time.Duration { return basePatience + 6*trip }
