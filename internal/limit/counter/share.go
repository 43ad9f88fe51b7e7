package counter

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Share is one admission's part of a grant. It is for one goroutine at a time.
type Share struct {
	// Cost is what Redis surely counts for the call itself, and Allowance what it counts for a task's later requests.
	Cost, Allowance int64
	// WholePosition is the call's Position in the ledger of the whole limit, if it had to pass that.
	WholePosition int64

	grant     *grant
	leftAfter int64 // in the grant, just after this share
	// standIn means that the tokens belong to a task, and the share only stands for one of its requests.
	standIn bool
	// wouldHold means that the call was admitted only because its limit is in observe mode.
	wouldHold bool
}

// Key gives the key that granted the share, or nil for the zero value.
func (s *Share) Key() *Key {
	if s.grant == nil {
		return nil
	}
	return s.grant.key
}

// Stamp is the last moment at which the tokens can be spent, on the shared clock.
func (s *Share) Stamp() int64 { return s.grant.stamp }

// Opens gives the local time before which the call cannot start, or 0.
func (s *Share) Opens() time.Duration { return max(s.grant.opens, s.grant.turn.plannedAt()) }

// Expires gives the local time by which the call must have started.
func (s *Share) Expires() time.Duration { return s.grant.expires }

// Position is the ledger's running total just after the share.
func (s *Share) Position() int64 { return s.grant.spentUpTo - s.leftAfter }

// Age is the time since the tokens came from Redis.
func (s *Share) Age() time.Duration { return s.grant.key.env.Local() - s.grant.arrived }

// IsProbe tells whether an open breaker let the share through.
func (s *Share) IsProbe() bool { return s.grant.isProbe }

// Part gives a share of the same grant, for tokens that the caller has taken out of s.
func (s *Share) Part(cost int64) Share {
	return Share{grant: s.grant, Cost: cost, WholePosition: s.WholePosition, leftAfter: s.leftAfter}
}

// StandIn gives a share for a request that s pays for. It gives nothing back.
func (s *Share) StandIn(cost int64) Share {
	part := s.Part(cost)
	part.standIn = true
	return part
}

// IsStandIn tells whether the share comes from StandIn.
func (s *Share) IsStandIn() bool { return s.standIn }

// release frees the share's slot, and gives back so many of its tokens as unspent.
func (s *Share) release(tokens int64) {
	g, k := s.grant, s.grant.key
	if s.standIn {
		return
	}
	g.turn.drop(tokens == 0)
	unspent := g.tokens(tokens)
	if g.slot != nil {
		g.slot.free(unspent)
		return
	}
	if tokens == 0 {
		return
	}
	k.mu.Lock()
	// Only the key's latest grant is looked at for tokens, so any other has to return them.
	// So does one that a learnt rate or a breaker has let through.
	keep := !g.closed && k.prefetched.Load() == g && k.Trouble.State.Load() == nil && !k.Limit.Rules().Outage
	if keep {
		g.left.Add(tokens)
		g.sweepLater()
	}
	k.mu.Unlock()
	if !keep {
		k.returnLater(unspent, "")
	}
}

// ReturnAllowance gives back what is left of the allowance, and waits for Redis to have it.
func (s *Share) ReturnAllowance() {
	s.grant.key.returnNow(s.grant.tokens(s.Allowance), "")
	s.Allowance = 0
}

// RenewPart makes the tokens of a Part count from now, as those of a party. If it cannot, they go back and it tells false.
func (s *Share) RenewPart(ctx context.Context, party ledger.Party) bool {
	if g := s.grant; g.key.env.Local() >= g.expires {
		if g.party.IsUrgent() {
			party = g.party
		}
		s.grant = &grant{key: g.key, party: party, term: g.term, slot: g.slot, turn: g.turn}
	}
	part := Shares{*s}
	refusal, err := part.MakeUsable(ctx, LongestAhead)
	if *s = part[0]; refusal.Refused() || err != nil {
		s.grant.key.returnLater(s.grant.tokens(s.Cost), "")
		return false
	}
	return true
}

// exchange swaps an expired share's tokens for new ones. That is one
// script, so nobody else can take the tokens in between.
// It looks as far ahead as the call can wait, since others may have taken the tokens that open next.
func (s *Share) exchange(ctx context.Context, neededFor, longestWait time.Duration) (limit.Refusal, error) {
	old, k, tokens := *s, s.grant.key, s.Cost+s.Allowance
	if err := k.Limit.counter.registry.Refresh(ctx); err != nil {
		return limit.Refusal{}, err
	}
	refusal, err := k.operatorRefusal(tokens, old.grant.party.IsUrgent()), error(nil)
	if !refusal.Refused() {
		// From here on the call may have given the tokens back, so the share must not.
		s.Cost, s.Allowance = 0, 0
		party := old.grant.party
		if party.IsUrgent() { // under its own name it would take the place of the party's calls that still wait
			party = ledger.Urgent("", 0)
		}
		// A spaced call that queued behind another process's run would break that run, and each hand-over costs time.
		ahead := min(cmp.Or(k.Bounds().Spec.Gap(), longestWait), longestWait)
		var shares []Share
		shares, refusal, err = k.Fetch(ctx, Order{
			Costs: []int64{tokens}, Party: party, NeededFor: neededFor, Ahead: ahead, Slot: old.grant.slot,
			unspent: old.grant.tokens(tokens), exchanges: true,
		})
		if len(shares) > 0 {
			*s = shares[0]
			s.Cost, s.Allowance, s.WholePosition = old.Cost, old.Allowance, old.WholePosition
			s.grant.inheritTurn(old.grant)
		}
	}
	if refusal.Refused() {
		k.Report(refusal)
	}
	return refusal, err
}

// inheritTurn lets an exchanged token keep the turn that its call has just taken.
func (g *grant) inheritTurn(old *grant) {
	if g.turn != nil && old.turn != nil {
		g.turn.drop(false)
		g.turn = old.turn
	}
}

// Settle refunds or charges the difference from the real cost.
func (s *Share) Settle(ctx context.Context, cost int64) error {
	if cost == s.Cost {
		return nil
	}
	k := s.grant.key
	if cost > s.Cost {
		k.DropPrefetched() // the charge may use up the room that those tokens had
	}
	// The call has been made, so its cost stands whether or not its caller still waits.
	err := k.correct(context.WithoutCancel(ctx), ledger.Correction{Tokens: s.grant.tokens(cost - s.Cost), IsSettlement: true})
	// A call that failed may still have arrived. Count on the lower of the two, so that no later refund is too large.
	if err == nil || cost < s.Cost {
		s.Cost = cost
	}
	k.noteRoom()
	return limit.Unavailable(err)
}
