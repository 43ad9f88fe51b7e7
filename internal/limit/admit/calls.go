package admit

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/telemetry"
)

// This file reports calls to APIs as metrics. A call counts once, under the limit that a pushback would pause.

type limiterKey struct{}

// WithLimiter gives the context for a task's handler, so that a task with no limits has its calls counted too.
func WithLimiter(ctx context.Context, l *Limiter) context.Context {
	return context.WithValue(ctx, limiterKey{}, l)
}

// CountCall records a call that was made under a, which may be empty. A nil resp is no reply.
func (l *Limiter) CountCall(ctx context.Context, a *Admission, resp *http.Response, took time.Duration) {
	status, name := telemetry.NoReply, a.pushbackLimit()
	if resp != nil {
		status = resp.StatusCode
	}
	l.env.Metrics.Replied(ctx, name, status)
	l.env.Metrics.CallTook(ctx, name, took)
}

// CountCall is [Limiter.CountCall] for the task that ctx belongs to.
func CountCall(ctx context.Context, resp *http.Response, took time.Duration) {
	if l, inTask := ctx.Value(limiterKey{}).(*Limiter); inTask {
		l.CountCall(ctx, cmp.Or(FromContext(ctx), &Admission{}), resp, took)
	}
}

func (a *Admission) pushbackLimit() string {
	a.lock()
	defer a.unlock()
	if a.count == 0 {
		return ""
	}
	return a.shares[a.paused].Key().Limit.Name
}
