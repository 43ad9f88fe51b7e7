package sim

import (
	"context"
	"net/http"
	"time"
)

// A reporter tells Sluice how a call went. A [throttle.Permit] is one.
type reporter interface {
	Observe(ctx context.Context, resp *http.Response) error
	Settle(ctx context.Context, limit string, cost int64) error
}

// makeCall is what handlers and direct callers do once they are admitted.
func (f *Fleet) makeCall(ctx context.Context, call *Call, from *link, report reporter) error {
	f.history.begin(call)
	defer f.history.record(func(now time.Duration) { call.End = now })
	from.awaitThaw()
	resp := f.api.serve(call, f.running.Done())
	from.awaitThaw()
	if len(call.Job.Type.Needs) > 0 {
		if err := report.Observe(ctx, resp); err != nil {
			return err
		}
	}
	if resp == nil || resp.StatusCode != http.StatusOK {
		return errCallFailed
	}
	for _, need := range call.Job.Type.Needs {
		if need.Refund > 0 {
			_ = report.Settle(ctx, need.Limit, need.Cost-need.Refund) // after an error the estimate stands
		}
	}
	return nil
}
