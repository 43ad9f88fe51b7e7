package dispatch

import (
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/turns"
)

const (
	// shortestPoll keeps a worker that looks again at once from spinning.
	shortestPoll = 2 * time.Millisecond

	// maxExtraPending bounds the pending tasks that one round claims beyond its slots, to park them.
	maxExtraPending = 64
	// maxWakes bounds the gates that wait to be woken. The sweep finds any beyond that.
	maxWakes, wakesPerRound = 10_000, 256
	sweepInterval           = time.Second
	// An idle worker sweeps as often as Redis allows only for a while after the queue has lost a parked task, which may have been deleted.
	afterLoss, sweepAfterLoss, sweepOtherwise = 5 * time.Minute, 3100 * time.Millisecond, time.Minute
)

// view is a [lanes.View] as of one reply, with its times on this process's clock.
type view struct {
	lanes.View
	firstDue, secondDue, urgentDue time.Time // zero where there is no such gate
	searchDue                      time.Time
	roundTrip                      time.Duration
	// knownTypes are the type gates whose tasks this worker can run.
	knownTypes []queue.Gate
	// slotGates are likewise those where tasks wait for a slot.
	slotGates []queue.Gate
}

// queueState is what the planner knows of one queue.
type queueState struct {
	name     string
	priority int
	// turn counts the slots that the queue has had. Its weight is its priority.
	turn turns.Turn
	// offset is less than one slot's worth. It keeps queues that become ready together from all coming first.
	offset turns.Turn

	view   view
	seenAt time.Time // zero before the first reply
	// alignedBy is how much sooner its first gate is due in another queue.
	alignedBy time.Duration
	// viewIsStale means that this worker has parked a task since.
	viewIsStale bool
	lastSweepAt time.Time
	shrankAt    time.Time // when a view last showed fewer parked tasks
	retryAt     time.Time // after an error
	// restUntil keeps a view that promises more than a claim brings from making the worker spin.
	restUntil time.Time

	// These are the rounds whose claim is in flight: at most one with slots, and one with none.
	claiming, looking *round
	inProgress        int // rounds that have not ended
	claimsMade        int

	// unanswered counts the commits sent since the last one came back. The latest is overdue at overdueAt.
	unanswered int
	overdueAt  time.Time

	// deciding is the round that has this queue's oldest pending tasks. Later ones
	// wait for it, so that when there is room for only some, the first ones get it.
	deciding     *round
	extraPending int

	watch  watchState
	search searchState

	// nextUp has the gates at which this worker passes slots on; see pass.go.
	nextUp map[queue.Gate]*nextUp

	wake   map[queue.Gate]struct{}
	wakeAt time.Time // when the first of wake was heard of
}

func (q *queueState) saw(v view, now time.Time) {
	if v.Scheduled < q.view.Scheduled {
		q.shrankAt = now
	}
	q.view, q.seenAt, q.viewIsStale = v, now, false
}

// earlyBy is how long before its first gate is due the queue may be asked.
func (q *queueState) earlyBy() time.Duration { return max(q.view.roundTrip, q.alignedBy) }

// pauseIfOverdue leaves a queue alone that takes claims but no commits. It would
// otherwise win the slots back as each booking lapsed, and starve the other queues.
func (q *queueState) pauseIfOverdue(now time.Time) {
	if q.unanswered > 0 && !now.Before(q.overdueAt) {
		q.retryAt = later(q.retryAt, q.overdueAt.Add(time.Duration(q.unanswered)*retryPause))
	}
}

// mayClaimPending tells whether a new round may claim pending tasks.
func (q *queueState) mayClaimPending(now time.Time) bool {
	return q.pendingIsFree(now) && !now.Before(q.search.restUntil)
}

// pendingIsFree tells whether no round is deciding on the oldest pending tasks.
func (q *queueState) pendingIsFree(now time.Time) bool {
	return q.deciding == nil || q.deciding.hasLapsed(now)
}

// wantsMoreSoon tells whether the queue has a backlog that it can be asked for as soon as one of its rounds moves on.
func (q *queueState) wantsMoreSoon(now time.Time) bool {
	if r := q.claiming; r != nil {
		return r.wantsMore && !r.hasLapsed(now)
	}
	return !q.pendingIsFree(now) && q.unclaimedPending() > 0 && q.view.FirstGate.IsZero()
}

// answered notes that a round's claim is no longer in flight.
func (q *queueState) answered(r *round) {
	if q.claiming == r {
		q.claiming = nil
	} else {
		q.looking = nil
	}
}

// unclaimedPending may be too low, since some of the claims can be on parked tasks. The next poll mends that.
func (q *queueState) unclaimedPending() int { return max(q.view.Pending-q.view.Claimed, 0) }

// pollAt is when to look at the queue if nothing else calls for that, or zero for never.
func (p *planner) pollAt(q *queueState) time.Time {
	switch w := q.watch; {
	case q.viewIsStale:
		return q.seenAt.Add(shortestPoll)
	case q.view.Claimed > 0 && q.inProgress == 0:
		// Another worker is at it, and may run out of slots before the work runs out.
		return later(q.seenAt.Add(min(max(p.lag, firstLag), p.poll)), w.restUntil)
	case w.restUntil.After(q.seenAt):
		return w.restUntil
	case !w.blocked || !q.view.Drained || !p.hearsBells || w.rung || p.alwaysPolls:
		return q.seenAt.Add(p.poll)
	case len(q.view.TypeGates) > 0: // whether this worker can take their tasks changes with no word from Redis
		return q.seenAt.Add(p.poll)
	case q.view.FirstGate.IsZero():
		return time.Time{}
	case q.lastSweepAt.Sub(q.shrankAt) < afterLoss:
		return q.lastSweepAt.Add(sweepAfterLoss)
	}
	return q.lastSweepAt.Add(sweepOtherwise)
}

// mayWaitAt tells whether any lane of the queue could stand at a gate, or at one of its side gates.
func (q *queueState) mayWaitAt(gate queue.Gate) bool {
	return q.viewIsStale || q.inProgress > 0 || !q.view.secondDue.IsZero() || q.view.FirstGate.Main() == gate
}

func (q *queueState) addWake(gate queue.Gate, now time.Time) {
	if len(q.wake) == 0 {
		q.wake, q.wakeAt = map[queue.Gate]struct{}{}, now
	}
	if len(q.wake) < maxWakes {
		q.wake[gate] = struct{}{}
	}
}

func (q *queueState) takeWakes() (gates []queue.Gate) {
	for gate := range q.wake {
		if len(gates) == wakesPerRound {
			break
		}
		gates = append(gates, gate)
		delete(q.wake, gate)
	}
	return gates
}

// noteParked sizes the next claim of pending tasks: a flood that is only parked needs no slots.
func (q *queueState) noteParked(parked, claimed int) {
	if parked == claimed {
		q.extraPending = min(2*claimed, maxExtraPending)
	} else {
		q.extraPending = parked
	}
}
