package limit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The bounds of a call's needs.
const (
	MaxKeyBytes = 512
	MaxNeeds    = 8
	MaxCost     = 100_000_000_000
)

// Package throttle describes these errors.
var (
	ErrUnavailable = errors.New("the limiter's Redis is unavailable")
	ErrInvalidNeed = errors.New("invalid need")
	ErrCostTooHigh = errors.New("the cost can never fit")
)

// Unavailable marks an error from Redis. A caller's own cancellation stays as it is.
func Unavailable(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// NotAdmittedUnder is the error of naming a limit that is not one of the call's.
func NotAdmittedUnder(limit string) error {
	return fmt.Errorf("%w: the call was not admitted under a limit named %q", ErrInvalidNeed, limit)
}

// IsFinal tells whether an error means that asking again will not help.
func IsFinal(err error) bool { return errors.Is(err, ErrInvalidNeed) || errors.Is(err, ErrCostTooHigh) }

// Need is what one call asks of one limit. Package throttle describes the fields.
type Need struct {
	Limit string
	// Key may be the name of a pool.
	Key      string
	Cost     int64
	Pushback bool
	Tier     string
	Urgent   bool
	// IsMember means that the key was picked from a pool.
	IsMember bool
}

// AnyUrgent tells whether a call with these needs is urgent.
func AnyUrgent(needs []Need) bool {
	return slices.ContainsFunc(needs, func(n Need) bool { return n.Urgent })
}

// Tokens gives the cost, of which zero counts as 1.
func (n Need) Tokens() int64 { return max(n.Cost, 1) }

// KeyName names one key of one limit.
type KeyName struct{ Limit, Key string }

// KeyName gives the key that the need is for.
func (n Need) KeyName() KeyName { return KeyName{n.Limit, n.Key} }

// Reason is why a call has to wait.
type Reason string

// The reasons. Package throttle describes all but the last, which it reports as an error.
const (
	ReasonRate        Reason = "rate"
	ReasonConcurrency Reason = "concurrency"
	ReasonPushback    Reason = "pushback"
	ReasonOperator    Reason = "operator"
	ReasonOutage      Reason = "outage"
	ReasonUnavailable Reason = "unavailable"
)

// Refusal says which key holds a call back. The zero value is no refusal.
type Refusal struct {
	Limit, Key string
	Reason     Reason
	RetryAfter time.Duration
	// Early is how long before the room opens RetryAfter ends, for a caller that takes its tokens ahead.
	Early time.Duration
	// Cost is what was asked of the key.
	Cost int64
	// LighterFits means that the key has room for a lighter call, and that
	// keeping that room free would not soon help this one.
	LighterFits bool
	// Type is set if only tasks of that type are held, under all of the limit's keys.
	Type string
	// Strike is set if the API has refused a task's own call, and says how far the task is to blame.
	Strike Strike
}

// A Strike is a refusal that counts against a task, if its last run ended in one too.
type Strike uint8

const (
	// NoStrike is any refusal by Sluice itself.
	NoStrike Strike = iota
	// KeyWasTold means that the API named a wait, which the whole key obeys.
	KeyWasTold
	// InDoubt means that it named none, so the task may be what it refuses.
	InDoubt
	// TaskAtFault means that other calls pass, and the key goes on.
	TaskAtFault
)

// KeyName gives the key that refused.
func (r Refusal) KeyName() KeyName { return KeyName{r.Limit, r.Key} }

// Refused tells a refusal from the zero value.
func (r Refusal) Refused() bool { return r.Reason != "" }

// Check gives the error of needs that can never be admitted, by the live changes last seen.
func (r *Registry) Check(needs []Need) error {
	if err := r.CheckForm(needs); err != nil {
		return err
	}
	return r.CheckCosts(needs)
}

// CheckForm is the part of Check that no live change bears on.
func (r *Registry) CheckForm(needs []Need) error {
	if len(needs) == 0 || len(needs) > MaxNeeds {
		return fmt.Errorf("%w: a call has 1 to %d needs, and this one has %d", ErrInvalidNeed, MaxNeeds, len(needs))
	}
	if need := Repeated(needs); need != nil {
		return fmt.Errorf("%w: limit %q is named twice with one key: add the costs", ErrInvalidNeed, need.Limit)
	}
	for _, need := range needs {
		if _, err := r.Find(need.Limit, need.Key); err != nil {
			return err
		}
		if need.Cost < 0 {
			return fmt.Errorf("%w: limit %q: the cost %d is negative", ErrInvalidNeed, need.Limit, need.Cost)
		}
	}
	return CheckOnePool(needs)
}

// CheckCosts is the rest of Check.
func (r *Registry) CheckCosts(needs []Need) error {
	if pool := PoolOf(needs); pool != "" {
		return r.checkPoolCosts(needs, pool)
	}
	urgent := AnyUrgent(needs)
	for _, need := range needs {
		// A live change can be undone, so a cost that only it rules out waits for that.
		lim := r.limits()[need.Limit]
		spec := &r.InForce(need).Spec
		most := min(max(spec.MaxCost(urgent), lim.Declared().Rules.Of(need.Key, need.Tier).Spec.MaxCost(urgent)), MaxCost)
		if need.Tokens() <= most || lim.Observes() {
			continue
		}
		var why string
		if need.Tokens() <= spec.MaxCost(true) && spec.Reserve > 0 {
			why = " outside its reserve"
		}
		return fmt.Errorf("%w: limit %q admits at most %d at once%s, and the cost is %d", ErrCostTooHigh, need.Limit, most, why, need.Cost)
	}
	return nil
}

// Repeated gives a need whose key an earlier one has, or nil.
func Repeated(needs []Need) *Need {
	for i := 1; i < len(needs); i++ {
		for j := range i {
			if needs[i].Limit == needs[j].Limit && needs[i].Key == needs[j].Key {
				return &needs[i]
			}
		}
	}
	return nil
}

// PausedByDefault picks the need that a pushback pauses: the marked one, else the first with a pool, else the first with a key, else the first.
func PausedByDefault(needs []Need) int {
	pooled, keyed := -1, -1
	for i := range needs {
		if needs[i].Pushback {
			return i
		}
		if keyed < 0 && needs[i].Key != "" {
			keyed = i
		}
		if pooled < 0 && (needs[i].IsMember || IsPool(needs[i].Key)) {
			pooled = i
		}
	}
	if pooled >= 0 {
		return pooled
	}
	return max(keyed, 0)
}
