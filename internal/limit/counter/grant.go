package counter

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
)

const (
	// A large grant is spent through stripes, which each draw stripeTokens from it at a time.
	stripeTokens = 256
	// largeGrant is large enough that what is left in its stripes is a small part of it.
	largeGrant = 8 * stripeCount * stripeTokens
)

// grant is tokens with the same term that one call to Redis gave.
type grant struct {
	term
	key       *Key
	party     ledger.Party
	size      int64
	asked     int64         // a measure of the demand, if the limit gave less
	arrived   time.Duration // local
	spentUpTo int64         // the ledger's running total, this grant included

	// A grant with either of these serves one call, and has nothing to prefetch.
	slot *Slot
	turn *spacedTurn
	// isProbe means that an open breaker let it through.
	isProbe bool
	// observed means that its limit was not enforced, so a call may use it after it has expired.
	observed bool

	// Guarded by key.mu.
	closed bool
	sweep  *time.Timer

	// stripes keep cores from fighting over the counter of a large grant.
	stripes *stripes

	_    [64]byte // spending must not slow down the readers of the fields above
	left atomic.Int64
}

// spend does not look at the time: its caller does, afterwards. g may be nil.
func (g *grant) spend(cost int64, into *Share) bool {
	if g == nil {
		return false
	}
	for {
		left := g.left.Load()
		if left < cost {
			return false
		}
		if g.left.CompareAndSwap(left, left-cost) {
			*into = Share{grant: g, Cost: cost, leftAfter: left - cost}
			return true
		}
	}
}

// spendQuickly is spend for the hot path, which must not hold key.mu.
func (g *grant) spendQuickly(cost int64, stripe int, into *Share) bool {
	if g == nil || g.stripes == nil || cost > stripeTokens {
		return g.spend(cost, into)
	}
	part := &g.stripes[stripe]
	for {
		if held := part.Load(); held < cost {
			if !g.fill(part) {
				return g.spend(cost, into)
			}
		} else if part.CompareAndSwap(held, held-cost) {
			*into = Share{grant: g, Cost: cost}
			return true
		}
	}
}

// fill moves tokens to a stripe under key.mu, so that close misses none.
func (g *grant) fill(part *stripe) bool {
	g.key.mu.Lock()
	defer g.key.mu.Unlock()
	if !g.spend(stripeTokens, &Share{}) {
		return false
	}
	part.Add(stripeTokens)
	return true
}

// tokens names so many of the grant's tokens.
func (g *grant) tokens(count int64) ledger.Tokens {
	return ledger.Tokens{Count: count, Stamp: g.stamp, Urgent: g.party.IsUrgent()}
}

func (g *grant) holds(cost int64) bool { return g != nil && g.left.Load() >= cost }

// close ends the spending of g, and gives what was left. It needs key.mu. g may be nil.
func (g *grant) close() ledger.Tokens {
	if g == nil || g.closed {
		return ledger.Tokens{}
	}
	g.closed = true
	if g.sweep != nil {
		g.sweep.Stop()
	}
	if left := g.left.Swap(0) + g.stripes.empty(); left > 0 {
		return g.tokens(left)
	}
	return ledger.Tokens{}
}

// sweepLater sees to it that tokens left in g go back to Redis. It allows a
// moment for the next fetch to carry them. It needs key.mu.
func (g *grant) sweepLater() {
	const grace = 2 * time.Millisecond
	if g.sweep == nil {
		g.sweep = time.AfterFunc(g.expires-g.key.env.Local()+grace, func() { g.key.retire(g) })
	}
}

// retire closes g, and returns what was left of it in the background.
func (k *Key) retire(g *grant) {
	k.mu.Lock()
	unspent := g.close()
	k.mu.Unlock()
	k.returnLater(unspent, "")
}

// DropPrefetched gives back the tokens that are in memory.
func (k *Key) DropPrefetched() { k.retire(k.prefetched.Load()) }

func (k *Key) returnLater(unspent ledger.Tokens, holder string) {
	if unspent.Count > 0 || holder != "" {
		c := k.Limit.counter
		c.returning.Add(1)
		c.env.Go(func() {
			defer c.returning.Add(-1)
			k.returnNow(unspent, holder)
		})
	}
}

// returnNow may fail: tokens then go unused, and a slot lapses with its lease.
func (k *Key) returnNow(unspent ledger.Tokens, holder string) {
	ctx, cancel := context.Background(), func() {}
	if k.Limit.Observes() {
		ctx, cancel = k.withPatience(ctx)
	}
	defer cancel()
	unspent.Count = -unspent.Count
	_ = k.correct(ctx, ledger.Correction{Tokens: unspent, Holder: holder})
	k.noteRoom()
}

// HoldsTokens tells whether some key has tokens that no call has spent, in memory or on their way back.
func (c *Counter) HoldsTokens() (holds bool) {
	c.eachKey(func(k *Key) { holds = holds || k.prefetched.Load().holds(1) })
	return holds || c.returning.Load() > 0
}
