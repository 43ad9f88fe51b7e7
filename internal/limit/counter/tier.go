package counter

import (
	"strings"

	"github.com/sluice/sluice/internal/limit"
)

// A key has one tier at a time: the one that its latest call named. All tiers share the key's
// ledger, so what it has spent stays spent.

// Tier gives the key's tier, which may be empty.
func (k *Key) Tier() string {
	if tier := k.tier.Load(); tier != nil {
		return *tier
	}
	return ""
}

// UseTier puts the key under a tier's bounds, and tells whether it had others.
func (k *Key) UseTier(tier string) (changed bool) {
	tier = tier[:min(len(tier), limit.MaxTierBytes+1)] // enough to tell that no tier has this name
	if tier == k.Tier() {
		return false
	}
	k.tier.Store(new(strings.Clone(tier))) // a substring would keep its whole payload in memory
	k.DropPrefetched()
	k.noteRoom()
	return true
}

// UseTiers puts each need's key in the need's tier, and gives the needs for which that is news to this process.
func (c *Counter) UseTiers(needs []limit.Need) (changed []limit.Need) {
	for _, need := range needs {
		if _, err := c.registry.Find(need.Limit, need.Key); err == nil && c.Key(need.KeyName()).UseTier(need.Tier) {
			changed = append(changed, need)
		}
	}
	return changed
}

// WithLatestTiers gives each need the tier that its key has now, if this process knows one.
func (c *Counter) WithLatestTiers(needs []limit.Need) {
	for i, need := range needs {
		if k := c.Cached(need.KeyName()); k != nil && k.tier.Load() != nil {
			needs[i].Tier = k.Tier()
		}
	}
}
