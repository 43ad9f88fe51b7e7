package limit

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/iolock"
	"github.com/sluice/sluice/internal/limit/live"
)

// liveChanges is this process's copy of the operators' changes.
type liveChanges struct {
	store    live.Store
	loading  chan struct{} // held by the one load at work
	known    atomic.Pointer[live.Snapshot]
	loadedAt atomic.Pointer[time.Duration]
	// applying is held while limits get new rules, from a load or from a new declaration.
	applying iolock.Mutex
}

func (c *liveChanges) snapshot() live.Snapshot {
	if known := c.known.Load(); known != nil {
		return *known
	}
	return live.Snapshot{}
}

func (l *Limiter) liveAge() (age time.Duration, known bool) {
	if at := l.live.loadedAt.Load(); at != nil {
		return l.local() - *at, true
	}
	return 0, false
}

func (l *Limiter) loadLive(ctx context.Context) error {
	select {
	case l.live.loading <- struct{}{}:
		defer func() { <-l.live.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	known := l.live.snapshot()
	loaded, err := l.live.store.Load(ctx, known)
	if err == nil && known.Origin != "" && loaded.Origin != known.Origin {
		loaded, err = l.restoreLive(ctx, known)
	}
	if err != nil {
		return err
	}
	if loaded.Revision != known.Revision {
		l.live.known.Store(&loaded)
		l.applyLive(known.Entries, loaded.Entries)
	}
	now := l.local()
	l.live.loadedAt.Store(&now)
	l.dropEndedPause(ctx, loaded)
	return nil
}

// dropEndedPause removes one at most. That announces a change, so the next load soon removes another.
func (l *Limiter) dropEndedPause(ctx context.Context, s live.Snapshot) {
	if _, synced := l.clock.Age(); !synced {
		return
	}
	now, _ := l.clock.Bounds(l.local())
	for entry, value := range s.Entries {
		if entry.Kind == live.Pause && pauseEnd(value) < now {
			_ = l.live.store.Expire(ctx, entry, value) // the next load tries again
			return
		}
	}
}

func pauseEnd(value string) int64 {
	if ends, err := strconv.ParseInt(value, 10, 64); err == nil && ends > 0 {
		return ends
	}
	return UntilResumed
}

// restoreLive puts back what we know, after Redis came back empty.
func (l *Limiter) restoreLive(ctx context.Context, known live.Snapshot) (live.Snapshot, error) {
	l.background.run(l.restoreAll)
	for entry, value := range known.Entries {
		if err := l.live.store.Restore(ctx, entry, value); err != nil {
			return known, err
		}
	}
	return l.live.store.Load(ctx, known)
}

// applyLive gives new rules to the limits whose entries differ, and announces the keys concerned.
func (l *Limiter) applyLive(before, after map[live.Entry]string) {
	l.live.applying.Lock()
	defer l.live.applying.Unlock()
	changed := map[*limit][]string{}
	for _, entries := range []map[live.Entry]string{before, after} {
		for entry := range entries {
			if lim := l.limits()[entry.Limit]; lim != nil && before[entry] != after[entry] {
				changed[lim] = append(changed[lim], scopeOf(entry).Key)
			}
		}
	}
	for lim, names := range changed {
		lim.rules.Store(lim.rulesWith(after))
		for _, name := range names {
			// Prefetched tokens were granted under the old rules.
			if name == "" {
				lim.eachKey((*key).dropPrefetched)
			} else if k, cached := lim.keys.Load(name); cached {
				k.dropPrefetched()
			}
			l.announce(Change{Limit: lim.name, Key: name, AllKeys: name == ""})
		}
	}
}

func (lim *limit) rulesWith(entries map[live.Entry]string) *Rules {
	rules, misfits := lim.declared().WithLive(lim.setValues(entries))
	for _, err := range misfits {
		lim.limiter.log.Warn("a live change does not fit its limit, and is ignored", "limit", lim.name, "error", err)
	}
	rules.outage = len(lim.liveValues(entries, live.Outage)) > 0
	rules.pauses = map[string]int64{}
	for key, value := range lim.liveValues(entries, live.Pause) {
		rules.pauses[key] = pauseEnd(value)
	}
	return rules
}

func scopeOf(entry live.Entry) Scope {
	if entry.Kind == live.SetTier {
		return Scope{Tier: entry.Key}
	}
	return Scope{Key: entry.Key}
}

// setValues picks out the values that operators have set on the limit.
func (lim *limit) setValues(entries map[live.Entry]string) map[Scope]string {
	values := map[Scope]string{}
	for entry, value := range entries {
		if entry.Limit == lim.name && (entry.Kind == live.Set || entry.Kind == live.SetTier) {
			values[scopeOf(entry)] = value
		}
	}
	return values
}

// liveValues picks out the limit's entries of one kind, by key.
func (lim *limit) liveValues(entries map[live.Entry]string, kind live.Kind) map[string]string {
	values := map[string]string{}
	for entry, value := range entries {
		if entry.Limit == lim.name && entry.Kind == kind {
			values[entry.Key] = value
		}
	}
	return values
}
