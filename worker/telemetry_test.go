package worker_test

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// traced is a worker with in-memory exporters, under a limit of 2 a second.
type traced struct {
	t       *testing.T
	rdb     *redis.Client
	cfg     worker.Config
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader

	warnings     bytes.Buffer // read it after the server has shut down
	errorsPassed atomic.Int64
}

func tracedWorker(t *testing.T) *traced { return tracedOn(t, redistest.Client(t)) }

func tracedOn(t *testing.T, rdb *redis.Client) *traced {
	w := &traced{t: t, rdb: rdb, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.metrics))
	logger := slog.New(slog.NewTextHandler(&w.warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	limiter, err := throttle.New(w.rdb, throttle.Config{
		Limits: map[string]throttle.Limit{"mail": watchedRate(2, time.Second)}, MeterProvider: meters, Logger: logger,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(limiter.Close)
	w.cfg = worker.Config{
		Limiter: limiter, Tasks: worker.Rules{"send": {{Limit: "mail", Key: watchedTenant}}}, Logger: logger,
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(w.spans)),
		MeterProvider:  meters, Propagator: propagation.TraceContext{},
	}
	return w
}

func (w *traced) start(handler asynq.HandlerFunc) *worker.Server {
	w.t.Helper()
	server, err := worker.NewServer(w.rdb, asynq.Config{
		Concurrency:  4,
		ErrorHandler: asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { w.errorsPassed.Add(1) }),
	}, w.cfg)
	if err == nil {
		err = server.Start(handler)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(server.Shutdown)
	return server
}

func (w *traced) await(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("never saw %s", what)
		}
	}
}

func (w *traced) ended(name string) (found []sdktrace.ReadOnlySpan) {
	for _, span := range w.spans.Ended() {
		if span.Name() == name {
			found = append(found, span)
		}
	}
	return found
}

// total adds up a metric's series, or counts a histogram's values.
func (w *traced) total(name string) (total float64) {
	w.t.Helper()
	var collected metricdata.ResourceMetrics
	if err := w.metrics.Collect(w.t.Context(), &collected); err != nil {
		w.t.Fatal(err)
	}
	add := func(labels attribute.Set, value float64) {
		if total += value; labels.HasValue("sluice.key") {
			w.t.Errorf("%s has a key as a label", name)
		}
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Count))
				}
			}
		}
	}
	return total
}

func tracedAttribute(span sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	all := attribute.NewSet(span.Attributes()...)
	value, _ := all.Value(key)
	return value
}

const tracedPayload = `{"tenant": "acme"}`

func TestWaitingIsNoErrorInTelemetry(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := tracedOn(t, simulatedRedis(t))
		for range 10 {
			if _, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(asynq.NewTask("send", []byte(tracedPayload))); err != nil {
				t.Fatal(err)
			}
		}
		server := w.start(func(context.Context, *asynq.Task) error { return nil })
		w.await("ten tasks", func() bool { return len(w.ended("process default")) >= 10 })
		server.Shutdown()

		for _, span := range w.spans.Ended() {
			if span.Status().Code == codes.Error || len(span.Events()) > 0 {
				t.Errorf("%s has status %v and events %v", span.Name(), span.Status(), span.Events())
			}
		}
		queue, err := asynq.NewInspectorFromRedisClient(w.rdb).GetQueueInfo("default")
		if err != nil || queue.FailedTotal != 0 || queue.ProcessedTotal != 10 {
			t.Errorf("queue = %+v, %v", queue, err)
		}
		if spans := len(w.ended("process default")); spans != 10 || w.errorsPassed.Load() != 0 || w.warnings.Len() > 0 {
			t.Errorf("%d spans, %d calls of ErrorHandler, log %q", spans, w.errorsPassed.Load(), w.warnings.String())
		}
		// A permit that expires before its handler starts is taken again.
		if admitted := w.total("sluice.admitted"); admitted < 10 {
			t.Errorf("%v admitted", admitted)
		}
		if deferred, waits := w.total("sluice.deferred"), w.total("sluice.wait.duration"); waits == 0 || waits > deferred {
			t.Errorf("%v deferrals and %v waits", deferred, waits)
		}
	})
}

