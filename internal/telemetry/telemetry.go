// Package telemetry names and records Sluice's spans and metrics.
//
// It uses only the OpenTelemetry API. A nil provider or propagator stands for
// the global one. Spans follow version 1.45.0 of the messaging conventions.
package telemetry

import (
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

const scope = "github.com/sluice/sluice"

const (
	attrLimit    attribute.Key = "sluice.limit"
	attrKey      attribute.Key = "sluice.key"
	attrScope    attribute.Key = "sluice.scope"
	attrQueue    attribute.Key = "sluice.queue"
	attrReason   attribute.Key = "sluice.reason"
	attrCause    attribute.Key = "sluice.cause"
	attrSchedule attribute.Key = "sluice.schedule"
	attrOutcome  attribute.Key = "sluice.outcome"
	attrTaskType attribute.Key = "sluice.task.type"
	attrWaited   attribute.Key = "sluice.wait.duration"
	attrWaitedOn attribute.Key = "sluice.wait.limit"
	attrDeferred attribute.Key = "sluice.deferred.limit"

	attrStatusClass attribute.Key = "sluice.status_class"
)

func newMeter(provider metric.MeterProvider) metric.Meter {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	return provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}

func text(key attribute.Key, value string) attribute.KeyValue { return key.String(validText(value)) }

// validText mends a user's string: one value that is not UTF-8 would make an
// exporter drop its whole batch.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
