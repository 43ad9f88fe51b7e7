package telemetry

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// An Outcome is how one attempt at a task ended.
type Outcome string

// The outcomes of an attempt. One that ends in a wait for a limit has none.
const (
	Done    Outcome = "done"
	Retry   Outcome = "retry"
	Failed  Outcome = "failed"
	Unknown Outcome = "unknown"
	Revoked Outcome = "revoked"
	// A task that is expired or merged has made no attempt.
	Expired Outcome = "expired"
	Merged  Outcome = "merged"
)

// Producers choose the types, and may put an ID in each. Those past mostTypes share one label.
const (
	mostTypes    = 200
	maxTypeBytes = 200
	otherType    = "(other)"
)

type typeInQueue struct{ queue, taskType string }

// outcomes counts attempts by their queue, type and outcome.
type outcomes struct {
	counter metric.Int64Counter

	mu     sync.Mutex
	series map[typeInQueue]series[Outcome]
}

// Outcome counts the end of an attempt.
func (t *Tasks) Outcome(ctx context.Context, queue, taskType string, outcome Outcome) {
	if o := &t.outcomes; o.counter.Enabled(ctx) {
		o.counter.Add(ctx, 1, o.seriesOf(ctx, typeInQueue{queue, taskType})[outcome])
	}
}

func (o *outcomes) seriesOf(ctx context.Context, of typeInQueue) series[Outcome] {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.series[of] == nil && (len(o.series) >= mostTypes || len(of.taskType) > maxTypeBytes) {
		of.taskType = otherType
	}
	if o.series[of] == nil {
		o.series[of] = newSeries(ctx, o.counter, attrOutcome, []Outcome{Done, Retry, Failed, Unknown, Revoked, Expired, Merged}, text(attrQueue, of.queue), text(attrTaskType, of.taskType))
	}
	return o.series[of]
}

// A series has a counter's labels for each value of the one that varies.
type series[T ~string] map[T]metric.AddOption

// newSeries starts each count at zero. Prometheus sees no increase in a series that begins
// at one, so an alert would miss the first failure after any number of successes.
func newSeries[T ~string](ctx context.Context, counter metric.Int64Counter, key attribute.Key, values []T, fixed ...attribute.KeyValue) series[T] {
	s := series[T]{}
	for _, value := range values {
		s[value] = metric.WithAttributes(append([]attribute.KeyValue{key.String(string(value))}, fixed...)...)
		counter.Add(ctx, 0, s[value])
	}
	return s
}
