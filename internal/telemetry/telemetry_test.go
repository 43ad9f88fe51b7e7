package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/telemetry"
)

type rig struct {
	tasks  *telemetry.Tasks
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
	meters *sdkmetric.MeterProvider
}

func newRig(t *testing.T) rig {
	t.Helper()
	r := rig{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	var err error
	r.tasks, err = telemetry.NewTasks(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)), r.meters,
		propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// metrics gives every series, written name{labels}; a histogram stands for its sum.
func (r rig) metrics(t *testing.T) map[string]float64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	if err := r.reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(labels attribute.Set, value float64) {
				got[m.Name+"{"+strings.ReplaceAll(labels.Encoded(attribute.DefaultEncoder()), "sluice.", "")+"}"] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Sum)
				}
			}
		}
	}
	return got
}

func (r rig) wantMetrics(t *testing.T, want map[string]float64) {
	t.Helper()
	if got := r.metrics(t); !maps.Equal(got, want) {
		t.Errorf("metrics\n got %v\nwant %v", got, want)
	}
}

func attributes(span sdktrace.ReadOnlySpan) map[string]string {
	all := map[string]string{}
	for _, kv := range span.Attributes() {
		all[string(kv.Key)] = fmt.Sprint(kv.Value.AsInterface())
	}
	return all
}

func TestProcessLinksToItsProducerAndRecordsTheWait(t *testing.T) {
	r := newRig(t)
	bag, err := baggage.Parse("plan=gold")
	if err != nil {
		t.Fatal(err)
	}
	ctx, send := r.tasks.Send(baggage.ContextWithBaggage(t.Context(), bag), "default", "mail:send")
	headers := r.tasks.Headers(ctx)
	send.End(nil)

	ctx, process := r.tasks.Process(t.Context(), telemetry.Task{
		Queue: "default", Type: "mail:send", ID: "a\xffb", Headers: headers, Waited: 1500 * time.Millisecond, Limit: "mail",
	})
	process.End(nil)

	producer, consumer := r.spans.Ended()[0], r.spans.Ended()[1]
	if producer.Name() != "send default" || producer.SpanKind() != trace.SpanKindProducer ||
		consumer.Name() != "process default" || consumer.SpanKind() != trace.SpanKindConsumer {
		t.Errorf("spans are %s (%s) and %s (%s)", producer.Name(), producer.SpanKind(), consumer.Name(), consumer.SpanKind())
	}
	if links := consumer.Links(); len(links) != 1 || links[0].SpanContext.SpanID() != producer.SpanContext().SpanID() || consumer.Parent().IsValid() {
		t.Errorf("links %v and parent %v, want only a link to the producer", links, consumer.Parent())
	}
	want := map[string]string{
		"messaging.system.name": "asynq", "messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.destination.name": "default", "messaging.message.id": "a\uFFFDb",
		"sluice.task.type": "mail:send", "sluice.wait.duration": "1.5", "sluice.wait.limit": "mail",
	}
	if got := attributes(consumer); !maps.Equal(got, want) {
		t.Errorf("attributes\n got %v\nwant %v", got, want)
	}
	if got := baggage.FromContext(ctx).Member("plan").Value(); got != "gold" {
		t.Errorf("baggage in the handler = %q", got)
	}
	r.wantMetrics(t, map[string]float64{"sluice.wait.duration{limit=mail,queue=default}": 1.5})
}

func TestOnlyAFailureIsAnErrorAndItsTextIsLeftOut(t *testing.T) {
	r := newRig(t)
	_, span := r.tasks.Process(t.Context(), telemetry.Task{Queue: "q"})
	span.End(errors.New("POST /send?token=hunter2: 500"))
	_, span = r.tasks.Process(t.Context(), telemetry.Task{Queue: "q"})
	span.EndDeferred("mail")

	failed, deferred := r.spans.Ended()[0], r.spans.Ended()[1]
	if failed.Status().Code != codes.Error || attributes(failed)["error.type"] == "" {
		t.Errorf("failed span: status %v, attributes %v", failed.Status(), attributes(failed))
	}
	if all := fmt.Sprint(failed.Status(), failed.Events(), attributes(failed)); strings.Contains(all, "hunter2") {
		t.Errorf("the error's text is in the span: %s", all)
	}
	if deferred.Status().Code != codes.Unset || attributes(deferred)["sluice.deferred.limit"] != "mail" {
		t.Errorf("deferred span: status %v, attributes %v", deferred.Status(), attributes(deferred))
	}
}

func TestEachTickBeginsATrace(t *testing.T) {
	r := newRig(t)
	ctx, outer := r.tasks.Send(t.Context(), "q", "x")
	_, tick := r.tasks.Tick(ctx, "digest")
	tick.End(nil)
	outer.End(nil)
	if span := r.spans.Ended()[0]; span.Name() != "tick digest" || span.Parent().IsValid() {
		t.Errorf("span %q has parent %v", span.Name(), span.Parent())
	}
}

