package throttle

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/ledger"
)

func TestAnObservedLimitAdmitsAllAndTellsWhatItWouldHaveHeld(t *testing.T) {
	for name, limit := range map[string]Limit{
		"sliding":     {Rates: rates("5/1h")},
		"bucket":      {Rates: rates("5/1h"), Window: Bucket, Burst: 5},
		"concurrency": {Concurrency: 5},
	} {
		t.Run(name, func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				limit.Mode = Observe
				l, other := tl.limiter(limit), tl.limiter(limit)
				tl.offer(l, 7, 7, Need{Limit: "api", Key: "a"})
				tl.offer(other, 3, 3, Need{Limit: "api", Key: "a"})
				tl.offer(other, 6, 6, Need{Limit: "api"})
				tl.offer(other, 2, 2, Need{Limit: "api", Key: "quiet"})
				tl.at(time.Second)
				seen, err := l.core().Tally(tl.Context(), "api")
				if want := []ledger.KeyTally{{Key: "a", WouldHold: 5}, {Key: "", WouldHold: 1}}; err != nil || seen.Calls != 18 || seen.WouldHold != 6 || !slices.Equal(seen.Keys, want) {
					t.Errorf("got %+v, %v; want 18 calls and %v", seen, err, want)
				}
			})
		})
	}
}

func TestACancelledCallIsTakenOffWhatWouldHaveBeenHeld(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("2/1h"), Mode: Observe})
		tl.offer(l, 3, 3, Need{Limit: "api", Key: "a"})
		tl.offer(l, 2, 2, Need{Limit: "api", Key: "b"})
		for i, key := range []string{"a", "b"} {
			permit, err := l.Take(tl.Context(), Need{Limit: "api", Key: key})
			if err != nil {
				t.Fatal(err)
			}
			tl.at(time.Duration(i+1) * time.Second) // it has reached the fleet's tally by now
			permit.Cancel()
		}
		seen, err := l.core().Tally(tl.Context(), "api")
		if want := []ledger.KeyTally{{Key: "a", WouldHold: 1}}; err != nil || seen.Calls != 5 || seen.WouldHold != 1 || !slices.Equal(seen.Keys, want) {
			t.Errorf("got %+v, %v; want 5 calls and %v", seen, err, want)
		}
	})
}

func TestWhatWasObservedStillCountsOnceEnforced(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("5/1h"), Mode: Observe}
		l, operator := tl.limiter(limit), tl.limiter(limit)
		tl.offer(l, 3, 3)
		tl.must(operator.Set(tl.Context(), "api", "", Override{Mode: Enforce}))
		tl.at(2 * time.Second)
		tl.offer(l, 9, 2)
		tl.must(operator.Set(tl.Context(), "api", "", Override{Mode: Observe}))
		tl.at(4 * time.Second)
		tl.offer(l, 4, 4, costing(50))
		if seen, _ := l.core().Tally(tl.Context(), "api"); seen.Calls != 4 || seen.WouldHold != 4 {
			t.Errorf("the second trial has %+v, want only its own 4 calls", seen)
		}
		if err := l.Pause(tl.Context(), "api", "", 0); err == nil {
			t.Error("a pause that would hold nothing was accepted")
		}
	})
}

func TestALiveRateThatNoLongerFitsLeavesTheLimitEnforced(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("10/1h"), Mode: Observe}
		tl.must(tl.limiter(limit).Set(tl.Context(), "api", "", Override{Rates: rates("5/1h"), Mode: Enforce}))
		limit.Reserve = 0.1
		tl.offer(tl.limiter(limit), 20, 9)
	})
}

func TestAnObservedTokenBucketRunsUpNoDebt(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("1/s"), Window: Bucket, Burst: 2, Mode: Observe})
		tl.offer(l, 100, 100)
		tl.must(l.Set(tl.Context(), "api", "", Override{Mode: Enforce}))
		tl.near(tl.offer(l, 1, 0).Refusal.RetryAfter, time.Second)
	})
}

func TestAnObservedLimitHoldsNothingAfterAPushback(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("100/s"), Mode: Observe})
		_ = tl.take(l, costing(1)).Pushback(tl.Context(), "", time.Minute)
		tl.offer(l, 3, 3)
		if seen, _ := l.core().Tally(tl.Context(), "api"); seen.WouldHold != 3 {
			t.Errorf("got %+v, want the 3 calls in the pause", seen)
		}
	})
}

func TestAnObservedLimitHoldsNothingWhileRedisIsSilent(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: silent.Addr().String()})
	l, err := New(rdb, Config{Logger: slog.New(slog.DiscardHandler), Limits: map[string]Limit{
		"api": {Rates: rates("1/1h"), Concurrency: 1, Mode: Observe}, "enforced": {Rates: rates("1/1h")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = silent.Close(), rdb.Close(); l.Close() }()
	// If each call waited for Redis, even briefly, they would not all end in time.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for i := range 500 {
		p, err := l.Wait(ctx, costing(1))
		if err == nil {
			err = p.Start(ctx)
		}
		if p.Done(); err != nil {
			t.Fatalf("call %d: %v", i, err)
		}
	}
	ctx, cancel = context.WithTimeout(ctx, 100*ms)
	defer cancel()
	if p, _ := l.Take(ctx, costing(1), Need{Limit: "enforced"}); p.OK {
		t.Error("a call went past an enforced limit beside the observed one")
	}
}
