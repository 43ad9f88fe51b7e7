package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// ErrNoForecast means that no rate tells when there will be room: the key is
// paused until resumed, its API is down, or it has only a concurrency limit.
var ErrNoForecast = errors.New("no rate tells when there will be room")

// Usage is one key of a limit, over all processes.
type Usage struct {
	Rates []RateUsage
	// Running is how many of the Concurrency slots are held.
	Concurrency, Running int
	// Live means that [Limiter.Set] has changed these bounds.
	Live bool
	// Pause is nil unless one is in force.
	Pause *Pause
	// API is nil unless the API has lately refused or failed this key's calls, or the breaker of the whole limit is open.
	API *APIState
	// Tier is the one that the key's last call named, and Weight is 0 unless one is set.
	Tier   string
	Weight float64
	// Reserved is how many of the slots are for urgent calls alone.
	Reserved int
	// Mode is [Observe] if the limit is not enforced, and else empty.
	Mode Mode
}

// RateUsage is one window of a key. Used includes prefetched tokens, and Remaining is never negative.
type RateUsage struct {
	Rate
	Used, Remaining int64
	// Reserved is how much of the Count is for urgent calls alone.
	Reserved int64
}

// Pause is a key, or with no key a whole limit, that admits nothing for now.
type Pause struct {
	Limit string `json:"limit"`
	Key   string `json:"key"`
	// Cause is ReasonOperator or ReasonPushback.
	Cause Reason `json:"cause"`
	// Until is zero for a pause that lasts until it is resumed.
	Until time.Time `json:"until,omitzero"`
}

func newPause(name, key string, cause Reason, ends int64) *Pause {
	p := &Pause{Limit: name, Key: key, Cause: cause}
	if ends != limit.UntilResumed {
		p.Until = time.UnixMicro(ends)
	}
	return p
}

// InForce gives what bounds a key with no tier, with every default of its rates filled in and
// the live changes last seen. Mode is set only for the empty key of a limit in [Observe] mode.
// It makes no Redis call, and gives the zero value for an unknown limit.
func (l *Limiter) InForce(limit, key string) Override {
	rules := l.core().RulesOf(limit)
	if rules == nil {
		return Override{}
	}
	o := overrideOf(rules.Of(key, ""))
	if rules.Observe && key == "" {
		o.Mode = Observe
	}
	return o
}

func (l *Limiter) read(ctx context.Context, need Need) (limit.Reading, error) {
	return l.core().Read(ctx, limit.Need{Limit: need.Limit, Key: need.Key, Cost: need.Cost, Tier: need.Tier, Urgent: need.Urgent})
}

// Usage reads how much of its limit a key has used. The name of a pool, as a [Refusal] gives it, has no rates
// or slots of its own. It has one member's Pause if all are paused, and one's API if all their breakers are open.
func (l *Limiter) Usage(ctx context.Context, name, key string) (Usage, error) {
	if !limit.IsPool(key) {
		return l.keyUsage(ctx, name, key)
	}
	var pool Usage
	for i, member := range limit.Members(key) {
		u, err := l.keyUsage(ctx, name, member)
		if err != nil {
			return Usage{}, err
		}
		if u.API != nil && u.API.DownSince.IsZero() {
			u.API = nil
		}
		if i == 0 || u.Pause == nil || pool.Pause != nil && u.Pause.endsBefore(pool.Pause) {
			pool.Pause = u.Pause
		}
		if i == 0 || u.API == nil || pool.API != nil && u.API.DownSince.After(pool.API.DownSince) {
			pool.API = u.API
		}
		pool.Mode = u.Mode
	}
	return pool, nil
}

func (p *Pause) endsBefore(other *Pause) bool {
	return !p.Until.IsZero() && (other.Until.IsZero() || p.Until.Before(other.Until))
}

func (l *Limiter) keyUsage(ctx context.Context, limit, key string) (Usage, error) {
	r, err := l.read(ctx, Need{Limit: limit, Key: key})
	if err != nil {
		return Usage{}, err
	}
	spec := &r.Bounds.Spec
	u := Usage{
		Concurrency: spec.Slots, Running: r.Running, Reserved: int(spec.Reserved(int64(spec.Slots))),
		Live: r.Bounds.Live, API: apiStateOf(r), Tier: r.Tier, Weight: r.Bounds.Weight,
	}
	if r.Observe {
		u.Mode = Observe
	}
	for i, rate := range ratesOf(r.Bounds) {
		u.Rates = append(u.Rates, RateUsage{rate, r.Used[i], max(0, spec.Windows[i].Size-r.Used[i]), spec.Reserved(rate.Count)})
	}
	if r.OperatorPause > max(r.Now, r.PausedUntil) {
		u.Pause = newPause(limit, key, ReasonOperator, r.OperatorPause)
	} else if r.PausedUntil > r.Now {
		u.Pause = newPause(limit, key, ReasonPushback, r.PausedUntil)
	}
	return u, nil
}

// Forecast estimates how long a backlog takes to be admitted under one limit,
// if nobody else uses the key, or the members of the pool. need.Cost is the cost of the whole backlog.
func (l *Limiter) Forecast(ctx context.Context, need Need) (time.Duration, error) {
	if need.Cost < 0 {
		return 0, fmt.Errorf("%w: limit %q: the cost %d is negative", ErrInvalidNeed, need.Limit, need.Cost)
	}
	key, err := limit.KeyOrPool(need.Key, need.AnyOf)
	if err != nil {
		return 0, fmt.Errorf("limit %q: %w", need.Limit, err)
	}
	var working []limit.Reading
	for _, need.Key = range limit.Members(key) {
		r, err := l.read(ctx, need)
		if err != nil || r.Observe {
			return 0, err
		}
		if r.OperatorPause != limit.UntilResumed && !r.API.IsDown() && (len(r.Bounds.Spec.Windows) > 0 || r.API.LearntRate > 0) {
			working = append(working, r)
		}
	}
	if working == nil {
		return 0, ErrNoForecast
	}
	return timeToAdmit(working, max(need.Cost, 1)), nil
}

// timeToAdmit gives the first time by which some keys have admitted so many tokens between them.
func timeToAdmit(keys []limit.Reading, tokens int64) time.Duration {
	wait := func(r limit.Reading, tokens int64) int { return int(r.Forecast(tokens, r.OperatorPause) - r.Now) }
	micros := wait(keys[0], tokens)
	if len(keys) > 1 {
		micros = sort.Search(micros, func(within int) bool {
			left := int(tokens)
			for _, r := range keys {
				left -= sort.Search(left, func(admitted int) bool { return wait(r, int64(admitted)+1) > within })
			}
			return left == 0
		})
	}
	return time.Duration(micros) * time.Microsecond
}

// Pauses lists the operators' pauses in force, and up to 100 that APIs asked for, by limit and key.
func (l *Limiter) Pauses(ctx context.Context) ([]Pause, error) {
	byOperators, byAPIs, err := l.core().Pauses(ctx)
	if err != nil {
		return nil, err
	}
	var pauses []Pause
	for _, p := range byOperators {
		pauses = append(pauses, *newPause(p.Limit, p.Key, ReasonOperator, p.Ends))
	}
	for _, p := range byAPIs {
		pauses = append(pauses, *newPause(p.Limit, p.Key, ReasonPushback, p.Ends))
	}
	slices.SortFunc(pauses, func(a, b Pause) int {
		return cmp.Or(cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Cause, b.Cause))
	})
	return pauses, nil
}