func TestADeferredTaskHasOneSpanLinkedToItsProducer(t *testing.T) {
	otel.SetTextMapPropagator(propagation.TraceContext{}) // which TraceHeaders uses
	t.Cleanup(func() { otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator()) })
	// Each enqueues the task, and gives the span that the worker should link to.
	for name, enqueue := range map[string]func(context.Context, *traced) (trace.SpanContext, error){
		"stock client": func(ctx context.Context, w *traced) (trace.SpanContext, error) {
			_, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(asynq.NewTaskWithHeaders("send", []byte(tracedPayload), worker.TraceHeaders(ctx)))
			return trace.SpanContextFromContext(ctx), err
		},
		"our client": func(ctx context.Context, w *traced) (trace.SpanContext, error) {
			client, err := scheduler.NewClient(w.rdb, scheduler.Config{
				Limiter: w.cfg.Limiter, Tasks: w.cfg.Tasks, TracerProvider: w.cfg.TracerProvider, Propagator: w.cfg.Propagator,
			})
			if err == nil {
				_, err = client.Enqueue(ctx, asynq.NewTask("send", []byte(tracedPayload)))
			}
			if err != nil {
				return trace.SpanContext{}, err
			}
			return w.ended("send default")[0].SpanContext(), nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := tracedWorker(t)
			if err := w.cfg.Limiter.Pause(t.Context(), "mail", "acme", 0); err != nil {
				t.Fatal(err)
			}
			ctx, request := w.cfg.TracerProvider.Tracer("test").Start(t.Context(), "request")
			producer, err := enqueue(ctx, w)
			request.End()
			if err != nil {
				t.Fatal(err)
			}
			var payload string
			var inHandler trace.SpanContext
			server := w.start(func(ctx context.Context, task *asynq.Task) error {
				payload, inHandler = string(task.Payload()), trace.SpanContextFromContext(ctx)
				return nil
			})
			w.await("the task parked", func() bool { return w.total("sluice.parked") == 1 })
			const held = 200 * time.Millisecond
			time.Sleep(held)
			if err := w.cfg.Limiter.Resume(t.Context(), "mail", "acme"); err != nil {
				t.Fatal(err)
			}
			w.await("the task run", func() bool { return len(w.ended("process default")) > 0 })
			server.Shutdown()

			spans := w.ended("process default")
			if len(spans) != 1 || payload != tracedPayload || !inHandler.Equal(spans[0].SpanContext()) {
				t.Fatalf("%d spans; the handler had payload %q and span %v", len(spans), payload, inHandler.SpanID())
			}
			if links := spans[0].Links(); len(links) != 1 || links[0].SpanContext.SpanID() != producer.SpanID() ||
				links[0].SpanContext.TraceID() != request.SpanContext().TraceID() {
				t.Errorf("links = %v, want one to %v", links, producer.SpanID())
			}
			limit, waited := tracedAttribute(spans[0], "sluice.wait.limit").AsString(), tracedAttribute(spans[0], "sluice.wait.duration").AsFloat64()
			if limit != "mail" || waited < held.Seconds()/2 {
				t.Errorf("waited %vs for %q", waited, limit)
			}
		})
	}
}

func TestATickIsTheProducerOfItsTask(t *testing.T) {
	t.Parallel()
	w := tracedWorker(t)
	w.cfg.Schedules = map[string]scheduler.Schedule{"digest": {Cron: "@every 1s", Task: asynq.NewTask("send", []byte(tracedPayload))}}
	server := w.start(func(context.Context, *asynq.Task) error { return nil })
	w.await("a run", func() bool { return len(w.ended("process default")) > 0 && w.total("sluice.schedule.runs") > 0 })
	server.Shutdown()
	for _, link := range w.ended("process default")[0].Links() {
		for _, tick := range w.ended("tick digest") {
			if link.SpanContext.TraceID() == tick.SpanContext().TraceID() {
				return
			}
		}
	}
	t.Error("the task's span does not link to a tick's trace")
}
