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

// SyncClock reads the shared clock and bids for its lease. Call it each second.
// While nothing is admitted, most calls do nothing: the clock's bounds widen to allow for that.
func (r *Registry) SyncClock(ctx context.Context) error {
	const slack = 500 * time.Millisecond // calls do not come exactly a second apart
	now := time.Now()
	if at := r.idleSyncAt.Load(); !r.clockUsed.Swap(false) && at != nil && now.Before(*at) && !wallClockJumped(now, *at) {
		return nil
	}
	if err := r.syncClock(ctx, true); err != nil {
		return Unavailable(err)
	}
	// A lease that its holder no longer renews is taken over as it lapses.
	leaseLeft := clock.LeaseTTL - r.env.Clock.Lease().Age
	r.idleSyncAt.Store(new(now.Add(min(clock.IdleInterval-slack, leaseLeft))))
	return nil
}

// wallClockJumped is the sign of a machine that was suspended between two readings, which stops its monotonic clock.
func wallClockJumped(a, b time.Time) bool {
	return (a.Round(0).Sub(b.Round(0)) - a.Sub(b)).Abs() > ShortestStep
}

// KeepLive reads the live changes until ctx ends, so often that no admission has to wait for them.
func (r *Registry) KeepLive(ctx context.Context) {
	ticker := time.NewTicker(liveMaxAge - 50*time.Millisecond)
	defer ticker.Stop()
	for {
		_ = r.LoadLive(ctx) // the next admission loads them, if this fails
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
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

// RefreshLead is how long after one Refresh another has nothing to wait for, if Redis has answered meanwhile.
const RefreshLead = 300 * time.Millisecond

// Refresh makes sure that the clock and the live changes are recent enough to admit by.
func (r *Registry) Refresh(ctx context.Context) error {
	if !r.clockUsed.Load() {
		r.clockUsed.Store(true)
	}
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
