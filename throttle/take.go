package throttle

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

const (
	// MaxKeyBytes is the length of the longest key.
	MaxKeyBytes = limit.MaxKeyBytes
	// MaxNeeds is the most limits that one call can be under.
	MaxNeeds = limit.MaxNeeds
)

// Need is what one call asks of one limit.
type Need struct {
	Limit string
	// Key says whose share to take from, such as a tenant's. It may hold any bytes, or none,
	// except that any_of[…] is how a [Refusal] names a pool.
	Key string
	// AnyOf is a pool, in place of Key: the key is whichever of these members has room, and [Permit.Key] tells which.
	// Each has its own count and [Limit.Overrides], and one that is paused or down is passed over.
	// All of a call's needs with a pool must have the same members, and get the same one.
	AnyOf []string
	// Cost is the number of tokens. Zero counts as 1.
	Cost int64
	// Pushback marks the need that an API's pushback pauses. By default that
	// is the first need with a pool, else the first with a key, else the first.
	Pushback bool
	// Tier names the key's entry in [Limit.Tiers]. With none, or an unknown one, the limit's own values apply.
	// A key has one tier at a time, so calls that wait for it follow the latest. What it has spent stays spent.
	Tier string
	// Urgent gives the call the next room at all its limits, ahead of other calls in any process, and lets it use
	// their [Limit.Reserve]. Urgent calls that wait are first in, first out. Enough of them starve the rest.
	Urgent bool
}

func appendNeeds(to []limit.Need, needs []Need) ([]limit.Need, error) {
	for i := range needs {
		n := &needs[i]
		key, err := limit.KeyOrPool(n.Key, n.AnyOf)
		if err != nil {
			return nil, fmt.Errorf("limit %q: %w", n.Limit, err)
		}
		to = append(to, limit.Need{Limit: n.Limit, Key: key, Cost: n.Cost, Pushback: n.Pushback, Tier: n.Tier, Urgent: n.Urgent})
	}
	return to, nil
}

// Take admits a call now, or says when to come back; it never waits for room.
// It takes from all the needs or from none. Make the call at once if
// Permit.OK is true, and then call [Permit.Done].
func (l *Limiter) Take(ctx context.Context, needs ...Need) (p Permit, err error) {
	var onStack [MaxNeeds]limit.Need
	converted, err := appendNeeds(onStack[:0], needs)
	if err != nil {
		return p, err
	}
	if p.OK = l.core().TakePrefetched(ctx, &p.admission, converted); p.OK {
		return p, nil
	}
	var refusal limit.Refusal
	if p.admission, refusal, err = l.core().Take(ctx, converted); err == nil {
		p.OK, p.Refusal = !refusal.Refused(), refusalOf(refusal)
	}
	return p, err
}

// Wait admits a call as soon as there is room. Within one process, callers that wait
// for the same key go in order, or by [Override.Weight]; processes, and the workers of a set of queues, take turns.
// If ctx ends first, the error wraps ctx's own and, where a limit had refused,
// a [*LimitedError]. Wait does not wait out an outage: it gives [ErrUnavailable].
func (l *Limiter) Wait(ctx context.Context, needs ...Need) (Permit, error) {
	var onStack [MaxNeeds]limit.Need
	converted, err := appendNeeds(onStack[:0], needs)
	if err != nil {
		return Permit{}, err
	}
	admission, refusal, err := l.core().Wait(ctx, converted, time.Time{})
	err = errorOf(refusal, err)
	return Permit{OK: err == nil, admission: admission}, err
}
