package throttle

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// declare checks the limit, and gives it in the form that the limiter works with.
func (l Limit) declare() (limit.Declaration, error) {
	l.Rates, l.Tiers, l.Overrides = slices.Clone(l.Rates), cloneOverrides(l.Tiers), cloneOverrides(l.Overrides)
	declared, err := l.compile()
	if err != nil {
		return limit.Declaration{}, err
	}
	return limit.Declaration{
		Source: l, Rules: declared, Unit: l.Unit, MaxPause: cmp.Or(l.MaxPause, time.Hour),
		Adapt: l.Adapt == nil || *l.Adapt, Breaker: l.Breaker == nil || *l.Breaker, Replies: rulesOf(l.Replies),
		WithLive: func(values map[limit.Scope]string) (*limit.Rules, map[limit.Scope]error) {
			return l.withLive(declared, values)
		},
	}, nil
}

func cloneOverrides(overrides map[string]Override) map[string]Override {
	clone := make(map[string]Override, len(overrides))
	for name, o := range overrides {
		if o.Rates = slices.Clone(o.Rates); o.Reserve != nil {
			o.Reserve = new(*o.Reserve)
		}
		clone[name] = o
	}
	return clone
}

// newRules gives rules with no tier or key yet. live has the operators' values.
func (l Limit) newRules(base *limit.Bounds, mode Mode, live map[limit.Scope]Override) *limit.Rules {
	rules := &limit.Rules{Base: base, Observe: mode == Observe, ByKey: map[string]*limit.Bounds{}, ByTier: map[string]*limit.Bounds{}}
	rules.OnTier = func(key string, tier *limit.Bounds) *limit.Bounds {
		b, err := l.layerKey(tier, key, live)
		if err != nil { // a live change has come between them, and the key's own values outrank the tier's
			return rules.ByKey[key]
		}
		return b
	}
	return rules
}

// layerKey puts a key's override, and then its live value, on top of its tier.
func (l Limit) layerKey(b *limit.Bounds, key string, live map[limit.Scope]Override) (_ *limit.Bounds, err *FieldError) {
	scope := limit.Scope{Key: key}
	if o, declared := l.Overrides[key]; declared {
		if b, err = l.layer(b, o, scope); err != nil {
			return nil, err
		}
	}
	if o, set := live[scope]; set {
		if b, err = l.layer(b, o, scope); err != nil {
			return nil, err
		}
		b.Live = true
	}
	return b, nil
}

func anyWeight(rules *limit.Rules) bool {
	for _, byName := range []map[string]*limit.Bounds{rules.ByTier, rules.ByKey} {
		for _, b := range byName {
			if b.Weight > 0 {
				return true
			}
		}
	}
	return false
}

// withLive layers live values over the declared rules, in the order that [Limiter.Set] states.
func (l Limit) withLive(declared *limit.Rules, values map[limit.Scope]string) (*limit.Rules, map[limit.Scope]error) {
	var whole limit.Scope
	live, misfits := map[limit.Scope]Override{}, map[limit.Scope]error{}
	layerLive := func(scope limit.Scope, under *limit.Bounds) *limit.Bounds {
		var o Override
		if err := json.Unmarshal([]byte(values[scope]), &o); err != nil {
			misfits[scope] = err
			return under
		}
		b, err := l.layer(under, o, scope)
		if err != nil {
			if scope == whole && o.Mode == Enforce { // a rate that no longer fits must not turn the limit off
				live[scope] = Override{Mode: Enforce}
			}
			misfits[scope] = err
			return under
		}
		live[scope] = o
		o.Mode = "" // which changes no bound
		b.Live = b.Live || !o.isEmpty()
		return b
	}
	base := declared.Base
	if _, set := values[whole]; set {
		base = layerLive(whole, base)
	}
	// A declared tier or override that does not fit on the live limit stays as it was declared.
	layerDeclared := func(scope limit.Scope, o Override, asDeclared *limit.Bounds) *limit.Bounds {
		b, err := l.layer(base, o, scope)
		if err == nil {
			return b
		}
		if err.Key, err.Tier = scope.Key, scope.Tier; err.Field == "reserve" { // else it would silently have none
			misfits[whole] = err
		}
		return asDeclared
	}
	rules := l.newRules(base, cmp.Or(live[whole].Mode, l.Mode), live)
	for tier, o := range l.Tiers {
		rules.ByTier[tier] = layerDeclared(limit.Scope{Tier: tier}, o, declared.ByTier[tier])
	}
	for key, o := range l.Overrides {
		rules.ByKey[key] = layerDeclared(limit.Scope{Key: key}, o, declared.ByKey[key])
	}
	for scope := range values {
		if scope.Tier != "" {
			rules.ByTier[scope.Tier] = layerLive(scope, cmp.Or(rules.ByTier[scope.Tier], base))
		} else if scope.Key != "" {
			rules.ByKey[scope.Key] = layerLive(scope, rules.Of(scope.Key, ""))
		}
	}
	rules.Weighted = anyWeight(rules)
	return rules, misfits
}
