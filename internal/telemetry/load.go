package telemetry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/metric"
)

// QueueLoad counts some of a queue's tasks, in the whole fleet.
type QueueLoad struct {
	Queue                    string
	Pending, Failed, Expired int64
	// Held counts the tasks that policies hold, by the reason.
	Held map[string]int64
}

// ObserveLoad reports a worker's slots and its queues at each collection, until stop is called.
// When read fails the queues are left out, so that the other metrics are still exported.
func (t *Tasks) ObserveLoad(slots int, read func(context.Context) ([]QueueLoad, error)) (stop func(), err error) {
	in := instruments{meter: t.meter}
	var (
		all     = in.amount("sluice.slots", "{slot}", "Tasks that this process can run at once.")
		busy    = in.amount("sluice.slots.busy", "{slot}", "Tasks that this process is running.")
		pending = in.gauge("sluice.pending", "{task}", "Tasks that no worker has looked at yet, in the whole fleet.")
		held    = in.gauge("sluice.held", "{task}", "Tasks that wait for their hours, a snooze or an earlier task, in the whole fleet.")
		failed  = in.gauge("sluice.failed", "{task}", "Tasks in the archive, which failed for good or whose outcome is unknown, in the whole fleet.")
		expired = in.gauge("sluice.expired", "{task}", "Tasks in the archive that did not start in time, in the whole fleet.")
	)
	registration, err := in.observe(func(ctx context.Context, o metric.Observer) error {
		o.ObserveInt64(all, int64(slots))
		o.ObserveInt64(busy, t.running.Load())
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		if queues, err := read(ctx); err == nil {
			for _, q := range queues {
				queue := metric.WithAttributes(text(attrQueue, q.Queue))
				o.ObserveFloat64(pending, float64(q.Pending), queue)
				o.ObserveFloat64(failed, float64(q.Failed), queue)
				o.ObserveFloat64(expired, float64(q.Expired), queue)
				for reason, n := range q.Held {
					o.ObserveFloat64(held, float64(n), metric.WithAttributes(text(attrQueue, q.Queue), text(attrReason, reason)))
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("create the gauges of a worker's load: %w", err)
	}
	return func() { unregister(registration) }, nil
}
