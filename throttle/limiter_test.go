package throttle_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

var api = throttle.Need{Limit: "api"}

func hourly(count int64) throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: count, Per: time.Hour}}}
}

func newLimiter(t *testing.T, rdb *redis.Client, limit throttle.Limit) *throttle.Limiter {
	t.Helper()
	l, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": limit}})
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unreachable gives a client whose server never answers.
func unreachable(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{MaxRetries: -1, ReadTimeout: 2 * time.Second, Dialer: func(context.Context, string, string) (net.Conn, error) {
		ours, _ := net.Pipe()
		return ours, nil
	}})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestConcurrentCallersGetExactlyTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 3000
	rdb := redistest.Client(t)
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for range 3 {
		l := newLimiter(t, rdb, hourly(limit))
		for range 8 {
			callers.Go(func() {
				// Tokens that others prefetched come back a moment later.
				for full := time.Now(); admitted.Load() < limit && time.Since(full) < 2*time.Minute; {
					if p, err := l.Take(t.Context(), api); err == nil && p.OK {
						admitted.Add(1)
					} else {
						time.Sleep(10 * time.Millisecond)
					}
				}
				if p, _ := l.Take(t.Context(), api); p.OK {
					admitted.Add(1)
				}
			})
		}
	}
	callers.Wait()
	if got := admitted.Load(); got != limit {
		t.Errorf("%d admitted, want %d", got, limit)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		l := newLimiter(t, redistest.Simulated(t), hourly(1))
		_, err := l.Wait(t.Context(), api)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p, err := l.Wait(ctx, api)
		if limited, ok := errors.AsType[*throttle.LimitedError](err); p.OK || !errors.Is(err, context.DeadlineExceeded) || !ok || limited.RetryAfter < 59*time.Minute {
			t.Errorf("got %v", err)
		}
	})
}

func TestWaitersGoInOrderAsSlotsAreFreed(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		rdb, limit := redistest.Simulated(t), throttle.Limit{Concurrency: 1}
		held, err := newLimiter(t, rdb, limit).Wait(t.Context(), api)
		must(t, err)
		l := newLimiter(t, rdb, limit)
		var order []int
		var mu sync.Mutex
		var waiters sync.WaitGroup
		for i := range 4 {
			waiters.Go(func() {
				p, err := l.Wait(t.Context(), api)
				if err != nil {
					t.Error(err)
				}
				defer p.Done()
				mu.Lock()
				defer mu.Unlock()
				order = append(order, i)
			})
			time.Sleep(500 * time.Millisecond)
		}
		held.Done()
		waiters.Wait()
		if !slices.Equal(order, []int{0, 1, 2, 3}) {
			t.Errorf("admitted in the order %v", order)
		}
	})
}

func TestWatchHearsOfRoomFromAnotherProcess(t *testing.T) {
	t.Parallel()
	rdb, need := redistest.Client(t), throttle.Need{Limit: "api", Key: "a=b {c}", Cost: 5}
	spender, watcher := newLimiter(t, rdb, hourly(5)), newLimiter(t, rdb, hourly(5))
	changes := make(chan limit.Change, 16)
	defer admit.Of(watcher).Watch(func(c limit.Change) { changes <- c })()
	expect := func(want limit.Change) {
		t.Helper()
		select {
		case got := <-changes:
			if got != want {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("heard nothing of %+v", want)
		}
	}
	expect(limit.Change{Limit: "api", AllKeys: true})
	p, err := spender.Wait(t.Context(), need)
	must(t, err)
	must(t, p.Settle(t.Context(), "api", 1))
	expect(limit.Change{Limit: "api", Key: need.Key})
	must(t, spender.Pause(t.Context(), "api", "", 0))
	expect(limit.Change{Limit: "api", AllKeys: true})
}

func TestASilentRedisGivesATypedErrorByTheDeadline(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		l := newLimiter(t, unreachable(t), hourly(1))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		started := time.Now()
		if p, err := l.Take(ctx, api); p.OK || !errors.Is(err, throttle.ErrUnavailable) || time.Since(started) != 50*time.Millisecond {
			t.Errorf("got %v after %s, want ErrUnavailable at the deadline", err, time.Since(started))
		}
	})
}

func TestAClosedLimiterAdmitsNothing(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	l := newLimiter(t, rdb, hourly(100))
	for range 9 {
		_, err := l.Wait(t.Context(), api)
		must(t, err)
	}
	l.Close()
	if p, err := l.Take(t.Context(), api); p.OK || !errors.Is(err, throttle.ErrUnavailable) {
		t.Errorf("got %v, %v", p.OK, err)
	}
	usage, err := newLimiter(t, rdb, hourly(100)).Usage(t.Context(), "api", "")
	if err != nil || usage.Rates[0].Used != 9 {
		t.Errorf("got %+v, %v; want the prefetched tokens back and the client still open", usage, err)
	}
}
