// Package counter owns what this process knows of each key: its tier, its grants and prefetched tokens,
// its concurrency slots and spacing, its last refusal, and the lines of callers who wait for it.
//
// It deals with one key at a time, and knows nothing of tasks or of replies. The counts themselves are
// in Redis, and no other part of the limiter takes tokens from them or gives tokens back.
package counter

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Counter is safe for concurrent use.
type Counter struct {
	// OnAPIState is told what each take showed of the API behind its key. It is set before the first use.
	OnAPIState func(context.Context, *Key, ledger.APIState, ledger.Event)

	env      *env.Env
	registry *limit.Registry
	ledgers  *ledger.Store

	byName atomic.Pointer[map[string]*Limit] // replaced, never changed in place
	adding sync.Mutex

	feed        feed
	cache       cache
	pools       pools
	lossWarning rate.Sometimes
	// returning counts the refunds that are on their way to Redis.
	returning atomic.Int64
}

// Limit has the keys of one declared limit.
type Limit struct {
	*limit.Limit
	// Whole is the scope of the whole limit.
	Whole *Key

	counter *Counter
	keys    *xsync.Map[string, *Key]
	types   *xsync.Map[string, *Key]
	tally   tally

	admitted                       *stripes
	refused, fetched               atomic.Int64
	reportedAdmitted, reportedHits atomic.Int64
}

// New makes no Redis call.
func New(e *env.Env, registry *limit.Registry, ledgers *ledger.Store) *Counter {
	c := &Counter{env: e, registry: registry, ledgers: ledgers, lossWarning: rate.Sometimes{Interval: time.Minute}}
	c.byName.Store(&map[string]*Limit{})
	registry.OnNewRules = c.followNewRules
	registry.OnDataLoss = func() { e.Go(c.restoreAll) }
	return c
}

// limits gives those that have been used.
func (c *Counter) limits() map[string]*Limit { return *c.byName.Load() }

// Limit gives nil if no limit has the name.
func (c *Counter) Limit(name string) *Limit {
	if lim := c.limits()[name]; lim != nil {
		return lim
	}
	declared, err := c.registry.Find(name, "")
	if err != nil {
		return nil
	}
	c.adding.Lock()
	defer c.adding.Unlock()
	limits := maps.Clone(c.limits())
	if limits[name] == nil {
		lim := &Limit{Limit: declared, counter: c, keys: xsync.NewMap[string, *Key](), types: xsync.NewMap[string, *Key](), admitted: new(stripes)}
		lim.Whole = lim.newScope("")
		limits[name] = lim
		c.byName.Store(&limits)
	}
	return limits[name]
}

// Key gives a key of a limit that is declared.
func (c *Counter) Key(name limit.KeyName) *Key { return c.Limit(name.Limit).Key(name.Key) }

// Cached gives a key if this process remembers it, and else nil.
func (c *Counter) Cached(name limit.KeyName) (k *Key) {
	if lim := c.limits()[name.Limit]; lim != nil {
		k, _ = lim.keys.Load(name.Key)
	}
	return k
}

// followNewRules drops the tokens that were prefetched under the old ones.
func (c *Counter) followNewRules(change limit.Change) {
	c.eachKeyOf(change, (*Key).DropPrefetched)
	c.announce(change)
}

func (c *Counter) eachKeyOf(change limit.Change, f func(*Key)) {
	lim := c.limits()[change.Limit]
	if lim != nil && change.Key == "" {
		lim.EachScope(f)
	}
	if lim != nil && change.AllKeys {
		lim.EachKey(f)
	} else if k := c.Cached(limit.KeyName{Limit: change.Limit, Key: change.Key}); k != nil {
		f(k)
	}
}

// Flush gives back unspent tokens and writes the tallies, for a limiter that is about to close.
func (c *Counter) Flush() {
	c.eachKey((*Key).DropPrefetched)
	for _, lim := range c.limits() {
		lim.sendTally(c.env.Context())
	}
}
