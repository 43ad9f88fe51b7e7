package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

type (
	// Rule puts a type of task under one limit.
	Rule = scheduler.Rule
	// Rules gives the limits of each type of task.
	Rules = scheduler.Rules
	// Policy says what becomes of a type's tasks while they wait.
	Policy = scheduler.Policy
	// Policies gives the policy of each type of task.
	Policies = scheduler.Policies
	// Outcome is the payload of the task in a policy's Notify.
	Outcome = scheduler.Outcome
	// Hours are when a type's tasks may start.
	Hours = scheduler.Hours
)

// ErrExpired is wrapped by the error of a task that has not started within its policy's Expire, or by
// its [asynq.Deadline]. The task is archived, and the server's ErrorHandler is told.
var ErrExpired = outcome.ErrExpired

// ErrTemporary is for a [Rule]'s function to wrap when it fails for a passing reason, such as a database that
// is away. The task is then held and tried again, at no cost in retries, for as long as a pushback could hold it.
var ErrTemporary = rules.ErrTemporary

// Config is Sluice's part of a worker's settings. Only Limiter is required.
type Config struct {
	// Limiter may use another Redis than the queues. Close it after the server has shut down.
	Limiter  *throttle.Limiter
	Tasks    Rules
	Policies Policies
	// Schedules are by name. Every replica may have them: each tick is enqueued once.
	Schedules map[string]scheduler.Schedule
	// PushbackTimeout is how long after an API first refused a task that a
	// further refusal archives it. It also bounds [ErrTemporary], and the wait
	// for a worker that knows a task's type. The default is 24 hours.
	PushbackTimeout time.Duration
	// Logger defaults to [slog.Default]. asynq logs to it too, unless it has a logger of its own.
	Logger *slog.Logger
	// These default to OpenTelemetry's globals.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator
}

// checked gives a copy with the defaults filled in.
func (c Config) checked() (Config, error) {
	if c.Limiter == nil {
		return c, errors.New("worker: Config.Limiter is nil")
	}
	if c.PushbackTimeout < 0 {
		return c, fmt.Errorf("worker: Config.PushbackTimeout is %s, and must not be negative", c.PushbackTimeout)
	}
	if err := c.Tasks.Validate(c.Limiter); err != nil {
		return c, fmt.Errorf("worker: %w", err)
	}
	c.Tasks, c.Policies = maps.Clone(c.Tasks), maps.Clone(c.Policies)
	c.PushbackTimeout = cmp.Or(c.PushbackTimeout, 24*time.Hour)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, nil
}

func (c Config) forScheduler(queues []string) scheduler.Config {
	return scheduler.Config{
		Limiter: c.Limiter, Tasks: c.Tasks, Policies: c.Policies, Queues: queues, Schedules: c.Schedules, Logger: c.Logger,
		TracerProvider: c.TracerProvider, MeterProvider: c.MeterProvider, Propagator: c.Propagator,
	}
}
