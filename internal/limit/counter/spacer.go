package counter

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// spacer keeps the gap between this process's calls on a key with a burst of 1.
// Redis keeps other processes out meanwhile; see callerMaySpace in take.lua. So a token can
// be fetched ahead of its turn, and the round trip does not add to the gap.
type spacer struct {
	mu          sync.Mutex
	latestGrant ledger.GrantRef
	booked      int // turns that have neither come nor been dropped
	lastTurn    *spacedTurn
	lastTurnAt  time.Duration // local
}

// spacedTurn is one call's place in the spacing.
type spacedTurn struct {
	spacer *spacer
	booked bool // guarded by spacer.mu
}

// SpacedSlack is how late a spaced call may start before its token has to be exchanged.
const SpacedSlack = 5 * time.Millisecond

// acquireSpaced fetches tokens for the calls whose turns come within the order's lookahead.
func (k *Key) acquireSpaced(ctx context.Context, o Order, gap time.Duration) ([]Share, limit.Refusal, error) {
	now, costs := k.env.Local(), o.Costs
	wait := k.spacer.nextFree(now, gap) - now
	if o.Party.IsUrgent() { // it books the next free turn before ordinary calls can
		o.Lookahead += 2 * gap
	}
	if wait > o.Lookahead {
		return nil, k.Refusal(limit.ReasonRate, 1, wait-o.Lookahead), nil
	}
	count := min(len(costs), 1+int((o.Lookahead-wait)/gap))
	o.Costs = costs[:count]
	firstTurn := now + max(wait, k.RoundTrip()+o.NeededFor)
	slack := SpacedSlack
	if wait == 0 && count == 1 {
		// Processes that take turns fetch like this, and each waits out the other's slack.
		slack = min(slack, gap/4)
	}
	o.usableUntil = firstTurn + time.Duration(count-1)*gap + slack
	shares, refusal, err := k.Fetch(ctx, o)
	if err == nil && !refusal.Refused() && count < len(costs) {
		now = k.env.Local()
		refusal = k.Refusal(limit.ReasonRate, 1, k.spacer.nextFree(now, gap)-now-o.Lookahead)
	}
	return shares, refusal, err
}

// nextFree gives the time of the first turn that is not booked.
func (s *spacer) nextFree(now, gap time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastTurn != nil {
		now = max(now, s.lastTurnAt+gap)
	}
	return now + time.Duration(s.booked)*gap
}

func (s *spacer) previous() ledger.GrantRef {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latestGrant
}

func (s *spacer) book(from ledger.GrantRef) *spacedTurn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latestGrant = from
	s.booked++
	return &spacedTurn{spacer: s, booked: true}
}

// busy tells whether forgetting the spacer could let two calls come too close.
func (s *spacer) busy(now time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.booked > 0 || s.lastTurn != nil && now-s.lastTurnAt < time.Second
}

// take starts the call now, or gives how much longer it has to wait.
// A call that is still the latest may take its turn again, which moves it to now.
func (t *spacedTurn) take(local func() time.Duration, gap time.Duration) (wait time.Duration) {
	s := t.spacer
	s.mu.Lock()
	defer s.mu.Unlock()
	now := local()
	if s.lastTurn != nil && s.lastTurn != t && now < s.lastTurnAt+gap {
		return s.lastTurnAt + gap - now
	}
	s.lastTurn, s.lastTurnAt = t, now
	t.dropLocked()
	return 0
}

// drop gives up a turn that has not come. t may be nil.
func (t *spacedTurn) drop() {
	if t != nil {
		t.spacer.mu.Lock()
		defer t.spacer.mu.Unlock()
		t.dropLocked()
	}
}

func (t *spacedTurn) dropLocked() {
	if t.booked {
		t.booked = false
		t.spacer.booked--
	}
}

// sleepPrecisely is for short waits, where the lateness of a timer would count.
func sleepPrecisely(d time.Duration) {
	start := time.Now()
	end, byTimer := start.Add(d), max(d-timerLateness, 0)
	time.Sleep(byTimer)
	// A timer that was exact to the nanosecond needs no help. Its clock is simulated, and stands still in the kernel.
	if time.Since(start) != byTimer {
		sleepInKernel(time.Until(end))
	}
	time.Sleep(time.Until(end)) // the kernel's sleep can be interrupted
}
