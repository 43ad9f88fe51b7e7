package counter

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit/ledger"
)

// restore puts back what this process last saw of a ledger that Redis has lost.
func (k *Key) restore(ctx context.Context) error {
	c := k.Limit.counter
	k.mu.Lock()
	seen, b := k.seen, k.seenUnder
	k.mu.Unlock()
	now := c.env.Local()
	if b == nil {
		return nil
	}
	at := k.at(b, now, now)
	if at.Now < seen.KeepUntil {
		at.Stamp = seen.LastStamp
		raised, err := c.ledgers.Restore(ctx, at, seen.Used)
		if err != nil {
			return err
		}
		if raised {
			c.warnOfLoss(ctx, k.Limit.Name)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.seen.Version == seen.Version {
		// The counts stay, should Redis lose them again before the next take.
		k.seen.Version = ledger.Version{}
	}
	return nil
}

// restoreAll mends every ledger that we know, after Redis came back empty.
// One that it misses is mended at its next take.
func (c *Counter) restoreAll() {
	var group errgroup.Group
	group.SetLimit(64)
	c.eachKey(func(k *Key) {
		group.Go(func() error { return k.restore(c.env.Context()) })
	})
	_ = group.Wait()
}

// warnOfLoss names the eviction policy where that is the likely cause and Redis will tell it.
func (c *Counter) warnOfLoss(ctx context.Context, name string) {
	c.lossWarning.Do(func() {
		c.env.Go(func() {
			attrs := []any{"limit", name}
			const setting = "maxmemory-policy"
			if policy := c.env.Redis.ConfigGet(c.env.Context(), setting).Val()[setting]; policy != "" && !strings.EqualFold(policy, "noeviction") {
				attrs = append(attrs, setting, policy, "advice", "set "+setting+" to noeviction")
			}
			c.env.Log.WarnContext(ctx, "Redis lost a limit's count; it has been restored as this process last saw it", attrs...)
		})
	})
}