func TestKeysAreLabelsOnlyWhenAskedFor(t *testing.T) {
	for keyLabels, own := range map[bool]map[string]float64{
		false: {"sluice.pauses{cause=api,limit=mail}": 1},
		true:  {"sluice.pauses{cause=api,key=acme,limit=mail}": 1, "sluice.key.cost{key=acme,limit=mail}": 3},
	} {
		r := newRig(t)
		limiter, err := telemetry.NewLimiter(r.meters, keyLabels, func() telemetry.LimiterSnapshot {
			return telemetry.LimiterSnapshot{
				Limits:     []telemetry.LimitStats{{Limit: "mail", Admitted: 9, Refused: 2, PrefetchHits: 7, Use: 0.5}},
				RedisCalls: 4, RedisErrors: 1, ClockOffset: -2 * time.Second, ClockAge: time.Second / 4,
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		limiter.Paused(t.Context(), "mail", "acme", "api")
		limiter.KeyAdmitted(t.Context(), "mail", "acme", 3)
		want := map[string]float64{
			"sluice.admitted{limit=mail}":                      9,
			"sluice.breaker.open{key=,limit=mail,scope=limit}": 0, "sluice.breaker.open{key=,limit=mail,scope=key}": 0,
			"sluice.refused{limit=mail}": 2, "sluice.prefetch.hits{limit=mail}": 7,
			"sluice.limit.use{limit=mail}": 0.5, "sluice.redis.calls{}": 4, "sluice.redis.errors{}": 1,
			"sluice.clock.offset{}": -2, "sluice.clock.age{}": 0.25,
		}
		maps.Copy(want, own)
		r.wantMetrics(t, want)
		limiter.Close()
		r.wantMetrics(t, own)
	}
}

func TestOneTenantsBreakerIsToldFromThatOfTheLimit(t *testing.T) {
	const whole, unnamed = "sluice.breaker.open{key=,limit=mail,scope=limit}", "sluice.breaker.open{key=,limit=mail,scope=key}"
	for _, tt := range []struct {
		keyLabels bool
		open      []string
		want      map[string]float64
	}{
		{false, []string{"acme", "globex"}, map[string]float64{whole: 0, unnamed: 2}},
		{true, []string{"acme"}, map[string]float64{whole: 0, "sluice.breaker.open{key=acme,limit=mail,scope=key}": 1}},
		{true, []string{"acme", ""}, map[string]float64{whole: 1, unnamed: 0}},
	} {
		r := newRig(t)
		limiter, err := telemetry.NewLimiter(r.meters, tt.keyLabels, func() telemetry.LimiterSnapshot {
			return telemetry.LimiterSnapshot{Limits: []telemetry.LimitStats{{Limit: "mail", OpenBreakers: tt.open}}}
		})
		if err != nil {
			t.Fatal(err)
		}
		got := r.metrics(t)
		maps.DeleteFunc(got, func(series string, _ float64) bool { return !strings.HasPrefix(series, "sluice.breaker.open") })
		if !maps.Equal(got, tt.want) {
			t.Errorf("with %q open: %v, want %v", tt.open, got, tt.want)
		}
		limiter.Close()
	}
}

func TestAFailingTypeIsNamedAndIsNoOutageOfItsLimit(t *testing.T) {
	r := newRig(t)
	limiter, err := telemetry.NewLimiter(r.meters, false, func() telemetry.LimiterSnapshot {
		return telemetry.LimiterSnapshot{Limits: []telemetry.LimitStats{{Limit: "mail", FailingTypes: []string{"sync"}}}}
	})
	if err != nil {
		t.Fatal(err)
	}
	defer limiter.Close()
	got := r.metrics(t)
	if got["sluice.breaker.open{limit=mail,scope=type,task.type=sync}"] != 1 || got["sluice.breaker.open{key=,limit=mail,scope=limit}"] != 0 {
		t.Errorf("got %v", got)
	}
}

func TestTheCapOnKeyLabelsIsAsTheMetricStates(t *testing.T) {
	r := newRig(t)
	limiter, err := telemetry.NewLimiter(r.meters, true, func() telemetry.LimiterSnapshot { return telemetry.LimiterSnapshot{} })
	if err != nil {
		t.Fatal(err)
	}
	defer limiter.Close()
	for i := range 2500 {
		limiter.KeyAdmitted(t.Context(), "mail", fmt.Sprint(i), 1)
	}
	var collected metricdata.ResourceMetrics
	if err := r.reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	metrics := collected.ScopeMetrics[0].Metrics
	cost := metrics[slices.IndexFunc(metrics, func(m metricdata.Metrics) bool { return m.Name == "sluice.key.cost" })]
	if series := len(cost.Data.(metricdata.Sum[int64]).DataPoints); series != 2000 || !strings.Contains(cost.Description, "2,000 series") {
		t.Errorf("%d series, described as %q", series, cost.Description)
	}
}

func TestOtherMetricsSurviveWhenParkedCannotBeRead(t *testing.T) {
	r := newRig(t)
	var failure error
	stop, err := r.tasks.ObserveParked(func(context.Context) ([]telemetry.Parked, error) {
		return []telemetry.Parked{{Queue: "q", Limit: "mail", Count: 12}}, failure
	})
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	r.tasks.Deferred(t.Context(), "q", "mail", "rate")
	r.tasks.ScheduleRun(t.Context(), "digest", "enqueued")
	want := map[string]float64{
		"sluice.deferred{limit=mail,queue=q,reason=rate}":        1,
		"sluice.schedule.runs{outcome=enqueued,schedule=digest}": 1,
		"sluice.parked{limit=mail,queue=q}":                      12,
	}
	r.wantMetrics(t, want)

	failure = errors.New("connection refused")
	delete(want, "sluice.parked{limit=mail,queue=q}")
	r.wantMetrics(t, want)
}
