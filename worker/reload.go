package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// reload changes the server in place. Its slots, its running tasks and the limiter's counts are untouched.
func (s *Server) reload(next reload.Config) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopExtras == nil {
		return errors.New("worker: the server has shut down")
	}
	trial, err := throttle.New(s.rdb, throttle.Config{Limits: next.Limits, MeterProvider: noop.NewMeterProvider()})
	if err != nil {
		return err
	}
	defer trial.Close()
	// Everything is checked against the new limits before any of it is in force.
	cfg := s.cfg
	cfg.Limiter, cfg.Tasks, cfg.Policies, cfg.Schedules = trial, next.Tasks, next.Policies, next.Schedules
	if _, err := newTimedJobs(s.rdb, cfg.forScheduler(s.queueNames)); err != nil {
		return err
	}

	// The limits come first, so that no rule names one that the limiter lacks.
	cfg.Limiter = s.cfg.Limiter
	s.runner.limiter.Redeclare(admit.Of(trial).Registry)
	s.dispatcher.Replace(cfg.setup(next.Handler, cfg.hasRules, next.Settings))
	jobs, err := newTimedJobs(s.rdb, cfg.forScheduler(s.queueNames))
	if err != nil {
		return err
	}
	old := s.jobs
	s.jobs = jobs
	jobs.start()
	s.publisher.Declare(next.Declaration, nil)
	s.background.Go(func() { old.stopWhenCaughtUp(s.running, jobs.startedAt) })
	return nil
}

// timedJobs is a scheduler that can hand over to another without missing a tick.
type timedJobs struct {
	*scheduler.Scheduler
	cfg    scheduler.Config
	client *scheduler.Client
	// startedAt is on the monotonic clock, since the shared one may not have been read yet.
	startedAt time.Time
}

func newTimedJobs(rdb redis.UniversalClient, cfg scheduler.Config) (jobs *timedJobs, err error) {
	jobs = &timedJobs{cfg: cfg}
	if jobs.Scheduler, err = scheduler.New(rdb, cfg); err != nil {
		return nil, err
	}
	jobs.client, err = scheduler.NewClient(rdb, cfg)
	return jobs, err
}

func (j *timedJobs) start() {
	j.Start()
	j.startedAt = time.Now()
}

// stopWhenCaughtUp first lets the scheduler claim the ticks up to its successor's start, which that one would count as missed.
func (j *timedJobs) stopWhenCaughtUp(ctx context.Context, successorStart time.Time) {
	const patience, pause = time.Minute, 20 * time.Millisecond // no tick is claimed later than a minute
	defer j.Stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for wait := pause; !j.caughtUp(ctx, successorStart); wait = min(2*wait, time.Second) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (j *timedJobs) caughtUp(ctx context.Context, until time.Time) bool {
	schedules, err := j.client.Schedules(ctx)
	shared := func(t time.Time) time.Time { return j.cfg.Limiter.Now().Add(-time.Since(t)) }
	return err == nil && !slices.ContainsFunc(schedules, func(info scheduler.ScheduleInfo) bool {
		next, err := j.cfg.Schedules[info.Name].Next(slices.MaxFunc([]time.Time{info.Last, shared(j.startedAt)}, time.Time.Compare))
		return err == nil && !next.IsZero() && !next.After(shared(until))
	})
}
