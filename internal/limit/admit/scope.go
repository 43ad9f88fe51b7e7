package admit

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/follow"
)

// This file has calls pass the scopes that are held: whole limits and task types.

func (l *Limiter) heldScopes(c *call, need int) []*counter.Key {
	if c.observed[need] {
		return nil
	}
	return l.HeldScopes(c.keys[need].Limit, c.heldType)
}

func (c *call) asker(need int) follow.Asker {
	return follow.Asker{Key: c.keys[need], Tenant: c.keys[limit.PausedByDefault(c.needs)], Since: c.since}
}

// knownHold gives a scope's refusal of one need, if that takes no call to Redis.
func (l *Limiter) knownHold(c *call, need int, t terms) limit.Refusal {
	for _, scope := range l.heldScopes(c, need) {
		if refusal := l.KnownHold(scope, c.asker(need), t.caller()); refusal.Refused() {
			return refusal
		}
	}
	return limit.Refusal{}
}

// passScopes comes last in an admit, so that a probe goes to a call that will be made.
func (l *Limiter) passScopes(ctx context.Context, calls []call, t terms) {
	for i := range calls {
		c := &calls[i]
		for j := 0; !c.stopped() && j < len(c.needs); j++ {
			for _, scope := range l.heldScopes(c, j) {
				if !c.stopped() && !slices.Contains(c.passed, scope) {
					l.passScope(ctx, scope, calls[i:], t)
				}
			}
		}
	}
}

// passScope asks a scope once, for all the calls that are under it.
func (l *Limiter) passScope(ctx context.Context, scope *counter.Key, calls []call, t terms) {
	var asking []asker
	var askers []follow.Asker
	for i := range calls {
		c := &calls[i]
		j := slices.IndexFunc(c.keys[:], func(k *counter.Key) bool { return k != nil && k.Limit == scope.Limit })
		if j >= 0 && !c.stopped() && (scope.TaskType == "" || scope.TaskType == c.heldType) {
			asking, askers = append(asking, asker{c, j}), append(askers, c.asker(j))
		}
	}
	passes, err := l.PassScope(ctx, scope, askers, t.caller())
	for i, a := range asking {
		c := a.call
		if err != nil {
			c.fail(c.keys[a.need], err)
		} else if c.refusal = passes[i].Refusal; !c.refusal.Refused() {
			c.passed, c.admission.shares[a.need].WholePosition = append(c.passed, scope), passes[i].Position
		}
	}
}
