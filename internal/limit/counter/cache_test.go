package counter

import (
	"strconv"
	"testing"
	"time"
)

func TestAnIdleKeyLeavesTheCacheOnceItsWindowHasPassed(t *testing.T) {
	inSimulatedTime(t, 1, time.Minute, func(t *testing.T, c *Counter) {
		if !admits(t, c, "a") || admits(t, c, "a") {
			t.Fatal("want the first call admitted and the second refused")
		}
		time.Sleep(51 * time.Second)
		if cached := c.Limit("api").keys.Size(); cached != 1 {
			t.Errorf("%d keys are cached while the window counts, want 1", cached)
		}
		time.Sleep(20 * time.Second)
		if cached, counted := c.Limit("api").keys.Size(), c.cache.size.Load(); cached != 0 || counted != 0 {
			t.Errorf("%d keys are cached and %d counted after the window has passed", cached, counted)
		}
	})
}

func TestTheCacheStaysBoundedAndKeepsKeysWithWaiters(t *testing.T) {
	inSimulatedTime(t, 1, time.Minute, func(t *testing.T, c *Counter) {
		lim := c.Limit("api")
		var awaited []*Key
		for i := range 2 * maxCachedKeys {
			if k := lim.Key(strconv.Itoa(i)); i < 100 {
				k.waiters.Add(1)
				awaited = append(awaited, k)
			}
		}
		if cached, counted := lim.keys.Size(), c.cache.size.Load(); cached > maxCachedKeys || cached < maxCachedKeys/2 || counted != int64(cached) {
			t.Errorf("%d keys are cached and %d counted, under a bound of %d", cached, counted, maxCachedKeys)
		}
		for _, k := range awaited {
			if lim.Key(k.Name) != k {
				t.Fatalf("key %s left the cache while a caller waited for it", k.Name)
			}
		}
	})
}

func TestAKeyThatLeftTheCacheKeepsItsCount(t *testing.T) {
	inSimulatedTime(t, 1, time.Minute, func(t *testing.T, c *Counter) {
		first := admits(t, c, "a")
		c.evict(c.Limit("api").Key("a"))
		if c.cache.size.Load() != 0 {
			t.Fatal("the key is still cached")
		}
		if !first || admits(t, c, "a") {
			t.Error("want the first call admitted and the second refused")
		}
	})
}
