package telemetry

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

// readTimeout keeps a collection short while Redis is away.
const readTimeout = 2 * time.Second

// Tasks records what happens to tasks and schedules. It is safe for concurrent use.
type Tasks struct {
	tracer     trace.Tracer
	meter      metric.Meter
	propagator propagation.TextMapPropagator

	deferred metric.Int64Counter
	runs     metric.Int64Counter
	waits    metric.Float64Histogram
	outcomes outcomes
	// running counts the spans of handlers that have not ended.
	running atomic.Int64
}

// NewTasks makes the instruments for tasks and schedules.
func NewTasks(traces trace.TracerProvider, metrics metric.MeterProvider, propagator propagation.TextMapPropagator) (*Tasks, error) {
	if traces == nil {
		traces = otel.GetTracerProvider()
	}
	in := instruments{meter: newMeter(metrics)}
	t := &Tasks{
		tracer:     traces.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:      in.meter,
		propagator: propagator,
		deferred:   in.counter("sluice.deferred", "{task}", "Times that a task was set aside to wait for a limit."),
		runs:       in.counter("sluice.schedule.runs", "{tick}", "Schedule ticks, by outcome."),
		waits: in.seconds("sluice.wait.duration", "Time that a task waited for a limit before it started.",
			0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 6*3600, 24*3600),
		outcomes: outcomes{
			counter: in.counter("sluice.task.outcomes", "{attempt}", "Attempts at tasks, by how they ended."),
			series:  map[typeInQueue]series[Outcome]{},
		},
	}
	if in.err != nil {
		return nil, fmt.Errorf("create task metrics: %w", in.err)
	}
	return t, nil
}

// Deferred counts a task that was set aside to wait for a limit.
func (t *Tasks) Deferred(ctx context.Context, queue, limit, reason string) {
	if t.deferred.Enabled(ctx) {
		t.deferred.Add(ctx, 1, metric.WithAttributes(text(attrQueue, queue), text(attrLimit, limit), text(attrReason, reason)))
	}
}

// ScheduleRun counts a tick of a schedule.
func (t *Tasks) ScheduleRun(ctx context.Context, schedule, outcome string) {
	t.runs.Add(ctx, 1, metric.WithAttributes(text(attrSchedule, schedule), text(attrOutcome, outcome)))
}

// Parked is the number of tasks in a queue that wait for a limit.
type Parked struct {
	Queue, Limit string
	Count        int64
}

// ObserveParked calls read at each collection, until stop is called. When read
// fails the gauge is left out, so that the other metrics are still exported.
func (t *Tasks) ObserveParked(read func(context.Context) ([]Parked, error)) (stop func(), err error) {
	in := instruments{meter: t.meter}
	gauge := in.gauge("sluice.parked", "{task}", "Tasks that wait for a limit, in the whole fleet.")
	registration, err := in.observe(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		if parked, err := read(ctx); err == nil {
			for _, p := range parked {
				o.ObserveFloat64(gauge, float64(p.Count), metric.WithAttributes(text(attrQueue, p.Queue), text(attrLimit, p.Limit)))
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("create the parked gauge: %w", err)
	}
	return func() { unregister(registration) }, nil
}
