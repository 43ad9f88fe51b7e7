package counter

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxCachedKeys bounds the cache at about 25 MB. A key that drops out
	// only loses its prefetch and its part in restoring a lost count.
	maxCachedKeys = 35_000
	sweepInterval = 5 * time.Second
)

// cache bounds the number of keys that all limits keep in memory.
type cache struct {
	size     atomic.Int64
	sweeper  sync.Once
	trimming sync.Mutex
}

// Key gives this process's state of one key, which it makes on first use.
func (lim *Limit) Key(name string) *Key {
	if k, cached := lim.keys.Load(name); cached {
		return k
	}
	c := lim.counter
	if c.cache.size.Load() >= maxCachedKeys {
		c.trimCache()
	}
	name = strings.Clone(name) // a substring would keep its whole payload in memory
	k, cached := lim.keys.LoadOrStore(name, &Key{Limit: lim, Name: name, env: c.env, RedisKey: c.env.Space.Ledger(lim.Name, name), usedAt: c.env.Local()})
	if !cached {
		c.cache.size.Add(1)
		c.cache.sweeper.Do(func() { c.env.Go(c.sweepCache) })
	}
	return k
}

func (c *Counter) eachKey(f func(*Key)) {
	for _, lim := range c.limits() {
		lim.EachKey(f)
	}
}

// EachKey calls f for the keys that are in the cache.
func (lim *Limit) EachKey(f func(*Key)) {
	lim.keys.Range(func(_ string, k *Key) bool {
		f(k)
		return true
	})
}

func (c *Counter) evict(k *Key) {
	if k.waiters.Load() > 0 || k.isSpacing() {
		return
	}
	if _, evicted := k.Limit.keys.LoadAndDelete(k.Name); evicted {
		c.cache.size.Add(-1)
	}
}

// trimCache drops every tenth key, so that its cost is spread over many new ones.
func (c *Counter) trimCache() {
	if !c.cache.trimming.TryLock() {
		return
	}
	defer c.cache.trimming.Unlock()
	seen := 0
	c.eachKey(func(k *Key) {
		if seen++; seen%10 == 0 {
			c.evict(k)
		}
	})
}

// sweepCache drops idle keys whose windows have passed.
func (c *Counter) sweepCache() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.env.Context().Done():
			return
		case <-ticker.C:
		}
		now := c.env.Local()
		shared, _ := c.env.Clock.Bounds(now)
		c.eachKey(func(k *Key) {
			k.mu.Lock()
			idle := now-k.usedAt > sweepInterval && k.seen.KeepUntil < shared
			k.mu.Unlock()
			if idle && !k.isMember() { // a pool needs to know how its members' last calls went
				c.evict(k)
			}
		})
	}
}
