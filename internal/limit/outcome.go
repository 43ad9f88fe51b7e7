package limit

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice/sluice/internal/limit/hint"
)

// ReplyOptions are what one caller adds to the way that replies are read. The zero value adds nothing.
type ReplyOptions struct {
	// Rules come before those of the call's limits.
	Rules []hint.Rule
	// Hide takes the caller's secrets out of the API's message.
	Hide func(string) string
	// Body is the reply's body, if the caller has read it. Rules then see all of it,
	// and a success that holds only an error means what the error says.
	Body []byte
	// ViaTransport means that the reply goes on to a client which is not told the outcome.
	ViaTransport bool
}

// Outcome is what becomes of a call, given its reply.
type Outcome struct {
	// Action is hint.Wait only if a limit holds the call's task. With no limit, a pushback is hint.Retry.
	Action hint.Action
	// Explicit means that a user's rule or the API's own word decided on a retry or a failure, and not the status.
	Explicit bool
	// ByRule means that one of the user's rules gave the action.
	ByRule bool
	// RetryAfter is how long a retry has to wait, or zero if the reply does not say.
	RetryAfter time.Duration
	// Refusal comes with hint.Wait.
	Refusal Refusal
	// Words have no message for a success.
	Words Words
}

// ObserveReply is [Admission.Observe] for the one call of the task that ctx belongs to, which need not have
// limits. If its handler then returns any error, the worker follows the outcome: it defers
// the task for hint.Wait, delays its retry by RetryAfter, and archives it for an explicit hint.Fail.
// A 401 or a 402 is hint.Wait until it is known to be about this task alone.
func ObserveReply(ctx context.Context, resp *http.Response, options ReplyOptions) Outcome {
	outcome := cmp.Or(FromContext(ctx), &Admission{}).Observe(ctx, resp, options)
	if refusal := replyLogOf(ctx).HoldIfDenied(ctx); refusal.Refused() {
		outcome.Action, outcome.RetryAfter, outcome.Refusal = hint.Wait, refusal.RetryAfter, refusal
	}
	return outcome
}

// ObserveNoReply is [Admission.ObserveNoReply] for the task that ctx belongs to, which need not have limits.
func ObserveNoReply(ctx context.Context, req *http.Request, cause error, hide func(string) string) {
	cmp.Or(FromContext(ctx), &Admission{}).ObserveNoReply(ctx, req, cause, hide)
}

// ObserveNoReply tells the breakers of a call that got no reply, unless the caller itself
// cancelled it. Each of req, cause and hide may be nil.
func (a *Admission) ObserveNoReply(ctx context.Context, req *http.Request, cause error, hide func(string) string) {
	call := a.afterCall()
	replyLogOf(ctx).note(nil, &call, Outcome{Action: hint.Retry}, nil, false)
	if call.count == 0 || errors.Is(ctx.Err(), context.Canceled) || errors.Is(cause, context.Canceled) && ctx.Err() == nil {
		return
	}
	health, message := Failed, "no reply"
	if netErr, ok := errors.AsType[net.Error](cause); ok && netErr.Timeout() || ctx.Err() != nil {
		health, message = TimedOut, "no reply in time"
	}
	if urlErr, ok := errors.AsType[*url.Error](cause); ok {
		cause = urlErr.Err // the URL may be a secret
	}
	if cause != nil {
		message += ": " + cause.Error()
	}
	// The call's own time is often up by now.
	a.NoteHealth(context.WithoutCancel(ctx), health, wordsOf(0, message, req, hide))
}
