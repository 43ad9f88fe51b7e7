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

// What holds a key is part of its take. A whole limit and a task type have ledgers of their own, perhaps on another
// node, and asking one costs a round trip. So calls ask such a scope only while a live entry says that it is held.

// shareOutage brings that live entry in line with the scope's ledger.
func (f *Follower) shareOutage(ctx context.Context, scope *counter.Key, state ledger.APIState) {
	outage := limit.NoOutage
	switch {
	case state.IsDown():
		outage = limit.OutageOpen
	case state.Breaker == ledger.Recovering:
		outage = limit.OutageRecovering
	case state.Adapting:
		outage = limit.OutageSlowed
	}
	if name := scope.Limit.Name; f.registry.OutageOf(name, scope.TaskType) != outage {
		// The next call to ask the scope tries again, if this fails.
		<-f.env.Renew("outage of "+scope.RedisKey, func(context.Context) error { return f.registry.PutOutage(ctx, name, scope.TaskType, outage) })
	}
}

// HoldsType tells whether a task with these needs has to pass the ledger of its type.
func (f *Follower) HoldsType(needs []limit.Need, taskType string) bool {
	return slices.ContainsFunc(needs, func(n limit.Need) bool { return f.isFailingType(n.Limit, taskType) && !f.registry.Observes(n.Limit) })
}

// HeldScopes gives the scopes of a limit that a call has to pass. heldType is empty unless HoldsType.
func (f *Follower) HeldScopes(lim *counter.Limit, heldType string) (scopes []*counter.Key) {
	if heldType != "" && f.isFailingType(lim.Name, heldType) {
		scopes = append(scopes, lim.Scope(heldType))
	}
	if lim.Rules().Outage {
		scopes = append(scopes, lim.Whole)
	}
	return scopes
}

// Caller is who asks a scope.
type Caller struct {
	Party ledger.Party
	// AtGate means a worker's tasks. They wait at one gate for the scope, where the worker picks each probe.
	AtGate bool
	Probe  ledger.Probe
}

// An Asker is one call that asks a scope.
type Asker struct {
	// Key is the call's under the scope's limit, and Tenant the one that its trouble would be charged to first.
	Key, Tenant *counter.Key
	// Since is when it began to wait, on the shared clock, or 0 for now.
	Since int64
}

// KnownHold gives a scope's refusal, if that needs no call to Redis.
func (f *Follower) KnownHold(scope *counter.Key, a Asker, caller Caller) limit.Refusal {
	if isWitness(scope, a) || mayProbeEarly(scope, a) {
		return limit.Refusal{}
	}
	return heldByScope(scope.KnownRefusal(1, caller.Party, false), a, caller)
}

// heldByScope makes a scope's refusal into that of one call.
func heldByScope(refusal limit.Refusal, a Asker, caller Caller) limit.Refusal {
	if refusal.Reason != limit.ReasonOutage || caller.AtGate {
		return refusal
	}
	// Direct callers race to be the probe, each key in a line of its own. One that is known to fail comes last.
	refusal.Key = a.Key.Name
	if refusal.RetryAfter += rand.N(50 * time.Millisecond); isSuspect(a.Tenant) {
		refusal.RetryAfter += 200 * time.Millisecond
	}
	return refusal
}

// A Pass is a scope's answer to one call.
type Pass struct {
	Refusal  limit.Refusal
	Position int64
}

// PassScope asks a scope for some calls, in order, unless one of them is a better probe than those before it.
func (f *Follower) PassScope(ctx context.Context, scope *counter.Key, askers []Asker, caller Caller) ([]Pass, error) {
	var asking []int
	for i, a := range askers {
		if !isWitness(scope, a) {
			asking = append(asking, i)
		}
	}
	passes := make([]Pass, len(askers))
	if asking == nil {
		return passes, nil
	}
	order := counter.Order{Costs: slices.Repeat([]int64{1}, len(asking)), Party: caller.Party, Probe: caller.Probe}
	isLikelyToPass := func(i int) bool { return mayProbeEarly(scope, askers[i]) }
	first := slices.IndexFunc(asking, isLikelyToPass)
	if first >= 0 {
		order.Costs, order.Probe = order.Costs[first:], ledger.LikelyProbe
	}
	shares, refusal, err := scope.Fetch(ctx, order)
	if err != nil {
		return nil, err
	}
	if first < 0 && len(shares) == 0 && slices.ContainsFunc(asking, isLikelyToPass) { // this process has only now heard of the hold
		return f.PassScope(ctx, scope, askers, caller)
	}
	if !refusal.Refused() { // those that were passed over ask again
		refusal = scope.Refusal(limit.ReasonOutage, 0, 0)
	}
	for place, i := range asking {
		if n := place - max(first, 0); n >= 0 && n < len(shares) {
			passes[i].Position = shares[n].Position()
		} else if !isWitness(scope, askers[i]) { // which the reply may have shown
			passes[i].Refusal = heldByScope(refusal, askers[i], caller)
		}
	}
	return passes, nil
}
