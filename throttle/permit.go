package throttle

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
)

// Permit is the answer to one request for admission. The zero value admits
// nothing, and its methods do nothing. Use one copy of a permit, from one
// goroutine at a time.
type Permit struct {
	// OK means that the call may go ahead.
	OK bool
	// Refusal says why it may not.
	Refusal Refusal

	admission admit.Admission
}

// Key gives the member of [Need.AnyOf] that the call is to use, or "" if it has no pool.
func (p *Permit) Key() string { return p.admission.Member() }

// Done says that the call has ended, and frees its concurrency slots. Its
// tokens stay spent. Without Done, slots are held for an hour, or as
// [Permit.Start] says.
func (p *Permit) Done() { p.admission.Done() }

// Cancel says that the call will not be made, and gives back its tokens and slots. After
// Done, Settle, Observe or Pushback the call has been made, so its tokens stay spent.
func (p *Permit) Cancel() {
	p.admission.Cancel()
	p.OK = false
}

// Start is for a caller that does something else between taking a permit and
// making its call. A token lives for only milliseconds, so Start exchanges
// those that have expired. If it cannot, it cancels the permit and gives a
// [*LimitedError] or [ErrUnavailable]. The permit's slots are then renewed
// until ctx ends, however long that is, and lapse soon after.
func (p *Permit) Start(ctx context.Context) error {
	if !p.OK {
		return &LimitedError{p.Refusal}
	}
	refusal, err := p.admission.Start(ctx)
	if err == nil {
		p.Refusal = refusalOf(refusal)
	}
	err = errorOf(refusal, err)
	p.OK = err == nil
	return err
}

// Settle reports the real cost of the call under one of its limits. What was
// taken too much is refunded, and what was taken too little is charged, even past the limit.
func (p *Permit) Settle(ctx context.Context, limit string, cost int64) error {
	return p.admission.Settle(ctx, limit, cost)
}

// Pushback says that the API refused the call and asked for a wait. It pauses
// the call's key of that limit in every process, and then restarts it at its
// steady rate. With no limit it pauses the need that [Need.Pushback] picks.
// With no wait it backs off from a second. If pushbacks go on, the key learns
// the API's real rate; see [Limit.Adapt].
//
// It returns a [*LimitedError] that holds the wait, even if Redis is away.
func (p *Permit) Pushback(ctx context.Context, limit string, wait time.Duration) error {
	return errorOf(p.admission.Made(ctx).Pushback(ctx, limit, wait))
}

// Observe reads the call's reply: its status, its headers and the start of its
// body, which it leaves whole. If the API reports less room than we counted,
// the key slows down to fit; headers never loosen a limit. Each reply also
// feeds the limit's breaker, so pass a nil resp for a call that got none.
//
// If the reply is a pushback, Observe acts as [Permit.Pushback] does and
// returns its error. It returns a [*ReplyError] if a [Reply] rule fails the
// call, or the API says that its status misleads. For any other reply,
// ordinary 4xx and 5xx included, it returns nil.
func (p *Permit) Observe(ctx context.Context, resp *http.Response) error {
	outcome := p.admission.Made(ctx).Report(ctx, resp, follow.ReplyOptions{})
	if outcome.Refusal.Refused() || !outcome.Explicit || !p.OK {
		return errorOf(outcome.Refusal, nil)
	}
	return &ReplyError{Status: outcome.Words.Status, Message: outcome.Words.Message, Then: outcome.Action}
}
