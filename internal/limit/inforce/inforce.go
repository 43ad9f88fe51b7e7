// Package inforce gives a limiter's bounds in package throttle's terms, for status and the commands.
package inforce

import (
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/throttle"
)

// Tiers gives what bounds each of a limit's tiers, with live changes, as [throttle.Limiter.InForce] does for a key.
func Tiers(limiter *throttle.Limiter, name string) map[string]throttle.Override {
	rules := admit.Of(limiter).RulesOf(name)
	if rules == nil {
		return nil
	}
	tiers := map[string]throttle.Override{}
	for tier, bounds := range rules.ByTier {
		override := throttle.Override{Concurrency: bounds.Spec.Slots, Weight: bounds.Weight}
		for _, window := range bounds.Spec.Windows {
			override.Rates = append(override.Rates, Rate(window))
		}
		if bounds.Spec.Reserve > 0 {
			override.Reserve = new(bounds.Spec.Reserve)
		}
		tiers[tier] = override
	}
	return tiers
}

// Rate gives the rate that a window counts.
func Rate(w ledger.Window) throttle.Rate {
	switch {
	case w.Months > 0:
		return throttle.Rate{Count: w.Count, Months: w.Months, Window: throttle.Fixed, Timezone: w.Timezone}
	case w.Kind == ledger.Fixed:
		return throttle.Rate{Count: w.Count, Per: w.Period, Window: throttle.Fixed, Timezone: w.Timezone}
	case w.Kind == ledger.Drains:
		return throttle.Rate{Count: w.Count, Per: w.Period, Window: throttle.Bucket, Burst: w.Size}
	default:
		return throttle.Rate{Count: w.Count, Per: w.Period, Window: throttle.Sliding}
	}
}
