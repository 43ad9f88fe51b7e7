package throttle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Set changes a limit for one key, or for all if key is empty. The change is
// kept in Redis, reaches every process within a second, and keeps what was
// already spent. Rates or a concurrency replace both of an earlier Set of the same
// limit and key. Whatever else an earlier Set gave stays until it is set again or reset.
//
// The more specific value wins, and between equals the live one: a key's live value, its
// declared override, its tier's live value, the declared tier, the limit's live value, the declared limit.
// Set gives an error for a value that does not fit on those beneath it, or that a key's live value would not fit on.
func (l *Limiter) Set(ctx context.Context, limit, key string, o Override) error {
	return l.core().Set(ctx, limit, keyScope(key), o.over)
}

func keyScope(key string) limit.Scope { return limit.Scope{Key: key} }

// over gives the live value that o makes of an earlier one.
func (o Override) over(old string) (string, error) {
	var before Override
	if !o.isEmpty() && json.Unmarshal([]byte(old), &before) == nil {
		if len(o.Rates) == 0 && o.Concurrency == 0 {
			o.Rates, o.Concurrency = before.Rates, before.Concurrency
		}
		o.Weight, o.Reserve, o.Mode = cmp.Or(o.Weight, before.Weight), cmp.Or(o.Reserve, before.Reserve), cmp.Or(o.Mode, before.Mode)
	}
	value, err := json.Marshal(o)
	return string(value), err
}

func noValue(string) (string, error) { return "", nil }

// Reset undoes [Limiter.Set] for the same limit and key, and forgets the API's learnt rate and
// any open breaker: of that key, or of all if key is empty. It does not refill anything.
func (l *Limiter) Reset(ctx context.Context, limit, key string) error {
	return l.core().Set(ctx, limit, keyScope(key), noValue)
}

// Pause admits nothing for one key of a limit, or for all if key is empty.
// It lasts for d, or until [Limiter.Resume] if d is zero. A limit in [Observe] mode cannot be paused.
func (l *Limiter) Pause(ctx context.Context, limit, key string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("limit %q: the pause %s is negative", limit, d)
	}
	return l.core().Pause(ctx, limit, key, d)
}

// Resume undoes [Limiter.Pause] for the same limit and key, and lifts a pause
// that the API asked for on that key. If key is empty, it lifts those of all the limit's keys.
func (l *Limiter) Resume(ctx context.Context, limit, key string) error {
	return l.core().Resume(ctx, limit, key)
}
