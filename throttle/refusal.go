package throttle

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

var (
	// ErrUnavailable means that Redis could not be asked, so nothing was admitted.
	ErrUnavailable = limit.ErrUnavailable
	// ErrInvalidNeed means that a [Need] or a limit's name is wrong, and asking again will not help.
	ErrInvalidNeed = limit.ErrInvalidNeed
	// ErrCostTooHigh means that a cost is more than its limit, as declared, ever admits at once.
	ErrCostTooHigh = limit.ErrCostTooHigh
)

// Reason is why a call has to wait.
type Reason string

const (
	// ReasonRate means that a window is full, or that the API reported no room.
	ReasonRate Reason = "rate"
	// ReasonConcurrency means that every slot is held.
	ReasonConcurrency Reason = "concurrency"
	// ReasonPushback means that the API told us to wait.
	ReasonPushback Reason = "pushback"
	// ReasonOutage means that the API is down, out of credit or refusing the credentials, so only a probe is admitted now and then.
	ReasonOutage Reason = "outage"
	// ReasonOperator means that [Limiter.Pause] was called, or that [Limiter.Set] left too little for the cost.
	ReasonOperator Reason = "operator"
)

// Refusal says which limit holds a call back.
type Refusal struct {
	// Key is any_of[a,b] if no member of that pool has room.
	Limit, Key string
	Reason     Reason
	// RetryAfter is when to ask again. Where nobody can know, it is a second
	// for a slot and an hour for a pause with no end. Room may open sooner,
	// which [Limiter.Wait] notices.
	RetryAfter time.Duration
}

// LimitedError is a [Refusal] as an error. A limited task whose handler returns
// one from its own limiter is deferred, at no cost in retries. So is one whose
// handler makes its own, with a declared limit: that task alone waits for RetryAfter.
type LimitedError struct{ Refusal }

// Error leaves out the key, which may be a secret.
func (e *LimitedError) Error() string {
	return fmt.Sprintf("held by limit %q (%s): retry after %s", e.Limit, e.Reason, e.RetryAfter.Round(time.Millisecond))
}

func refusalOf(r limit.Refusal) Refusal {
	return Refusal{Limit: r.Limit, Key: r.Key, Reason: Reason(r.Reason), RetryAfter: r.RetryAfter}
}

// errorOf makes one error of the limiter's answer, or nil if there was neither a refusal nor an error.
func errorOf(r limit.Refusal, err error) error {
	switch {
	case !r.Refused() || r.Reason == limit.ReasonUnavailable:
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", err, &LimitedError{refusalOf(r)})
	}
	return &LimitedError{refusalOf(r)}
}
