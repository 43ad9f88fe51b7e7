package sluicetest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/worker"
)

// history is what the workers did with each task. It learns that from their
// spans, their error handler and a middleware. It is safe for concurrent use.
type history struct {
	mu       sync.Mutex
	starts   int
	runs     map[string][]run // that have ended, by task ID
	failures map[string]error // the latest, by task ID
}

// run is one call of a task's handler.
type run struct {
	// These name the limit that held the task before this run, that sent it back
	// to wait after it, and whose API asked for that. Each is empty if none did.
	waitedFor, deferredBy, pushedBackBy string
	// settled has the corrected costs, by limit.
	settled map[string]int64
	// member is that of the task's pool, if it has one.
	member string
	failed bool
}

// started counts the runs of all tasks, ended or not, and the tasks that expired in place of a run.
func (h *history) started() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.starts
}

func (h *history) of(id string) (runs []run, failure error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.runs[id]), h.failures[id]
}

func (h *history) recordingFailures(next asynq.ErrorHandler) asynq.ErrorHandler {
	return asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		id, _ := asynq.GetTaskID(ctx)
		h.mu.Lock()
		if h.failures[id] = err; errors.Is(err, worker.ErrExpired) {
			h.starts++
		}
		h.mu.Unlock()
		if next != nil {
			next.HandleError(ctx, task, err)
		}
	})
}

// recordingRuns reads each run's span on its way to next, which may be nil.
func (h *history) recordingRuns(next trace.TracerProvider) trace.TracerProvider {
	if next == nil {
		next = otel.GetTracerProvider()
	}
	return runTracerProvider{next, h}
}

type runTracerProvider struct {
	trace.TracerProvider
	history *history
}

func (p runTracerProvider) Tracer(name string, opts ...trace.TracerOption) trace.Tracer {
	return runTracer{p.TracerProvider.Tracer(name, opts...), p.history}
}

type runTracer struct {
	trace.Tracer
	history *history
}

type runSpanKey struct{}

func (t runTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	ctx, span := t.Tracer.Start(ctx, name, opts...)
	if config := trace.NewSpanStartConfig(opts...); config.SpanKind() != trace.SpanKindConsumer {
		return ctx, span
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	t.history.starts++
	id, _ := asynq.GetTaskID(ctx)
	s := &runSpan{Span: span, history: t.history, taskID: id}
	return context.WithValue(ctx, runSpanKey{}, s), s
}

// runSpan fills in a run, and adds it to the history when it ends.
type runSpan struct {
	trace.Span
	history   *history
	taskID    string
	admission *admit.Admission // nil for a task with no limits
	run       run
}

func (s *runSpan) IsRecording() bool { return true }

func (s *runSpan) SetAttributes(attrs ...attribute.KeyValue) {
	s.Span.SetAttributes(attrs...)
	for _, attr := range attrs {
		switch attr.Key {
		case "sluice.wait.limit":
			s.run.waitedFor = attr.Value.AsString()
		case "sluice.deferred.limit":
			s.run.deferredBy = attr.Value.AsString()
		}
	}
}

func (s *runSpan) SetStatus(code codes.Code, description string) {
	s.Span.SetStatus(code, description)
	s.run.failed = code == codes.Error
}

func (s *runSpan) End(opts ...trace.SpanEndOption) {
	s.Span.End(opts...)
	if s.admission != nil {
		s.run.settled, s.run.member = s.admission.Settled(), s.admission.Member()
		if _, pushedBack := s.admission.Task().Deferral(); pushedBack {
			s.run.pushedBackBy = s.run.deferredBy
		}
	}
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.history.runs[s.taskID] = append(s.history.runs[s.taskID], s.run)
}

// recordingMuxes has a [sync.Once] for each mux, since tests may share one.
var recordingMuxes sync.Map

// recordingAdmissions is a middleware that shows each run's admission to its span.
// It leaves a mux a mux, because a worker asks that which rules a task inherits.
func recordingAdmissions(next asynq.Handler) asynq.Handler {
	if mux, isMux := next.(*asynq.ServeMux); isMux {
		once, _ := recordingMuxes.LoadOrStore(mux, new(sync.Once))
		once.(*sync.Once).Do(func() { mux.Use(recordingAdmissions) })
		return mux
	}
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if span, inEnv := ctx.Value(runSpanKey{}).(*runSpan); inEnv {
			span.admission = admit.FromContext(ctx)
		}
		return next.ProcessTask(ctx, task)
	})
}
