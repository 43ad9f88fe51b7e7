package limit

import (
	"context"
	"maps"
	"slices"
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

func (r *Registry) liveAge() (age time.Duration, known bool) {
	if at := r.live.loadedAt.Load(); at != nil {
		return r.env.Local() - *at, true
	}
	return 0, false
}

// LoadLive reads the live changes from Redis.
func (r *Registry) LoadLive(ctx context.Context) error {
	select {
	case r.live.loading <- struct{}{}:
		defer func() { <-r.live.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	known := r.live.snapshot()
	loaded, err := r.live.store.Load(ctx, known)
	if err == nil && known.Origin != "" && loaded.Origin != known.Origin {
		loaded, err = r.restoreLive(ctx, known)
	}
	if err != nil {
		return err
	}
	if loaded.Revision != known.Revision {
		r.live.known.Store(&loaded)
		r.applyLive(known.Entries, loaded.Entries)
	}
	now := r.env.Local()
	r.live.loadedAt.Store(&now)
	r.dropEndedPause(ctx, loaded)
	return nil
}

// dropEndedPause removes one at most. That announces a change, so the next load soon removes another.
func (r *Registry) dropEndedPause(ctx context.Context, s live.Snapshot) {
	if _, synced := r.env.Clock.Age(); !synced {
		return
	}
	now, _ := r.env.Clock.Bounds(r.env.Local())
	for entry, value := range s.Entries {
		if entry.Kind == live.Pause && pauseEnd(value) < now {
			_ = r.live.store.Expire(ctx, entry, value) // the next load tries again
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
func (r *Registry) restoreLive(ctx context.Context, known live.Snapshot) (live.Snapshot, error) {
	r.OnDataLoss()
	for entry, value := range known.Entries {
		if err := r.live.store.Restore(ctx, entry, value); err != nil {
			return known, err
		}
	}
	return r.live.store.Load(ctx, known)
}

// applyLive gives new rules to the limits whose entries differ, and announces the keys concerned.
func (r *Registry) applyLive(before, after map[live.Entry]string) {
	r.live.applying.Lock()
	defer r.live.applying.Unlock()
	changed := map[*Limit][]string{}
	for _, entries := range []map[live.Entry]string{before, after} {
		for entry := range entries {
			if lim := r.limits()[entry.Limit]; lim != nil && before[entry] != after[entry] {
				changed[lim] = append(changed[lim], scopeOf(entry).Key)
			}
		}
	}
	for lim, names := range changed {
		lim.rules.Store(lim.rulesWith(after))
		for _, name := range names {
			r.OnNewRules(Change{Limit: lim.Name, Key: name, AllKeys: name == ""})
		}
	}
}

func (lim *Limit) rulesWith(entries map[live.Entry]string) *Rules {
	rules, misfits := lim.Declared().WithLive(lim.setValues(entries))
	for _, err := range misfits {
		lim.log.Warn("a live change does not fit its limit, and is ignored", "limit", lim.Name, "error", err)
	}
	outages := lim.liveValues(entries, live.Outage)
	_, rules.Outage = outages[""]
	delete(outages, "")
	rules.FailingTypes = slices.Sorted(maps.Keys(outages))
	rules.pauses = map[string]int64{}
	for key, value := range lim.liveValues(entries, live.Pause) {
		rules.pauses[key] = pauseEnd(value)
	}
	return rules
}

func scopeOf(entry live.Entry) Scope {
	switch entry.Kind {
	case live.SetTier:
		return Scope{Tier: entry.Key}
	case live.Outage:
		return Scope{}
	default:
		return Scope{Key: entry.Key}
	}
}

// setValues picks out the values that operators have set on the limit.
func (lim *Limit) setValues(entries map[live.Entry]string) map[Scope]string {
	values := map[Scope]string{}
	for entry, value := range entries {
		if entry.Limit == lim.Name && (entry.Kind == live.Set || entry.Kind == live.SetTier) {
			values[scopeOf(entry)] = value
		}
	}
	return values
}

// liveValues picks out the limit's entries of one kind, by key.
func (lim *Limit) liveValues(entries map[live.Entry]string, kind live.Kind) map[string]string {
	values := map[string]string{}
	for entry, value := range entries {
		if entry.Limit == lim.Name && entry.Kind == kind {
			values[entry.Key] = value
		}
	}
	return values
}
