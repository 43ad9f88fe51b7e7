package worker

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
)

// shortWait is spent in the handler, because asynq's retries are coarser than that.
const shortWait = time.Second

// Middleware limits tasks on a stock [asynq.Server], for [asynq.ServeMux.Use].
// Prefer [NewServer]: this keeps the limits, but not the order, the full use
// of a limit or the flat cost, and it runs no schedules.
//
// Pass the server's config through [Adapt], and a limited task goes to asynq's
// retry queue at no cost in retries. asynq would archive a task that has no
// retries left, and without Adapt would charge each task one. Such tasks wait
// in their slots instead and can time out there, which is logged.
//
// Middleware cannot see the mux's patterns. So a type with no rules of its own takes
// those of the longest name that it continues with ':', '.' or '/'.
//
// It publishes its limits and task types for the worker command, until the limiter is closed.
func Middleware(cfg Config) (asynq.MiddlewareFunc, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if len(cfg.Schedules) > 0 {
		return nil, errors.New("worker: Middleware runs no schedules: use NewServer, or scheduler.New")
	}
	if len(cfg.Policies) > 0 {
		return nil, errors.New("worker: Middleware sees a task too late for Policies: use NewServer")
	}
	m := &middleware{cfg: cfg}
	if m.runner, err = newRunner(cfg); err != nil {
		return nil, err
	}
	m.publisher = declared.NewPublisher(m.runner.limiter, cfg.Logger, declared.Worker)
	m.publisher.Declare(cfg.declaration(), nil)
	m.runner.limiter.Go(m.publisher.Run)
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			err := errPanicked // until process returns
			defer func() { m.countFailure(ctx, task, err) }()
			err = m.process(ctx, task, next)
			return err
		})
	}, nil
}

type middleware struct {
	cfg       Config
	runner    *runner
	publisher *declared.Publisher
	warning   sync.Once
}

// deferral is the error that Adapt's functions know.
type deferral struct {
	cause error
	wait  time.Duration
}

func (d *deferral) Error() string { return d.cause.Error() }
func (d *deferral) Unwrap() error { return d.cause }

// longestDeferral is short, because a change to a limit reaches these tasks only when they come back.
const longestDeferral = time.Minute

func (m *middleware) process(ctx context.Context, task *asynq.Task, next asynq.Handler) error {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	if queue != "" {
		m.publisher.Serve(queue)
	}
	for counted := false; ; counted = true {
		why, err := m.try(ctx, task, next)
		if !why.Refusal.Refused() {
			return err
		}
		if !counted {
			m.runner.telemetry.Deferred(ctx, queue, why.Refusal.Limit, string(why.Refusal.Reason))
		}
		wait := max(why.Refusal.RetryAfter, shortWait)
		if canDefer(ctx) && why.Alone {
			return &deferral{err, wait}
		} else if canDefer(ctx) {
			return &deferral{err, min(wait, longestDeferral)}
		}
		m.warning.Do(func() {
			m.cfg.Logger.Warn("a limited task waits in its slot, where it can time out, because asynq would charge it a retry or archive it: " +
				"use worker.NewServer, or worker.Adapt and a MaxRetry above 0")
		})
		if !why.Alone { // room may open sooner than the refusal said
			wait = shortWait / 10
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			m.cfg.Logger.Error("a task timed out while it waited for its limit", "task", id, "error", err)
			return ctx.Err()
		}
	}
}

// countFailure goes by the context once that has ended, since asynq has then stopped waiting for the handler's error.
func (m *middleware) countFailure(ctx context.Context, task *asynq.Task, err error) {
	if err = cmp.Or(ctx.Err(), err); err != nil && !errors.As(err, new(*deferral)) {
		m.runner.countOutcome(ctx, task, err)
	}
}

// try admits and runs the task. If the task has to wait, it gives why, and an error that says so.
func (m *middleware) try(ctx context.Context, task *asynq.Task, next asynq.Handler) (why dispatch.Deferral, err error) {
	snooze := func(_ context.Context, wait time.Duration) {
		why = dispatch.Deferral{Refusal: limit.Refusal{Reason: dispatch.ReasonSnooze, RetryAfter: wait}, Alone: true}
	}
	needs, err := m.cfg.needsOf(task, guessPattern)
	switch {
	case errors.Is(err, ErrTemporary) && !m.refusedTooLong(ctx, shortWait):
		return dispatch.Deferral{Refusal: limit.Refusal{Reason: dispatch.ReasonRule}, Alone: true}, err
	case err != nil:
		return why, neverAdmitted(err)
	case len(needs) == 0:
		_, err := m.runner.run(ctx, run{task: task, handler: next, snooze: snooze})
		return why, err
	}
	admission, refusal, err := m.runner.limiter.AdmitTask(ctx, needs, time.Now().Add(patience(ctx)))
	switch {
	case limit.IsFinal(err):
		return why, neverAdmitted(err)
	case refusal.Refused() && refusal.Reason != limit.ReasonUnavailable:
		return dispatch.Deferral{Refusal: refusal}, errorOf(refusal)
	case err != nil:
		return dispatch.Deferral{Refusal: limit.Refusal{Limit: cmp.Or(refusal.Limit, needs[0].Limit), Reason: limit.ReasonUnavailable}}, err
	}
	_, err = m.runner.run(ctx, run{task: task, handler: next, admission: admission, snooze: snooze, deferTask: func(ctx context.Context, d dispatch.Deferral) bool {
		if d.PushedBack && m.refusedTooLong(ctx, d.Refusal.RetryAfter) {
			return false
		}
		why = d
		return true
	}})
	return why, err
}

// patience is how long a task waits for room in its slot, at one try.
func patience(ctx context.Context) time.Duration {
	if deadline, bounded := ctx.Deadline(); bounded {
		return min(shortWait, time.Until(deadline)/2)
	}
	return shortWait
}

// refusedTooLong keeps the time of a task's first pushback in the limiter's Redis, since asynq's retry queue keeps nothing of ours.
func (m *middleware) refusedTooLong(ctx context.Context, wait time.Duration) bool {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	// The task is back within this time, unless it waits behind a backlog. Its count then starts again, in its favour.
	keep := 2*wait + 10*longestDeferral
	refusedFor, err := m.runner.limiter.RefusedFor(context.WithoutCancel(ctx), queue, id, keep)
	return err == nil && refusedFor > m.cfg.PushbackTimeout
}

type adaptedKey struct{}

func canDefer(ctx context.Context) bool {
	retried, _ := asynq.GetRetryCount(ctx)
	most, _ := asynq.GetMaxRetry(ctx)
	return ctx.Value(adaptedKey{}) != nil && retried < most
}

// Adapt gives a config under which [Middleware]'s deferrals are not failures.
// The config's own functions still see every real error.
func Adapt(cfg asynq.Config) asynq.Config {
	own := cfg
	cfg.BaseContext = func() context.Context {
		ctx := context.Background()
		if own.BaseContext != nil {
			ctx = own.BaseContext()
		}
		return context.WithValue(ctx, adaptedKey{}, true)
	}
	cfg.IsFailure = func(err error) bool {
		return !errors.As(err, new(*deferral)) && (own.IsFailure == nil || own.IsFailure(err))
	}
	cfg.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if d, deferred := errors.AsType[*deferral](err); deferred {
			return d.wait + rand.N(d.wait/2)
		}
		return followingRetryAfter(own.RetryDelayFunc)(retried, err, task)
	}
	if own.ErrorHandler != nil {
		cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
			if !errors.As(err, new(*deferral)) {
				own.ErrorHandler.HandleError(ctx, task, err)
			}
		})
	}
	return cfg
}
