package throttle

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/internal/limit/admit"
)

// SettleFunc reports the real cost of a request under one of its limits, as [Permit.Settle] does.
type SettleFunc func(ctx context.Context, limit string, cost int64) error

// WithSettle gives a context for a request through a [Transport], in a task or outside
// one, and a function that corrects the cost of the latest request made with it.
// Give each request that runs beside others a context of its own.
func WithSettle(ctx context.Context) (context.Context, SettleFunc) {
	latest := new(atomic.Pointer[admit.Receipt])
	return admit.WithReceipts(ctx, latest), func(ctx context.Context, limit string, cost int64) error {
		return latest.Load().Settle(ctx, limit, cost)
	}
}
