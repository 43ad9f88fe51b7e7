package worker_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/worker"
)

// startStockServer runs asynq's own server, with the handler behind Middleware for types that start with pattern.
func startStockServer(t *testing.T, rdb *redis.Client, stock asynq.Config, cfg worker.Config, pattern string, handler asynq.Handler) *asynq.Server {
	t.Helper()
	limit, err := worker.Middleware(cfg)
	if err != nil {
		t.Fatal(err)
	}
	mux := asynq.NewServeMux()
	mux.Handle(pattern, handler)
	mux.Use(limit)
	stock.Concurrency, stock.LogLevel = 4, asynq.FatalLevel
	stock.TaskCheckInterval, stock.DelayedTaskCheckInterval = 50*time.Millisecond, 50*time.Millisecond
	server := asynq.NewServerFromRedisClient(rdb, stock)
	if err := server.Start(mux); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Shutdown)
	return server
}

func (f *fleet) startStock(stock asynq.Config) {
	cfg := worker.Config{Limiter: f.limiter(), Tasks: f.rules, PushbackTimeout: f.timeout, Logger: slog.New(complaintCounter{f})}
	startStockServer(f.t, f.rdb, stock, cfg, "call", f)
}

func TestMiddlewareDefersAtNoCostOnAnAdaptedServer(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(3, 2*time.Second))
		f.enqueue(8, "call", "a", asynq.MaxRetry(1))
		f.startStock(worker.Adapt(asynq.Config{
			ErrorHandler: asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { f.errorsHandled.Add(1) }),
		}))
		f.drained(8)
		f.neverOver(3, 2*time.Second)
	})
}

func TestMiddlewareHoldsAndReportsWhatItCannotDefer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cfg     asynq.Config
		retries int
	}{"not adapted": {asynq.Config{}, 5}, "no retries": {worker.Adapt(asynq.Config{}), 0}} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(1, 3*time.Second))
			f.enqueue(2, "call", "a", asynq.MaxRetry(c.retries))
			f.startStock(c.cfg)
			f.started(2)
			f.parked(0)
			f.neverOver(1, 3*time.Second)
			if q := f.queue(); q.FailedTotal != 0 || f.complaints.Load() != 1 {
				t.Errorf("%d failures and %d warnings, want none and one", q.FailedTotal, f.complaints.Load())
			}
		})
	}
}

func TestAdaptLeavesRealErrorsToTheUser(t *testing.T) {
	failure, handled := errors.New("a real failure"), 0
	cfg := worker.Adapt(asynq.Config{
		IsFailure:      func(err error) bool { return errors.Is(err, failure) },
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return time.Hour },
		ErrorHandler:   asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { handled++ }),
	})
	cfg.ErrorHandler.HandleError(t.Context(), nil, failure)
	if !cfg.IsFailure(failure) || cfg.IsFailure(errors.New("other")) || cfg.RetryDelayFunc(0, failure, nil) != time.Hour || handled != 1 {
		t.Error("one of the user's functions was passed over")
	}
}

func TestMiddlewareArchivesATaskThatIsRefusedForEver(t *testing.T) {
	t.Parallel()
	for name, stock := range map[string]asynq.Config{
		"while it waits in the retry queue": worker.Adapt(asynq.Config{}),
		"while it waits in its slot":        {},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(100))
			f.timeout = time.Second
			f.handle = func(ctx context.Context, _ *asynq.Task) error {
				return worker.Pushback(ctx, "api", 200*time.Millisecond)
			}
			id := f.enqueue(1, "call", "a", asynq.MaxRetry(5))[0]
			f.startStock(stock)
			f.until("it is archived", func() bool { return f.queue().Archived == 1 })
			info, err := f.inspector.GetTaskInfo("default", id)
			f.check(err)
			calls := f.api.Calls()
			if tried := calls[len(calls)-1].At.Sub(calls[0].At); !strings.Contains(info.LastErr, "still refused after 1s") || info.Retried != 0 || tried < f.timeout/2 {
				t.Errorf("archived after %s and %d retries with %q", tried, info.Retried, info.LastErr)
			}
		})
	}
}

func TestMiddlewareReportsToTheConfiguredProviders(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := tracedOn(t, simulatedRedis(t))
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, producer := w.cfg.TracerProvider.Tracer("test").Start(t.Context(), "request")
		producer.End()
		headers := propagation.MapCarrier{}
		w.cfg.Propagator.Inject(ctx, headers)
		_, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(asynq.NewTaskWithHeaders("send", []byte(tracedPayload), headers))
		check(err)
		check(w.cfg.Limiter.Pause(t.Context(), "mail", "acme", 0))

		inHandler := make(chan trace.SpanContext, 1)
		server := startStockServer(t, w.rdb, worker.Adapt(asynq.Config{}), w.cfg, "send", asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			inHandler <- trace.SpanContextFromContext(ctx)
			return nil
		}))
		inspector := asynq.NewInspectorFromRedisClient(w.rdb)
		w.await("the task deferred", func() bool { q, err := inspector.GetQueueInfo("default"); return err == nil && q.Retry == 1 })
		if deferred := w.total("sluice.deferred"); deferred != 1 {
			t.Errorf("%v deferrals were counted, want 1", deferred)
		}
		check(w.cfg.Limiter.Resume(t.Context(), "mail", "acme"))
		_, err = inspector.RunAllRetryTasks("default")
		check(err)
		w.await("the task run", func() bool { return len(inHandler) > 0 })
		server.Shutdown()

		spans := w.ended("process default")
		if len(spans) != 1 {
			t.Fatalf("%d process spans, want 1", len(spans))
		}
		if span := spans[0]; !span.SpanContext().Equal(<-inHandler) || span.Status().Code == codes.Error {
			t.Errorf("the span is not the handler's, or has the status %v", span.Status())
		}
		if links := spans[0].Links(); len(links) != 1 || links[0].SpanContext.SpanID() != producer.SpanContext().SpanID() {
			t.Errorf("links = %v, want one to the producer", links)
		}
	})
}
