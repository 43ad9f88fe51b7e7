package counter

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// seenVersionLocked gives what Redis must still have at a time, or the zero value. It needs k.mu.
func (k *Key) seenVersionLocked(now int64) ledger.Version {
	if now < k.seen.KeepUntil {
		return k.seen.Version
	}
	return ledger.Version{}
}

// noteSeenLocked keeps a ledger's counts for restore, unless later ones are known. It needs k.mu.
func (k *Key) noteSeenLocked(s ledger.Snapshot, b *limit.Bounds) {
	if s.Version.UpdatedAt >= k.seen.Version.UpdatedAt || s.Version.CreatedAt != k.seen.Version.CreatedAt {
		k.seen, k.seenUnder = s, b
	}
}

// correct changes a count in Redis, and in what restore would put back. It first mends a ledger that is lost.
func (k *Key) correct(ctx context.Context, c ledger.Correction) error {
	b, now, ledgers := k.Bounds(), k.env.Local(), k.Limit.counter.ledgers
	at := k.at(b, now, now)
	if c.Tokens.Count != 0 {
		k.mu.Lock()
		c.Seen = k.seenVersionLocked(at.Now)
		k.mu.Unlock()
	}
	snapshot, err := ledgers.Correct(ctx, at, c)
	if errors.Is(err, ledger.ErrLost) {
		if err = k.restore(ctx); err == nil {
			c.Seen = ledger.Version{}
			snapshot, err = ledgers.Correct(ctx, at, c)
		}
	}
	if snapshot.Version != (ledger.Version{}) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.noteSeenLocked(snapshot, b)
	}
	return err
}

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
	var restored ledger.Version
	if at.Now < seen.KeepUntil {
		at.Stamp = seen.LastStamp
		version, raised, err := c.ledgers.Restore(ctx, at, seen.Used)
		if err != nil {
			return err
		}
		restored = version
		if raised {
			c.warnOfLoss(ctx, k.Limit.Name)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.seen.Version == seen.Version {
		// The counts stay, should Redis lose them again before the next take.
		k.seen.Version = restored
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
