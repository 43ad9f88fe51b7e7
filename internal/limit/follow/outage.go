package follow

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// A key's own breaker is part of its take. The breaker of a whole limit lies in a ledger of its own, perhaps on
// another node, and asking it costs a round trip. So calls ask it only while a live entry says that it is not closed.

// shareOutage brings that live entry in line with the breaker.
func (f *Follower) shareOutage(ctx context.Context, lim *counter.Limit, state ledger.APIState) {
	outage := limit.NoOutage
	if state.IsDown() {
		outage = limit.OutageOpen
	} else if state.Breaker == ledger.Recovering {
		outage = limit.OutageRecovering
	}
	if f.registry.OutageOf(lim.Name) != outage {
		// The next call to ask the breaker tries again, if this fails.
		<-f.env.Renew("outage of "+lim.Name, func(context.Context) error { return f.registry.PutOutage(ctx, lim.Name, outage) })
	}
}

// Caller is who asks a limit's breaker.
type Caller struct {
	Party ledger.Party
	// AtGate means a worker's tasks, whose gate is woken when the outage ends.
	AtGate bool
}

// KnownOutage gives the refusal of the whole limit's breaker, if that needs no call to Redis.
func (f *Follower) KnownOutage(k *counter.Key, caller Caller) limit.Refusal {
	if !k.Limit.Rules().Outage {
		return limit.Refusal{}
	}
	return f.heldByLimit(k, k.Limit.Whole.KnownRefusal(1, caller.Party, false), caller)
}

// heldByLimit makes a refusal by the whole limit's breaker into one of a key.
func (f *Follower) heldByLimit(k *counter.Key, refusal limit.Refusal, caller Caller) limit.Refusal {
	const probingGates, restOfGates = 50, 30 * time.Second
	if !refusal.Refused() {
		return refusal
	}
	refusal.Key = k.Name
	if refusal.Reason != limit.ReasonOutage {
		return refusal
	}
	// Keys take turns at being the probe, and one that is known to fail comes last: the trouble may be its own.
	if refusal.RetryAfter += rand.N(50 * time.Millisecond); isWatched(k) {
		refusal.RetryAfter += 200 * time.Millisecond
	}
	// A few gates are enough to find a probe among. The end of the outage wakes the rest.
	if caller.AtGate && f.stateOf(k.Limit).heldGates.Add(1) > probingGates {
		refusal.RetryAfter += restOfGates
	}
	return refusal
}

// PassBreaker asks the breaker of one limit for some calls, in order, and is given the key of each.
// The refusal of a call that passes is the zero value.
func (f *Follower) PassBreaker(ctx context.Context, keys []*counter.Key, caller Caller) ([]limit.Refusal, error) {
	lim := keys[0].Limit
	passes, refusal, err := lim.Whole.Fetch(ctx, counter.Order{Costs: slices.Repeat([]int64{1}, len(keys)), Party: caller.Party})
	if err != nil {
		return nil, err
	}
	if len(passes) > 0 || refusal.RetryAfter > time.Second {
		f.stateOf(lim).heldGates.Store(0)
	}
	refusals := make([]limit.Refusal, len(keys))
	for i := len(passes); i < len(keys); i++ {
		refusals[i] = f.heldByLimit(keys[i], refusal, caller)
	}
	return refusals, nil
}
