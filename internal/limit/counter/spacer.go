package counter

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// spacer keeps the gap between this process's calls on a key with a burst of 1. Redis keeps other
// processes out meanwhile; see callerMaySpace in take.lua. Its times are local.
type spacer struct {
	mu          sync.Mutex
	latestGrant ledger.GrantRef
	// opens is when the gap after another process's last call is over.
	opens      time.Duration
	booked     []*spacedTurn // that have neither come nor been dropped
	lastTurn   *spacedTurn
	lastTurnAt time.Duration // 0 if there has been none
}

// spacedTurn is one call's place in the spacing. It is guarded by spacer.mu.
type spacedTurn struct {
	spacer *spacer
	// planned is when it is expected, or 0 once it has come.
	planned time.Duration
	// follows is when the turn before it came.
	follows    time.Duration
	hasYielded bool
}

const (
	// spacedSlack is how late a spaced call may start before its token has to be exchanged.
	spacedSlack = 5 * time.Millisecond
	// longestUrgentLead is how much further ahead an urgent call books its turn than others can.
	longestUrgentLead = 400 * time.Millisecond
)

// acquireSpaced fetches tokens for the calls whose turns come by the order's horizon.
func (k *Key) acquireSpaced(ctx context.Context, o Order, gap time.Duration) ([]Share, limit.Refusal, error) {
	canWait := o.Ahead > 0
	if o.Party.IsUrgent() {
		o.Ahead += min(2*gap, longestUrgentLead)
	}
	if o.Ahead > 0 { // a turn that is missed cannot be made up for
		o.Ahead += min(gap, ledger.MinGrace)
	}
	refusal := func(turn time.Duration) limit.Refusal {
		wait := turn - k.env.Local()
		r := k.Refusal(limit.ReasonRate, 1, wait-o.Ahead)
		if canWait {
			r.Early = max(wait-r.RetryAfter, 0)
		}
		return r
	}
	now, wanted, count := k.env.Local(), len(o.Costs), 0
	turn := k.spacer.nextFree(now, gap)
	first := max(turn, o.start(0))
	for ; count < wanted && turn <= max(o.horizon(now), o.start(count)); count++ {
		turn = max(turn, o.start(count)) + gap
	}
	if count == 0 {
		return nil, refusal(turn), nil
	}
	o.Costs, o.Starts, o.spread = o.Costs[:count], slices.Repeat([]time.Duration{first}, count), turn-gap-first
	if first > now && (count < wanted || o.Behind > 0) {
		// The run goes on, so a longer token wastes nothing. An exchange would make the next calls late, and theirs expire too.
		o.spread += 2*k.RoundTrip() + spacedSlack
	}
	shares, refused, err := k.Fetch(ctx, o)
	if err == nil && !refused.Refused() && count < wanted {
		refused = refusal(k.spacer.nextFree(now, gap))
	}
	return shares, refused, err
}

// nextFree gives the time of the first turn that is not booked.
func (s *spacer) nextFree(now, gap time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nextFreeLocked(now, gap)
}

func (s *spacer) nextFreeLocked(now, gap time.Duration) time.Duration {
	free := max(now, s.opens, after(s.lastTurnAt, gap))
	for _, t := range s.booked {
		free = max(free, t.planned) + gap
	}
	return free
}

// after gives the end of the gap that follows a turn, if there was one.
func after(turn, gap time.Duration) time.Duration {
	if turn == 0 {
		return 0
	}
	return turn + gap
}

func (s *spacer) previous() ledger.GrantRef {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latestGrant
}

// book gives g the next turn, for a call that is ready at a time.
func (s *spacer) book(g *grant, from ledger.GrantRef, ready, gap time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Redis takes no notice of the gap while this process holds the token, so it names that opening only once.
	s.latestGrant, s.opens = from, max(s.opens, g.opens)
	g.opens, g.turn = s.opens, &spacedTurn{spacer: s, planned: max(s.nextFreeLocked(0, gap), ready)}
	s.booked = append(s.booked, g.turn)
}

// busy tells whether this process has made a call within the gap, or is about to.
func (s *spacer) busy(now, gap time.Duration) bool { return s.nextFree(now, gap) > now }

// plannedAt gives when the turn is expected, or 0 if it has come. t may be nil.
func (t *spacedTurn) plannedAt() time.Duration {
	if t == nil {
		return 0
	}
	t.spacer.mu.Lock()
	defer t.spacer.mu.Unlock()
	return t.planned
}

// take starts the call now, or gives how much longer it has to wait.
// A call that is still the latest may take its turn again, which moves it to now.
func (t *spacedTurn) take(local func() time.Duration, gap time.Duration) (wait time.Duration) {
	s := t.spacer
	s.mu.Lock()
	defer s.mu.Unlock()
	now, follows := local(), s.lastTurnAt
	if s.lastTurn == t {
		follows = t.follows
	}
	wait = max(after(follows, gap)-now, 0)
	if slices.Index(s.booked, t) > 0 && (wait > 0 || !t.hasYielded) { // those booked earlier get a head start
		t.hasYielded, wait = true, wait+gap/4
	}
	if wait > 0 {
		return wait
	}
	t.follows, s.lastTurn, s.lastTurnAt = follows, t, max(now, 1)
	t.dropLocked()
	return 0
}

// drop gives up a turn that has not come. If its call is not made, the latest turn is free again too. t may be nil.
func (t *spacedTurn) drop(callIsMade bool) {
	if t == nil {
		return
	}
	s := t.spacer
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastTurn == t && !callIsMade {
		s.lastTurn, s.lastTurnAt = nil, t.follows
	}
	t.dropLocked()
}

func (t *spacedTurn) dropLocked() {
	t.planned = 0
	t.spacer.booked = slices.DeleteFunc(t.spacer.booked, func(other *spacedTurn) bool { return other == t })
}
