package counter

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/live"
)

// feed passes on the changes that Redis announces.
type feed struct {
	started  sync.Once
	mu       sync.Mutex
	watchers []*watcher // replaced, never changed in place
}

type watcher struct {
	notify  func(limit.Change)
	stopped atomic.Bool
}

// Watch calls notify for each [limit.Change] until stop is called, which notify itself may do.
func (c *Counter) Watch(notify func(limit.Change)) (stop func()) {
	w := &watcher{notify: notify}
	c.feed.mu.Lock()
	defer c.feed.mu.Unlock()
	c.feed.watchers = append(slices.Clip(c.feed.watchers), w)
	c.listen()
	return func() {
		w.stopped.Store(true)
		c.feed.mu.Lock()
		defer c.feed.mu.Unlock()
		c.feed.watchers = slices.DeleteFunc(slices.Clone(c.feed.watchers), func(other *watcher) bool { return other == w })
	}
}

func (c *Counter) announce(change limit.Change) {
	if !c.registry.Declares(change.Limit) {
		return
	}
	c.eachKeyOf(change, (*Key).ForgetRefusal)
	c.notify(change)
}

func (c *Counter) notify(change limit.Change) {
	c.feed.mu.Lock()
	watchers := c.feed.watchers
	c.feed.mu.Unlock()
	for _, w := range watchers {
		if !w.stopped.Load() {
			w.notify(change)
		}
	}
	for _, pool := range c.pools.touchedBy(change) {
		c.notify(limit.Change{Limit: pool.Limit, Key: pool.Key, Ended: change.Ended})
	}
}

// Release ends this process's own hold on a key, and wakes those whom it has refused.
func (c *Counter) Release(k *Key) { c.announce(limit.Change{Limit: k.Limit.Name, Key: k.Name}) }

// AnnounceEverything is for when changes may have been missed.
func (c *Counter) AnnounceEverything() {
	for _, name := range c.registry.AllNames() {
		c.announce(limit.Change{Limit: name, AllKeys: true})
	}
}

// listen subscribes to changes once somebody has a reason to care.
func (c *Counter) listen() {
	c.feed.started.Do(func() { c.env.Go(c.keepSubscribed) })
}

// NeverListen is for simulated time, which a read from a socket would keep from passing.
func (c *Counter) NeverListen() { c.feed.started.Do(func() {}) }

func (c *Counter) keepSubscribed() {
	const retryPause = 500 * time.Millisecond
	var warning sync.Once
	for {
		if err := c.subscribe(); redis.HasErrorPrefix(err, "NOPERM") {
			warning.Do(func() {
				c.env.Log.Warn("Redis denies the channel that says when room opens early, so waiting tasks are polled", "channel", c.env.Space.Changes())
			})
			c.AnnounceEverything()
		}
		select {
		case <-c.env.Context().Done():
			return
		case <-time.After(retryPause):
		}
	}
}

// subscribe passes on changes until the connection breaks or the limiter closes.
func (c *Counter) subscribe() error {
	const silence = 2 * time.Second
	ctx := c.env.Context()
	subscription := c.env.Redis.Subscribe(ctx, c.env.Space.Changes())
	defer func() { _ = subscription.Close() }()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })()
	for pinged := false; ; {
		received, err := subscription.ReceiveTimeout(ctx, silence)
		var timeout net.Error
		if errors.As(err, &timeout) && timeout.Timeout() && !pinged {
			// A link that is cut says nothing, so only a missing pong shows it.
			pinged, err = true, subscription.Ping(ctx)
		} else {
			pinged = false
		}
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			_ = c.registry.LoadLive(ctx) // the next take loads them, if this fails
			c.AnnounceEverything()
		case *redis.Message:
			c.hear(ctx, received.Payload)
		}
	}
}

// pausedPrefix comes before a key that the API has paused while some of its tokens were still usable.
const pausedPrefix = "paused "

func (c *Counter) hear(ctx context.Context, message string) {
	pair, isPause := strings.CutPrefix(message, pausedPrefix)
	switch name, key, isPair := keys.SplitPair(pair); {
	case message == live.Announcement:
		_ = c.registry.LoadLive(ctx)
	case isPair && isPause:
		if k := c.Cached(limit.KeyName{Limit: name, Key: key}); k != nil {
			k.notePause()
		}
	case isPair:
		c.announce(limit.Change{Limit: name, Key: key})
	}
}

// Recheck has every process try a key's waiting calls again.
func (c *Counter) Recheck(ctx context.Context, name, key string) error {
	if _, err := c.registry.Find(name, key); err != nil {
		return err
	}
	return limit.Unavailable(c.env.Redis.Publish(ctx, c.env.Space.Changes(), keys.Pair(name, key)).Err())
}
