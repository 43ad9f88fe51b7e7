package dispatch

import (
	"slices"
	"time"
)

// With Redis near, a script costs more than a quick task does. So a long pending list goes fastest in large
// rounds, each of which is claimed while the tasks of the one before still run. A claim moves nothing.

// near is the longest round trip, and the longest run, for which that holds.
const near = 2 * time.Millisecond

// betterTogether tells whether a few free slots should wait for a round that is about to end.
func (p *planner) betterTogether(q *queueState, free int, now time.Time) bool {
	someBooked, few := free < p.slots-p.running, 2*free < p.slots
	if p.claimsEarly(q, now) {
		few = free < min(p.slots, maxSlotsPerRound)
	}
	return someBooked && few && q.inProgress > 0 && q.deciding == nil && q.view.roundTrip < near && q.unclaimedPending() > free
}

// claimsEarly tells whether the running tasks are about to end, and only the queue's pending tasks want their slots.
func (p *planner) claimsEarly(q *queueState, now time.Time) bool {
	wantsSlots := func(other *queueState) bool {
		return !other.view.FirstGate.IsZero() || other != q && (other.inProgress > 0 || other.view.Pending > 0)
	}
	return q.view.roundTrip < near && q.unclaimedPending() >= p.slots && p.shares.areQuickerThan(near, now) &&
		!slices.ContainsFunc(p.queues, wantsSlots)
}

// beginEarly gives a round for the slots of the running tasks too, or nil.
func (p *planner) beginEarly(now time.Time) *round {
	if p.running == 0 || p.running+p.freeSlots() < p.slots || p.freeSlots() >= maxSlotsPerRound {
		return nil
	}
	for _, q := range p.queues {
		if p.backlog(q, now) > 0 && p.claimsEarly(q, now) {
			r := p.begin(q, min(p.slots, maxSlotsPerRound), now)
			r.wantsMore, r.slotsFreed = true, make(chan struct{})
			p.early = r
			return r
		}
	}
	return nil
}

// releaseEarly lets an early round go on once the slots that it has booked are free.
func (p *planner) releaseEarly() {
	if p.early != nil && p.freeSlots() >= 0 {
		close(p.early.slotsFreed)
		p.early = nil
	}
}

// awaitSlots gives up after a moment, and the round then starts as many tasks as it has slots for.
func (r *round) awaitSlots() {
	if r.slotsFreed == nil {
		return
	}
	timeout := time.NewTimer(near)
	defer timeout.Stop()
	select {
	case <-r.slotsFreed:
	case <-timeout.C:
	}
}

// areQuickerThan tells whether tasks have just ended, and all that hold slots can be expected to have such short runs.
func (s *shares) areQuickerThan(run time.Duration, now time.Time) bool {
	for u := range s.seated {
		if !u.wentWell || u.lastRun >= run || now.Sub(u.seats[0].since) >= run {
			return false
		}
	}
	return now.Sub(s.lastEndAt) < 2*run // a claim and a commit may lie between
}
