package telemetry

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// LimitStats holds one limit's counts since its limiter was made.
type LimitStats struct {
	Limit                           string
	Admitted, Refused, PrefetchHits int64
	// Use is the share, from 0 to 1, of the fullest window among the keys last seen.
	Use float64
	// LearntRate is the lowest among those keys, or 0.
	LearntRate float64
	// OpenBreakers has the keys that one holds. The empty key stands for the whole limit.
	OpenBreakers []string
	// FailingTypes has the task types that one holds.
	FailingTypes []string
	// LastStatus is that of the API's latest refusal or failure, or nil.
	LastStatus *int
}

// LimiterSnapshot is what a limiter reports when metrics are collected.
type LimiterSnapshot struct {
	Limits                  []LimitStats
	RedisCalls, RedisErrors int64
	ClockOffset, ClockAge   time.Duration
}

// Limiter publishes a limiter's metrics. The counts are read at collection,
// so an admission costs no call to OpenTelemetry.
type Limiter struct {
	keyLabels    bool
	pauses       metric.Int64Counter
	keyCost      metric.Int64Counter
	wouldHold    metric.Int64Counter
	calls        calls
	registration metric.Registration
}

// NewLimiter calls read at each collection, until Close.
func NewLimiter(provider metric.MeterProvider, keyLabels bool, read func() LimiterSnapshot) (*Limiter, error) {
	in := instruments{meter: newMeter(provider)}
	l := &Limiter{
		keyLabels: keyLabels,
		pauses:    in.counter("sluice.pauses", "{pause}", "Pauses that this process began."),
		keyCost: in.counter("sluice.key.cost", "{token}",
			"Cost admitted for each key. By default OpenTelemetry keeps 2,000 series of a metric, and adds the rest to one labelled otel.metric.overflow."),
		wouldHold: in.counter("sluice.limit.would_hold", "{permit}", "Permits that a limit in observe mode would have refused."),
		calls: calls{
			replies: in.counter("sluice.api.replies", "{call}", "Calls to APIs, by the class of their reply's status."),
			durations: in.seconds("sluice.api.duration", "Time that a call waited for the API.",
				0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
			series: map[string]series[string]{},
		},
	}
	var (
		admitted = in.total("sluice.admitted", "{permit}", "Permits granted.")
		refused  = in.total("sluice.refused", "{permit}", "Permits refused for now.")
		hits     = in.total("sluice.prefetch.hits", "{permit}", "Permits granted from prefetched tokens.")
		calls    = in.total("sluice.redis.calls", "{call}", "Redis calls made by the limiter.")
		failures = in.total("sluice.redis.errors", "{call}", "Redis calls of the limiter that failed.")
		use      = in.gauge("sluice.limit.use", "1", "Share used of the fullest window among recently seen keys.")
		learnt   = in.gauge("sluice.learnt.rate", "{token}/s", "Lowest learnt rate among recently seen keys.")
		open     = in.gauge("sluice.breaker.open", "{breaker}", "Open breakers of the whole limit, of task types, and of recently seen keys.")
		status   = in.gauge("sluice.api.last_status", "{status}", "HTTP status of the API's latest refusal or failure; 0 for no reply.")
		offset   = in.gauge("sluice.clock.offset", "s", "Distance between the shared clock and this process's wall clock.")
		age      = in.gauge("sluice.clock.age", "s", "Time since the shared clock was last read from Redis.")
	)
	var err error
	l.registration, err = in.observe(func(_ context.Context, o metric.Observer) error {
		now := read()
		for _, stats := range now.Limits {
			limit := metric.WithAttributes(text(attrLimit, stats.Limit))
			o.ObserveInt64(admitted, stats.Admitted, limit)
			o.ObserveInt64(refused, stats.Refused, limit)
			o.ObserveInt64(hits, stats.PrefetchHits, limit)
			o.ObserveFloat64(use, stats.Use, limit)
			l.observeBreakers(o, open, stats)
			if stats.LearntRate > 0 {
				o.ObserveFloat64(learnt, stats.LearntRate, limit)
			}
			if stats.LastStatus != nil {
				o.ObserveFloat64(status, float64(*stats.LastStatus), limit)
			}
		}
		o.ObserveInt64(calls, now.RedisCalls)
		o.ObserveInt64(failures, now.RedisErrors)
		o.ObserveFloat64(offset, now.ClockOffset.Seconds())
		o.ObserveFloat64(age, now.ClockAge.Seconds())
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("create limiter metrics: %w", err)
	}
	return l, nil
}

// Paused counts a pause of a limit, or of one of its keys.
func (l *Limiter) Paused(ctx context.Context, limit, key, cause string) {
	attrs := []attribute.KeyValue{text(attrLimit, limit), text(attrCause, cause)}
	if l.keyLabels {
		attrs = append(attrs, text(attrKey, key))
	}
	l.pauses.Add(ctx, 1, metric.WithAttributes(attrs...))
}

// KeyAdmitted counts the cost admitted for a key, if key labels are on.
func (l *Limiter) KeyAdmitted(ctx context.Context, limit, key string, cost int64) {
	if l.keyLabels && l.keyCost.Enabled(ctx) {
		l.keyCost.Add(ctx, cost, metric.WithAttributes(text(attrLimit, limit), text(attrKey, key)))
	}
}

// WouldHold counts calls that a key admitted only because its limit is not enforced.
func (l *Limiter) WouldHold(ctx context.Context, limit, key string, calls int64) {
	attrs := []attribute.KeyValue{text(attrLimit, limit)}
	if l.keyLabels {
		attrs = append(attrs, text(attrKey, key))
	}
	l.wouldHold.Add(ctx, calls, metric.WithAttributes(attrs...))
}

// Close stops the reading of the limiter's counts.
func (l *Limiter) Close() { unregister(l.registration) }
