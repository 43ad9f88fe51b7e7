package worker

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/telemetry"
	"github.com/sluice/sluice/throttle"
)

var errNoLimits = errors.New("worker: the context is not that of a task with limits")

// Key gives the member of its pool ([scheduler.Rule.AnyOf]) that this run of the task
// is to use, or "" if it has no pool. Another run may get another member.
func Key(ctx context.Context) string { return admissionOf(ctx).Member() }

// Pushback says that the API told the task to wait. Return its error from the
// handler: the task's key of that limit pauses on every worker, and the task
// goes back to its place at no cost in retries. With no limit it pauses the one
// that [scheduler.Rule] says, and with no wait it backs off. In a task with no
// limits the error is an ordinary one.
func Pushback(ctx context.Context, limit string, wait time.Duration) error {
	admission := admissionOf(ctx)
	if admission == nil {
		return errNoLimits
	}
	refusal, err := admission.Made(ctx).Pushback(ctx, limit, wait)
	if err != nil {
		return err
	}
	return errorOf(refusal)
}

// Observe reads the API's reply, and leaves its body whole. It slows the task's
// keys down if the API reports less room than Sluice counted. Each reply also
// feeds their breakers, so pass a nil resp for a call that got none.
//
// Return its error from the handler. For a pushback it acts as [Pushback] does.
// It gives a [*throttle.ReplyError] if a [throttle.Reply] rule fails the call,
// or the API says that its status misleads; the task is then retried or archived
// as that says. For any other reply, ordinary 4xx and 5xx included, it gives nil,
// as it does for a 429 in a task with no limits. If the handler then fails, its
// retry waits for as long as the reply asked. If it fails after a 401 or a 402, and
// not with [asynq.SkipRetry], the task waits at no cost while other tasks get the same.
func Observe(ctx context.Context, resp *http.Response) error {
	return replyErrorOf(admit.TaskCall(ctx).Report(ctx, resp, follow.ReplyOptions{}))
}

// Settle reports the task's real cost under one of its limits. The difference
// from its estimated cost is refunded or charged. An error leaves the estimate
// standing, and is seldom a reason to fail a task that has done its work.
//
// Once the task's own cost is settled, a Settle that follows a request through a
// [throttle.Transport] corrects that request. For requests side by side, use [throttle.WithSettle].
func Settle(ctx context.Context, limit string, cost int64) error {
	admission := admissionOf(ctx)
	if admission == nil {
		return errNoLimits
	}
	return admission.Settle(ctx, limit, cost)
}

// TraceHeaders gives headers for [asynq.NewTaskWithHeaders] that carry the
// trace of ctx to the worker, by OpenTelemetry's global propagator. A
// [scheduler.Client] adds them by itself.
func TraceHeaders(ctx context.Context) map[string]string { return telemetry.Headers(ctx, nil) }

func admissionOf(ctx context.Context) *admit.Admission { return admit.FromContext(ctx) }

// errorOf gives nil for no refusal.
func errorOf(r limit.Refusal) error {
	if !r.Refused() {
		return nil
	}
	return &throttle.LimitedError{Refusal: throttle.Refusal{Limit: r.Limit, Key: r.Key, Reason: throttle.Reason(r.Reason), RetryAfter: r.RetryAfter}}
}
