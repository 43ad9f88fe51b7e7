// Package env has what all the parts of one limiter share: its Redis, clocks, log, metrics and goroutines.
// It knows nothing of limits.
package env

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/telemetry"
)

var errClosed = errors.New("the limiter is closed")

// Clock is implemented by [clock.Clock].
type Clock interface {
	Sync(ctx context.Context, bid bool) error
	Bounds(local time.Duration) (earliest, latest int64)
	Now() time.Time
	Age() (time.Duration, bool)
	Lease() clock.Lease
}

// Env is safe for concurrent use. Its fields are set before its first use, and not changed later.
type Env struct {
	Redis   redis.UniversalClient
	Pipe    *pipe.Pipe
	Space   keys.Space
	Clock   Clock
	Alarms  clock.Alarms
	Log     *slog.Logger
	Metrics *telemetry.Limiter
	// KeyLabels means that keys are no secret, so metrics and the log may name them.
	KeyLabels bool

	start    time.Time
	renewals singleflight.Group

	ctx        context.Context
	cancel     context.CancelFunc
	closing    sync.Mutex
	goroutines sync.WaitGroup
}

// New makes no Redis call.
func New(rdb redis.UniversalClient, space keys.Space, log *slog.Logger) *Env {
	e := &Env{Redis: rdb, Pipe: pipe.New(rdb), Space: space, Log: log, start: time.Now()}
	e.Clock = clock.New(e.Pipe, space, e.start)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

// Local reads this process's monotonic clock.
func (e *Env) Local() time.Duration { return time.Since(e.start) }

// Now gives the time that all processes share.
func (e *Env) Now() time.Time { return e.Clock.Now() }

// Context ends when the limiter closes.
func (e *Env) Context() context.Context { return e.ctx }

// Go starts f, unless the limiter is closed.
func (e *Env) Go(f func()) {
	if e.enter() {
		go func() {
			defer e.goroutines.Done()
			f()
		}()
	}
}

// Renew runs f in the background. Callers who name the same thing meanwhile share that run.
func (e *Env) Renew(what string, f func(context.Context) error) <-chan singleflight.Result {
	return e.renewals.DoChan(what, func() (any, error) {
		if !e.enter() {
			return nil, errClosed
		}
		defer e.goroutines.Done()
		return nil, f(e.ctx)
	})
}

func (e *Env) enter() bool {
	e.closing.Lock()
	defer e.closing.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.goroutines.Add(1)
	return true
}

// Close waits for the goroutines, and refuses further calls to Redis.
func (e *Env) Close() {
	e.closing.Lock()
	e.cancel()
	e.closing.Unlock()
	e.goroutines.Wait()
	e.Pipe.Close()
}
