package worker

import (
	"context"
	"net/http/httptrace"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
)

// Snooze gives an error for a handler to return. The task then waits by itself for that long, and gets in line
// again. That uses no retry, and may be done any number of times. If the task has made no request, its tokens go
// back. Sluice sees the requests that are made with the handler's context, and those that [Observe] is told of.
func Snooze(wait time.Duration) error {
	const century = 100 * 365 * 24 * time.Hour // so that no sum overflows
	return &snoozeError{wait: min(max(wait, 0), century)}
}

type snoozeError struct{ wait time.Duration }

func (e *snoozeError) Error() string { return "snoozed for " + e.wait.String() }

// noticingRequests has a request that goes round the limiter count as the task's call, so that its tokens stay spent.
func noticingRequests(ctx context.Context, admission *admit.Admission) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { admission.Made(ctx) }})
}
