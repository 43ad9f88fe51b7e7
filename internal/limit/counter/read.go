package counter

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// ReadKey changes nothing. It goes by the need's tier or, with none, by that of the key's last call.
func (c *Counter) ReadKey(ctx context.Context, need limit.Need) (limit.Reading, error) {
	lim, err := c.registry.Find(need.Limit, need.Key)
	if err != nil {
		return limit.Reading{}, err
	}
	if err := c.registry.Refresh(ctx); err != nil {
		return limit.Reading{}, err
	}
	rules, now := lim.Rules(), c.env.Now().UnixMicro()
	r := limit.Reading{
		Limit: need.Limit, Key: need.Key, Bounds: rules.Of(need.Key, need.Tier),
		Now: now, Observe: rules.Observe, OperatorPause: rules.PausedUntil(need.Key),
	}
	at := ledger.At{Key: c.env.Space.Ledger(need.Limit, need.Key), Spec: &r.Bounds.Spec, Now: now, Stamp: now, Urgent: need.Urgent}
	r.State, err = c.ledgers.Read(ctx, at)
	if err == nil && need.Tier == "" && rules.ByTier[r.Tier] != nil {
		need.Tier = r.Tier
		return c.ReadKey(ctx, need)
	}
	r.Tier = cmp.Or(need.Tier, r.Tier)
	return r, limit.Unavailable(err)
}

// pauseCheckLife is how long Redis's word that a key is not paused serves prepaid requests.
const pauseCheckLife = 25 * time.Millisecond

// PauseSince gives the pause that has begun since the share was granted, if one has.
func (s *Share) PauseSince(ctx context.Context) limit.Refusal {
	g, k := s.grant, s.grant.key.Current()
	c := k.Limit.counter
	if pause := k.KnownRefusal(0, ledger.Party{}, true); pause.Refused() || k.Limit.Observes() {
		return pause
	}
	k.mu.Lock()
	now := c.env.Local()
	// Like a prefetched token, a live grant need not know of another process's pause.
	trusted := now < g.expires && k.pausedAt <= g.arrived || now < k.seenUnpausedAt+pauseCheckLife && k.pausedAt < k.seenUnpausedAt
	k.mu.Unlock()
	if trusted {
		return limit.Refusal{}
	}
	r, err := c.ReadKey(ctx, limit.Need{Limit: k.Limit.Name, Key: k.Name, Tier: k.Tier()})
	if err == nil && r.PausedUntil > r.Now {
		return k.Refusal(limit.ReasonPushback, 0, k.Until(r.PausedUntil))
	}
	// If Redis is away the request goes ahead: it is paid for, so it cannot pass the limit.
	k.mu.Lock()
	k.seenUnpausedAt = now
	k.mu.Unlock()
	return k.KnownRefusal(0, ledger.Party{}, true)
}
