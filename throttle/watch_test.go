package throttle_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

const eventPatience = 30 * time.Second

func receive(t *testing.T, what string, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(eventPatience):
		t.Fatalf("still waiting until %s", what)
	}
}

func TestAWatchCallbackMayStopAndStartWatches(t *testing.T) {
	for name, inCallback := range map[string]func(l *throttle.Limiter, stop func()){
		"its own":       func(_ *throttle.Limiter, stop func()) { stop() },
		"its own twice": func(_ *throttle.Limiter, stop func()) { stop(); stop() },
		"another":       func(l *throttle.Limiter, stop func()) { admit.Of(l).Watch(func(limit.Change) {})(); stop() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := redistest.Client(t)
			operator := newLimiter(t, rdb, hourly(1))
			// This limiter is closed only on success, because Close would wait for a callback that is stuck.
			l, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": hourly(1)}})
			must(t, err)

			var stop func()
			var calledAfterStop atomic.Bool
			watching, stopped := make(chan struct{}), make(chan struct{})
			stopOnce := sync.OnceFunc(func() { <-watching; inCallback(l, stop); close(stopped) })
			stop = admit.Of(l).Watch(func(c limit.Change) {
				if c.Key == "later" {
					calledAfterStop.Store(true)
				}
				stopOnce()
			})
			close(watching)
			must(t, operator.Set(t.Context(), "api", "first", throttle.Override{Concurrency: 1}))
			receive(t, "the callback has stopped its watch", stopped)

			heard := make(chan struct{})
			hear := sync.OnceFunc(func() { close(heard) })
			admit.Of(l).Watch(func(c limit.Change) {
				if c.Key == "later" {
					hear()
				}
			})
			must(t, operator.Set(t.Context(), "api", "later", throttle.Override{Concurrency: 1}))
			receive(t, "a new watch hears of a later change", heard)
			l.Close()
			if calledAfterStop.Load() {
				t.Error("the stopped watch heard of it too")
			}
		})
	}
}
