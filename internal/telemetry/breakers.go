package telemetry

import (
	"slices"

	"go.opentelemetry.io/otel/metric"
)

// The scopes of a breaker. They keep one tenant's trouble from reading as an outage of the whole API.
const (
	scopeLimit = "limit"
	scopeType  = "type"
	scopeKey   = "key"
)

// observeBreakers reports whether a whole limit is held, and otherwise which of its keys are. It names each task type that is.
// A key is named only with key labels. Prometheus takes an empty label for none.
func (l *Limiter) observeBreakers(o metric.Observer, gauge metric.Float64Observable, stats LimitStats) {
	observe := func(scope, key string, count int) {
		o.ObserveFloat64(gauge, float64(count), metric.WithAttributes(text(attrLimit, stats.Limit), text(attrScope, scope), text(attrKey, key)))
	}
	for _, taskType := range stats.FailingTypes {
		o.ObserveFloat64(gauge, 1, metric.WithAttributes(text(attrLimit, stats.Limit), text(attrScope, scopeType), text(attrTaskType, taskType)))
	}
	whole, keys := 0, stats.OpenBreakers
	if slices.Contains(keys, "") {
		whole, keys = 1, nil
	}
	observe(scopeLimit, "", whole)
	if !l.keyLabels || len(keys) == 0 {
		observe(scopeKey, "", len(keys))
		return
	}
	for _, key := range keys {
		observe(scopeKey, key, 1)
	}
}
