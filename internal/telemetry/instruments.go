package telemetry

import (
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// instruments makes a set of instruments and gathers their errors.
type instruments struct {
	meter    metric.Meter
	observed []metric.Observable
	err      error
}

func (in *instruments) counter(name, unit, description string) metric.Int64Counter {
	counter, err := in.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.err = errors.Join(in.err, err)
	return counter
}

func (in *instruments) seconds(name, description string, buckets ...float64) metric.Float64Histogram {
	histogram, err := in.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(buckets...))
	in.err = errors.Join(in.err, err)
	return histogram
}

func (in *instruments) total(name, unit, description string) metric.Int64ObservableCounter {
	total, err := in.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.err = errors.Join(in.err, err)
	in.observed = append(in.observed, total)
	return total
}

// amount is a gauge whose values add up, if a process has several sources.
func (in *instruments) amount(name, unit, description string) metric.Int64ObservableUpDownCounter {
	amount, err := in.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.err = errors.Join(in.err, err)
	in.observed = append(in.observed, amount)
	return amount
}

func (in *instruments) gauge(name, unit, description string) metric.Float64ObservableGauge {
	gauge, err := in.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.err = errors.Join(in.err, err)
	in.observed = append(in.observed, gauge)
	return gauge
}

// observe registers the callback that fills the totals and gauges made so far.
func (in *instruments) observe(callback metric.Callback) (metric.Registration, error) {
	if in.err != nil {
		return nil, in.err
	}
	return in.meter.RegisterCallback(callback, in.observed...)
}

func unregister(registration metric.Registration) {
	if err := registration.Unregister(); err != nil {
		otel.Handle(err)
	}
}
