package limit

import "sync"

// MaxTierBytes is the length of the longest name that a tier can have.
const MaxTierBytes = 64

// unknownTiers are those that a limit has warned of.
type unknownTiers struct {
	mu    sync.Mutex
	names map[string]bool
}

// WarnOfTier warns once of each tier that the limit does not have. Tiers may come from payloads, so it stops at a hundred.
func (lim *Limit) WarnOfTier(tier string) {
	const mostWarnings = 100
	if tier == "" || lim.rules.Load().ByTier[tier] != nil {
		return
	}
	u := &lim.unknownTiers
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.names[tier] || len(u.names) == mostWarnings {
		return
	}
	if u.names == nil {
		u.names = map[string]bool{}
	}
	u.names[tier] = true
	lim.log.Warn("the limit has no such tier, so its own values apply", "limit", lim.Name, "tier", tier)
}
