package telemetry

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

var system = semconv.MessagingSystemNameKey.String("asynq")

// Task describes a task whose handler is about to run.
type Task struct {
	Queue, Type, ID string
	Headers         map[string]string
	// Waited is how long Limit held the task. Limit is empty if none did.
	Waited time.Duration
	Limit  string
}

// Process starts the span of a handler and records the task's wait.
//
// The span links to the producer's and is not its child: a task may start days
// later, and a batch would make one trace of a million spans. Baggage is passed on.
func (t *Tasks) Process(ctx context.Context, task Task) (context.Context, Span) {
	options := []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer),
		messaging("process", semconv.MessagingOperationTypeProcess, task.Queue, task.Type),
	}
	if len(task.Headers) > 0 {
		ambient := trace.SpanFromContext(ctx)
		ctx = orGlobal(t.propagator).Extract(ctx, propagation.MapCarrier(task.Headers))
		if producer := trace.SpanContextFromContext(ctx); producer.IsValid() && !producer.Equal(ambient.SpanContext()) {
			options = append(options, trace.WithLinks(trace.Link{SpanContext: producer}))
			ctx = trace.ContextWithSpan(ctx, ambient)
		}
	}
	ctx, span := t.start(ctx, "process", task.Queue, options...)
	span.running = &t.running
	t.running.Add(1)
	if span.span.IsRecording() {
		span.span.SetAttributes(text(semconv.MessagingMessageIDKey, task.ID))
		if task.Limit != "" {
			span.span.SetAttributes(attrWaited.Float64(task.Waited.Seconds()), text(attrWaitedOn, task.Limit))
		}
	}
	if task.Limit != "" && t.waits.Enabled(ctx) {
		t.waits.Record(ctx, task.Waited.Seconds(), metric.WithAttributes(text(attrQueue, task.Queue), text(attrLimit, task.Limit)))
	}
	return ctx, span
}

// Send starts the span of an enqueue.
func (t *Tasks) Send(ctx context.Context, queue, taskType string) (context.Context, Span) {
	return t.start(ctx, "send", queue, trace.WithSpanKind(trace.SpanKindProducer),
		messaging("send", semconv.MessagingOperationTypeSend, queue, taskType))
}

// Tick starts the trace of one tick of a schedule.
func (t *Tasks) Tick(ctx context.Context, schedule string) (context.Context, Span) {
	return t.start(ctx, "tick", schedule, trace.WithNewRoot(), trace.WithAttributes(text(attrSchedule, schedule)))
}

func (t *Tasks) start(ctx context.Context, operation, target string, options ...trace.SpanStartOption) (context.Context, Span) {
	ctx, span := t.tracer.Start(ctx, operation+" "+validText(target), options...)
	return ctx, Span{span: span}
}

func messaging(operation string, kind attribute.KeyValue, queue, taskType string) trace.SpanStartOption {
	return trace.WithAttributes(system, semconv.MessagingOperationName(operation), kind,
		text(semconv.MessagingDestinationNameKey, queue), text(attrTaskType, taskType))
}

// Span is a started span, to be ended once.
type Span struct {
	span    trace.Span
	running *atomic.Int64 // counts the span, if it is a handler's
}

// End ends the span, as failed if err is not nil. Only the error's type is
// recorded: its text may quote a URL, a header or a reply that holds a secret.
func (s Span) End(err error) {
	if err != nil && s.span.IsRecording() {
		s.span.SetAttributes(semconv.ErrorType(err))
		s.span.SetStatus(codes.Error, "")
	}
	if s.running != nil {
		s.running.Add(-1)
	}
	s.span.End()
}

// EndDeferred ends the span of a handler that sent its task back to wait for
// limit, which is not an error.
func (s Span) EndDeferred(limit string) {
	s.span.SetAttributes(text(attrDeferred, limit))
	s.End(nil)
}

// Headers returns the task headers that carry the trace context of ctx.
func (t *Tasks) Headers(ctx context.Context) map[string]string { return Headers(ctx, t.propagator) }

// Headers returns the task headers that carry the trace context of ctx. The
// map is never nil, so the caller may add to it.
func Headers(ctx context.Context, propagator propagation.TextMapPropagator) map[string]string {
	headers := propagation.MapCarrier{}
	orGlobal(propagator).Inject(ctx, headers)
	return headers
}

func orGlobal(propagator propagation.TextMapPropagator) propagation.TextMapPropagator {
	if propagator == nil {
		return otel.GetTextMapPropagator()
	}
	return propagator
}
