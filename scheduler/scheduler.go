package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/throttle"
)

// Config is for a [Scheduler] or a [Client]. Only Limiter is required.
type Config struct {
	Limiter  *throttle.Limiter
	Tasks    Rules
	Policies Policies
	// Queues are those whose parked tasks a Scheduler looks after. The default is "default".
	Queues []string
	// Schedules are by name.
	Schedules map[string]Schedule
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// These default to OpenTelemetry's globals.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator
}

// checked gives a copy with the defaults filled in.
func (c Config) checked() (Config, error) {
	if c.Limiter == nil {
		return c, errors.New("Config.Limiter is nil")
	}
	c.Tasks, c.Schedules, c.Queues = maps.Clone(c.Tasks), maps.Clone(c.Schedules), slices.Clone(c.Queues)
	if len(c.Queues) == 0 {
		c.Queues = []string{"default"}
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if _, err := rules.CheckPolicies(c.Policies); err != nil {
		return c, err
	}
	return c, c.Tasks.Validate(c.Limiter)
}

// Scheduler runs the timed jobs of one process. Any number may run at once.
// Its methods are safe for concurrent use.
type Scheduler struct {
	cfg   Config
	ticks *ticks
	lanes []lanes.Store

	ctx         context.Context
	cancel      context.CancelFunc
	jobs        sync.WaitGroup
	start, stop sync.Once
}

// New checks the config and makes no Redis call. rdb is the Redis of asynq's
// queues; it is never changed or closed.
func New(rdb redis.UniversalClient, cfg Config) (*Scheduler, error) {
	if rdb == nil {
		return nil, errors.New("scheduler: the Redis client is nil")
	}
	cfg, err := cfg.checked()
	if err != nil {
		return nil, fmt.Errorf("scheduler: %w", err)
	}
	s := &Scheduler{cfg: cfg}
	for _, name := range cfg.Queues {
		s.lanes = append(s.lanes, lanes.Of(queue.New(rdb, admit.Of(cfg.Limiter).Space(), name)))
	}
	if s.ticks, err = newTicks(rdb, cfg); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Start runs the jobs in the background. A scheduler starts only once.
func (s *Scheduler) Start() {
	s.start.Do(func() {
		s.jobs.Go(func() { keepClock(s.ctx, s.cfg.Limiter, s.cfg.Logger) })
		s.jobs.Go(func() { admit.Of(s.cfg.Limiter).KeepLive(s.ctx) })
		s.jobs.Go(func() { dispatch.KeepRechecking(s.ctx, admit.Of(s.cfg.Limiter), s.lanes) })
		s.ticks.start(s.ctx, &s.jobs)
		if len(s.cfg.Schedules) > 0 {
			s.jobs.Go(s.publishSchedules)
		}
	})
}

// publishSchedules lets the worker command list the schedules, and ask for a run.
func (s *Scheduler) publishSchedules() {
	d, client := declared.Empty(), s.ticks.client
	for _, each := range client.schedules {
		d.Schedules[each.name] = declared.Schedule{Cron: each.Cron, Timezone: each.Timezone, Queue: each.queue.Name, Batch: each.Batch != nil}
	}
	publisher := declared.NewPublisher(admit.Of(s.cfg.Limiter), s.cfg.Logger, declared.Scheduler, s.cfg.Queues...)
	publisher.Declare(d, client.RunSchedule)
	publisher.Run(s.ctx)
}

// Stop ends the jobs and waits for them.
func (s *Scheduler) Stop() {
	s.start.Do(func() {})
	s.stop.Do(func() {
		s.cancel()
		s.jobs.Wait()
	})
}
