package limit

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sluice/sluice/internal/limit/clock"
)

// ReadClock reads the shared clock from Redis. It gives the lease of the worker that keeps it.
func (r *Registry) ReadClock(ctx context.Context) (clock.Lease, error) {
	if err := r.syncClock(ctx, false); err != nil {
		return clock.Lease{}, Unavailable(err)
	}
	return r.env.Clock.Lease(), nil
}

// SyncClock reads the shared clock and the live changes, and bids for the clock's lease.
func (r *Registry) SyncClock(ctx context.Context) error {
	if err := r.syncClock(ctx, true); err != nil {
		return Unavailable(err)
	}
	return Unavailable(r.LoadLive(ctx))
}

// ShortestStep is the least by which the shared clock counts as having stepped ahead.
const ShortestStep = 25 * time.Millisecond

// syncClock reads the shared clock. If that has stepped ahead of this process's own, as it does
// when a machine is suspended, then what the process remembers by its own clock is out of date:
// prefetched tokens were counted in an earlier window, and refusals may have ended.
func (r *Registry) syncClock(ctx context.Context, bid bool) error {
	_, known := r.env.Clock.Age()
	local := r.env.Local()
	_, latestBefore := r.env.Clock.Bounds(local)
	err := r.env.Clock.Sync(ctx, bid)
	if earliest, _ := r.env.Clock.Bounds(local); known && clock.Micros(earliest-latestBefore) > ShortestStep {
		r.outdateEverything()
	}
	return err
}

// Past renewAge a copy is renewed in the background, and past maxAge before it is used.
const (
	clockRenewAge, clockMaxAge = 1500 * time.Millisecond, 10 * time.Second
	liveRenewAge, liveMaxAge   = 500 * time.Millisecond, 900 * time.Millisecond
	// maxAgeWithNodeDown lets the other nodes of a cluster work on while the one that has the
	// clock or the live changes fails over. The clock's bounds widen to allow for the drift.
	maxAgeWithNodeDown = time.Minute
)

// Refresh makes sure that the clock and the live changes are recent enough to admit by.
func (r *Registry) Refresh(ctx context.Context) error {
	clockAge, clockKnown := r.env.Clock.Age()
	liveAge, liveKnown := r.liveAge()
	var awaited []<-chan singleflight.Result
	if !clockKnown || clockAge > clockRenewAge {
		renewed := r.env.Renew("clock", func(ctx context.Context) error { return r.syncClock(ctx, false) })
		if !clockKnown || clockAge > clockMaxAge && !r.canDoWithout("{clock}", clockAge) {
			awaited = append(awaited, renewed)
		}
	}
	if !liveKnown || liveAge > liveRenewAge {
		renewed := r.env.Renew("live", r.LoadLive)
		if !liveKnown || liveAge > liveMaxAge && !r.canDoWithout("live", liveAge) {
			awaited = append(awaited, renewed)
		}
	}
	for _, renewed := range awaited {
		select {
		case result := <-renewed:
			if result.Err != nil {
				return Unavailable(result.Err)
			}
		case <-ctx.Done():
			return Unavailable(ctx.Err())
		}
	}
	return nil
}

func (r *Registry) canDoWithout(globalKey string, age time.Duration) bool {
	return r.env.Pipe.Sharded() && age < maxAgeWithNodeDown && r.env.Pipe.Down(r.env.Space.Global(globalKey)) != nil
}
