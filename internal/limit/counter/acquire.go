package counter

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Order asks one key for a share for each of some calls, in order.
type Order struct {
	Costs []int64
	Party ledger.Party
	// NeededFor is how long after their arrival the shares must still be usable.
	NeededFor time.Duration
	// Ahead is how long the caller can wait for tokens that have yet to open.
	Ahead time.Duration
	// Follows means that it can do so only after a refusal, since another key says when these calls start.
	Follows bool
	// Starts has the local time until which that key makes each call wait. It is empty if none has to.
	Starts []time.Duration
	// UsableUntil is when that key's tokens expire. These must not expire sooner.
	UsableUntil time.Duration
	// Behind is the tokens that callers in line behind these will want.
	Behind int64
	// Slot is one that the caller holds already. The order is then for one call.
	Slot *Slot
	// IsPassedSlot means that the call is to have a slot that was kept for it; see [limit.EndedSlot].
	IsPassedSlot bool
	// Since is when each urgent call began to wait, and MoreWait means that others wait behind them.
	Since    []int64
	MoreWait bool
	Probe    ledger.Probe

	// observing means that the limit is not enforced.
	observing bool

	prefetch  int64         // tokens wanted beyond the costs
	unspent   ledger.Tokens // to give back in the same call
	exchanges bool          // the unspent tokens are those of the call itself
	spread    time.Duration // how long after the first call the last may start, where calls are spaced
}

// start gives the local time before which a call cannot start, or 0.
func (o *Order) start(call int) time.Duration {
	if len(o.Starts) == 0 {
		return 0
	}
	return o.Starts[call]
}

// horizon gives the latest local time at which the tokens may open.
func (o *Order) horizon(now time.Duration) time.Duration {
	switch {
	case !o.Follows:
		return now + o.Ahead
	case len(o.Starts) == 0:
		return now
	}
	return max(now, slices.Min(o.Starts))
}

// lastStart gives the local time by which all the calls can have started, if their tokens come at a time.
func (o *Order) lastStart(arrival time.Duration) time.Duration {
	if len(o.Starts) == 0 {
		return arrival + o.NeededFor
	}
	return max(arrival+o.NeededFor, slices.Max(o.Starts), o.UsableUntil-o.spread)
}

func sum(costs []int64) (total int64) {
	for _, cost := range costs {
		total += cost
	}
	return total
}

// Acquire gives shares for as many of the first costs as fit, and the refusal or error that stopped it.
func (k *Key) Acquire(ctx context.Context, o Order) ([]Share, limit.Refusal, error) {
	switch spec := &k.Bounds().Spec; {
	case spec.Gap() > 0 && !o.observing:
		return k.acquireSpaced(ctx, o, spec.Gap())
	case spec.Slots > 0 || spec.Gap() > 0 || o.Party.IsUrgent() || o.observing && k.Name == limit.UnknownKey: // each such call has to reach Redis
		return k.Fetch(ctx, o)
	}
	// One fetch at a time serves the key. Callers who come during it wait
	// for it, and the next fetch is large enough for them all.
	var shares []Share
	for {
		k.mu.Lock()
		last, now := k.prefetched.Load(), k.env.Local()
		usable := last != nil && last.opens <= o.horizon(now) && o.lastStart(now) < last.expires
		for s := (Share{}); len(o.Costs) > 0 && usable && last.spend(o.Costs[0], &s); {
			shares, o.Costs = append(shares, s), o.Costs[1:]
		}
		if len(o.Costs) == 0 {
			k.mu.Unlock()
			return shares, limit.Refusal{}, nil
		}
		if !k.isFetching {
			fetched, refusal, err := k.leadFetch(ctx, o, last, now)
			if shares == nil {
				return fetched, refusal, err
			}
			return append(shares, fetched...), refusal, err
		}
		if err := k.awaitFetch(ctx, sum(o.Costs)); err != nil {
			return shares, limit.Refusal{}, limit.Unavailable(err)
		}
		if refusal := k.KnownRefusal(o.Costs[0], o.Party, false); refusal.Refused() {
			return shares, refusal, nil
		}
	}
}

// leadFetch is called with k.mu held, and releases it.
func (k *Key) leadFetch(ctx context.Context, o Order, last *grant, now time.Duration) ([]Share, limit.Refusal, error) {
	k.isFetching = true
	o.unspent = last.close()
	o.prefetch = min(max(k.queued, o.Behind, k.demand(last, o.unspent.Count, now)-sum(o.Costs)), limit.MaxCost)
	if k.Limit.Rules().Outage { // prefetched tokens would go past the limit's breaker
		o.prefetch = 0
	}
	k.mu.Unlock()

	shares, refusal, err := k.Fetch(ctx, o)

	k.mu.Lock()
	defer k.mu.Unlock()
	// Those who wait fail with this fetch, unless only its own caller gave up.
	if k.isFetching, k.fetchErr = false, err; ctx.Err() != nil {
		k.fetchErr = nil
	}
	if k.fetched != nil {
		close(k.fetched)
		k.fetched = nil
	}
	return shares, refusal, err
}

// awaitFetch is called with k.mu held, and releases it.
func (k *Key) awaitFetch(ctx context.Context, cost int64) (err error) {
	if k.fetched == nil {
		k.fetched = make(chan struct{})
	}
	done := k.fetched
	k.queued += cost
	k.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.queued -= cost
	if err == nil {
		err = k.fetchErr
	}
	return err
}

// demand guesses how many tokens will be spent within the life of the next grant, from the last one.
func (k *Key) demand(last *grant, unspent int64, now time.Duration) int64 {
	if last == nil {
		return 0
	}
	spent := last.size - unspent
	// The pace since the last grant arrived, which an idle spell brings down to nothing.
	expected := float64(spent) * float64(k.Bounds().Spec.Life(true)) / float64(max(now-last.arrived, time.Microsecond))
	// A burst's pace seldom lasts, so grants grow by steps.
	return int64(min(expected, float64(2*max(spent, last.asked))))
}
