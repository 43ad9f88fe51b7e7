// Package admit owns what a call or a task holds, and how it comes to hold it: taking from several
// keys at once, waiting, and paying for a task's requests from the task's own tokens.
//
// An [Admission] is the one owner of its shares. A [Limiter] puts the limiter's parts together; see package limit.
package admit

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/telemetry"
)

// Config has been checked by package throttle.
type Config struct {
	Limits        map[string]limit.Declaration
	Space         keys.Space
	Logger        *slog.Logger
	MeterProvider metric.MeterProvider
	KeyLabels     bool
}

// Limiter is safe for concurrent use.
type Limiter struct {
	*limit.Registry
	*counter.Counter
	*follow.Follower

	env *env.Env
	// process names the party of this process's waiting callers.
	process string
}

// Handle is what throttle.Limiter is defined as. It keeps a Limiter's methods from users.
type Handle struct{ limiter *Limiter }

// Of gives the limiter behind a *throttle.Limiter, or nil for nil.
func Of[H ~struct{ limiter *Limiter }](handle *H) *Limiter {
	if handle == nil {
		return nil
	}
	return Handle(*handle).limiter
}

// Handle is the reverse of [Of].
func (l *Limiter) Handle() *Handle { return &Handle{l} }

// New makes no Redis call.
func New(rdb redis.UniversalClient, cfg Config) (l *Limiter, err error) {
	e := env.New(rdb, cfg.Space, cfg.Logger)
	ledgers := ledger.NewStore(e.Pipe, e.Space)
	l = &Limiter{Registry: limit.NewRegistry(e, cfg.Limits), env: e, process: ledgers.NewID()}
	l.Counter = counter.New(e, l.Registry, ledgers)
	l.Follower = follow.New(e, l.Registry, l.Counter, ledgers)
	e.KeyLabels = cfg.KeyLabels
	e.Metrics, err = telemetry.NewLimiter(cfg.MeterProvider, cfg.KeyLabels, l.Stats)
	return l, err
}

// Simulate puts the limiter on a clock of the caller's, for simulated time. It then does not listen for changes.
func (l *Limiter) Simulate(c env.Clock) {
	l.env.Clock = c
	l.NeverListen()
}

// Now gives the time that all processes share.
func (l *Limiter) Now() time.Time { return l.env.Now() }

// Space gives the prefix of the limiter's keys in Redis.
func (l *Limiter) Space() keys.Space { return l.env.Space }

// Redis gives the client that the limiter was made with.
func (l *Limiter) Redis() redis.UniversalClient { return l.env.Redis }

// Pipe gives the way to that Redis which does not wait for a node that is down.
func (l *Limiter) Pipe() *pipe.Pipe { return l.env.Pipe }

// Go runs a job in the background. Its context ends when the limiter closes, and Close waits for it.
func (l *Limiter) Go(job func(context.Context)) { l.env.Go(func() { job(l.env.Context()) }) }

// Stats is read when metrics are collected.
func (l *Limiter) Stats() telemetry.LimiterSnapshot {
	var s telemetry.LimiterSnapshot
	s.RedisCalls, s.RedisErrors = l.env.Pipe.Counts()
	s.ClockAge, _ = l.env.Clock.Age()
	s.ClockOffset = time.Until(l.Now())
	for _, name := range l.Names() {
		stats := l.Limit(name).Stats()
		l.AddTrouble(&stats)
		s.Limits = append(s.Limits, stats)
	}
	return s
}

// Close gives back unspent tokens and stops the limiter's goroutines.
func (l *Limiter) Close() {
	l.env.Metrics.Close()
	l.Flush()
	l.env.Close()
}
