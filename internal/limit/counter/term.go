package counter

import (
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
)

// A term is the time in which tokens can be spent. Redis counts them as if all were spent at its end.
type term struct {
	// askedAt is the local time at which Redis was asked for the tokens.
	askedAt time.Duration
	// opens is 0 for tokens that were open when Redis granted them. Both are local times.
	opens, expires time.Duration
	// stamp is expires at its latest on the shared clock.
	stamp int64
}

// driftDivisor turns a span into more than the two clocks can drift apart during it.
const driftDivisor = 2000

// life is how long the order's tokens stay usable after the first call could start.
func (o *Order) life(spec *ledger.Spec, prefetch bool) time.Duration {
	if gap := spec.Gap(); gap > 0 && !o.observing {
		return o.spread + min(spacedSlack, gap/4)
	}
	return spec.Life(prefetch)
}

// lookAhead says how far a request looks ahead, for tokens that must be usable for so long.
func (k *Key) lookAhead(r *ledger.Request, o *Order, now, usableFor time.Duration) {
	horizon := o.horizon(now)
	if r.Lead = max(o.Ahead, horizon-now).Microseconds(); horizon > now {
		earliest, latest := k.env.Clock.Bounds(horizon)
		// The caller waits until the tokens have surely opened, and stops before they can have expired.
		r.Horizon, r.Life = earliest, latest-earliest+(usableFor+2*(horizon-now)/driftDivisor).Microseconds()
	}
}

// termFrom gives the term of tokens that open at a shared time.
func (k *Key) termFrom(opens, life int64, asked term) term {
	now := k.env.Local()
	earliest, latest := k.env.Clock.Bounds(now)
	wait := time.Duration(opens-earliest) * time.Microsecond
	t := asked
	t.opens = now + wait + wait/driftDivisor
	if opens+life > asked.stamp {
		left := time.Duration(opens+life-latest) * time.Microsecond
		t.expires, t.stamp = now+left-left.Abs()/driftDivisor, opens+life
	}
	return t
}
