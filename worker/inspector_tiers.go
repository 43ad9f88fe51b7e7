package worker

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/inforce"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/throttle"
)

// tiers lists a limit's tiers as they are in force, by name.
func (s *snapshot) tiers(limitName string) (tiers []TierStatus) {
	inForce := inforce.Tiers(s.cfg.Limiter, limitName)
	for _, name := range slices.Sorted(maps.Keys(inForce)) {
		bounds := inForce[name]
		tier := TierStatus{Name: name, Rates: []string{}, Concurrency: bounds.Concurrency, Weight: bounds.Weight, Reserve: reserveOf(bounds)}
		for _, rate := range bounds.Rates {
			tier.Rates = append(tier.Rates, rate.String())
		}
		tiers = append(tiers, tier)
	}
	return tiers
}

func reserveOf(bounds throttle.Override) float64 {
	if bounds.Reserve == nil {
		return 0
	}
	return *bounds.Reserve
}

// usage reads a key's use. A key with no bucket yet has no tier there, so it goes by that of its waiting tasks.
func (s *snapshot) usage(ctx context.Context, name string, backlog survey.KeyBacklog) (throttle.Usage, error) {
	usage, err := s.cfg.Limiter.Usage(ctx, name, backlog.Key)
	if err != nil || usage.Tier != "" || backlog.Tier == "" || limit.IsPool(backlog.Key) {
		return usage, err
	}
	usage.Tier = backlog.Tier
	reading, err := admit.Of(s.cfg.Limiter).Read(ctx, limit.Need{Limit: name, Key: backlog.Key, Tier: usage.Tier})
	if err != nil {
		return throttle.Usage{}, err
	}
	spec := &reading.Bounds.Spec
	usage.Weight, usage.Live, usage.Concurrency, usage.Rates = reading.Bounds.Weight, reading.Bounds.Live, spec.Slots, nil
	for i, w := range spec.Windows {
		usage.Rates = append(usage.Rates, throttle.RateUsage{Rate: inforce.Rate(w), Used: reading.Used[i], Remaining: max(0, w.Size-reading.Used[i])})
	}
	return usage, nil
}

// reserved gives how many of so many tokens or slots a key keeps for urgent callers.
func (s *snapshot) reserved(name, key, tier string, of int64) int64 {
	return admit.Of(s.cfg.Limiter).InForce(limit.Need{Limit: name, Key: key, Tier: tier}).Spec.Reserved(of)
}
