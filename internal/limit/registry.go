// Package limit owns what limits there are: their declarations, tiers and weights, and operators' live changes.
// It also has the words that the rest share, such as [Need] and [Refusal]. It counts nothing.
//
// The limiter is this package and three more. Each may import only those before it:
//
//	limit    what a key may have
//	counter  what a key has had: grants, prefetch, concurrency slots, lines of waiters
//	follow   what the API has said: pauses, caps, learnt rates, breakers
//	admit    what a call or a task holds, and how it comes to hold it
//
// Package throttle declares the limits, and is the public face of them all.
package limit

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/live"
)

// Registry has a limiter's limits, and keeps them up to date. It is safe for concurrent use.
type Registry struct {
	// OnNewRules is told of the keys whose rules have changed, and OnDataLoss that Redis has come back empty.
	// Both are set before the first use.
	OnNewRules func(Change)
	OnDataLoss func()

	env         *env.Env
	byName      atomic.Pointer[map[string]*Limit] // replaced, never changed in place
	live        liveChanges
	triedLive   atomic.Bool               // for an observed call
	clockUsed   atomic.Bool               // since the last SyncClock
	idleSyncAt  atomic.Pointer[time.Time] // from when SyncClock reads a clock that is not used
	ruleWarning rate.Sometimes
}

// Limit is one declared limit.
type Limit struct {
	Name string

	log         *slog.Logger
	declaration atomic.Pointer[Declaration]
	rules       atomic.Pointer[Rules]
	// retired means that it is no longer declared, and stays for the tasks that were admitted under it.
	retired      atomic.Bool
	unknownTiers unknownTiers
}

// Declared gives the limit with no live change.
func (lim *Limit) Declared() *Declaration { return lim.declaration.Load() }

// Rules gives the limit's rules with the live changes last seen.
func (lim *Limit) Rules() *Rules { return lim.rules.Load() }

// NewRegistry makes no Redis call.
func NewRegistry(e *env.Env, declarations map[string]Declaration) *Registry {
	r := &Registry{env: e, ruleWarning: rate.Sometimes{Interval: time.Minute}}
	r.live.store, r.live.loading = live.Store{Pipe: e.Pipe, Space: e.Space}, make(chan struct{}, 1)
	limits := map[string]*Limit{}
	for name, declaration := range declarations {
		limits[name] = &Limit{Name: name, log: e.Log}
		limits[name].declaration.Store(&declaration)
		limits[name].rules.Store(declaration.Rules)
	}
	r.byName.Store(&limits)
	return r
}

func (r *Registry) limits() map[string]*Limit { return *r.byName.Load() }

// Names gives the names of the limits, sorted.
func (r *Registry) Names() []string {
	limits := r.limits()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(limits)), func(name string) bool { return limits[name].retired.Load() })
}

// AllNames also gives those that are no longer declared, in no order.
func (r *Registry) AllNames() []string { return slices.Collect(maps.Keys(r.limits())) }

// Declares tells whether the limiter can admit calls under a limit of this name.
func (r *Registry) Declares(name string) bool { return r.limits()[name] != nil }

// Find gives the limit of a name, having checked the key that goes with it.
func (r *Registry) Find(name, key string) (*Limit, error) {
	lim := r.limits()[name]
	switch {
	case lim == nil:
		return nil, fmt.Errorf("%w: no limit is named %q", ErrInvalidNeed, name)
	case len(key) > MaxKeyBytes:
		return nil, fmt.Errorf("%w: limit %q: the key has %d bytes, and at most %d are allowed", ErrInvalidNeed, name, len(key), MaxKeyBytes)
	}
	return lim, nil
}

// Redeclare takes over the limits of another registry, which serves only to declare them. Counts, slots
// and operators' changes stay. A limit that the other lacks is no longer listed, but goes
// on working, since calls that were admitted under it may still be running.
func (r *Registry) Redeclare(other *Registry) {
	r.live.applying.Lock()
	defer r.live.applying.Unlock()
	limits, declared, entries := maps.Clone(r.limits()), other.limits(), r.live.snapshot().Entries
	for name, theirs := range declared {
		if limits[name] == nil {
			limits[name] = &Limit{Name: name, log: r.env.Log}
		}
		lim := limits[name]
		lim.declaration.Store(theirs.Declared())
		lim.rules.Store(lim.rulesWith(entries))
	}
	r.byName.Store(&limits)
	for name, lim := range limits {
		lim.retired.Store(declared[name] == nil)
	}
	r.outdateEverything()
}

func (r *Registry) outdateEverything() {
	for name := range r.limits() {
		r.OnNewRules(Change{Limit: name, AllKeys: true})
	}
}

// Change says that room may have opened sooner than a [Refusal] told.
type Change struct {
	Limit, Key string
	AllKeys    bool
	// Ended is set if a call of this process has ended, and its concurrency slot is not yet free in Redis.
	Ended *EndedSlot
}

// An EndedSlot is freed by the next take that this process makes at its key.
type EndedSlot struct {
	// IsKept may be set by whoever hears of it, before that call returns. Only a take for a task that it is passed to frees it then.
	IsKept bool
}
