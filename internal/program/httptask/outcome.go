package httptask

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/outcome"
)

// statusOriginTimeout is Cloudflare's form of a 504.
const statusOriginTimeout = 524

// decide says what became of a call, as the error for asynq. The first case that fits wins:
//
//	done     nil
//	waits    a *throttle.LimitedError
//	failed   a finalError
//	unknown  a finalError that wraps outcome.ErrUnknown
//	retried  any other error
func (t *Task) decide(x exchange) error {
	// A rule outranks whatever the status would say.
	is := func(statuses ...int) bool { return !x.meaning.ByRule && slices.Contains(statuses, x.resp.StatusCode) }
	switch {
	// The API's own answer never came.
	case x.held != nil:
		return x.held
	case x.resp == nil && !x.sent:
		return t.withoutSecrets(x.broken)
	case x.resp == nil:
		return t.inDoubt(t.withoutSecrets(x.broken))
	case !x.answered(), x.meaning.Action == hint.Done && x.broken != nil:
		return t.inDoubt(fmt.Errorf("the reply broke off: %w", t.withoutSecrets(x.broken)))
	case is(http.StatusGatewayTimeout, statusOriginTimeout) && !t.IsRepeatable():
		return t.inDoubt(t.replyError(x))

	// It sent the call to another page.
	case x.misdirected != nil:
		return finalError{x.misdirected}

	// It took the call.
	case x.meaning.Action == hint.Done && int64(len(x.body)) > t.MaxReply:
		return finalError{t.taken(fmt.Errorf("%s, but the reply is longer than max_reply, %d bytes", statusText(x.resp.StatusCode), t.MaxReply))}
	case x.meaning.Action == hint.Done:
		return nil

	// It said to wait, that there is no credit, or call after call that the credentials are wrong.
	case x.meaning.Action == hint.Wait:
		return limitedError(x.meaning.Refusal)

	// It failed, or is still at work on an earlier call with this key.
	case x.meaning.Action == hint.Retry, is(http.StatusConflict) && t.hasIdempotencyKey():
		return t.replyError(x)

	// It refused the call.
	default:
		return finalError{t.replyError(x)}
	}
}

// inDoubt is the outcome of a call that the API may have carried out.
func (t *Task) inDoubt(cause error) error {
	if t.IsRepeatable() {
		return cause
	}
	return finalError{fmt.Errorf("%w: %s", outcome.ErrUnknown, cause.Error())}
}

// taken marks the failure of a call that the API seems to have acted on, so that a batch does not send it again unasked.
func (t *Task) taken(cause error) error {
	if t.IsRepeatable() {
		return cause
	}
	return fmt.Errorf("%w; %w", cause, outcome.ErrTaken)
}

// IsRepeatable tells whether a call that may have been carried out is safe to send again.
// The API tells a repeat by its idempotency key, which the next member of a pool would not know.
func (t *Task) IsRepeatable() bool {
	idempotent := []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodDelete}
	return t.Repeatable || t.hasIdempotencyKey() && t.Pool() == nil || slices.Contains(idempotent, t.Method)
}

// hasIdempotencyKey goes by the two names that net/http knows, since it resends such a request by itself.
func (t *Task) hasIdempotencyKey() bool {
	_, plain := t.Headers["Idempotency-Key"]
	_, prefixed := t.Headers["X-Idempotency-Key"]
	return plain || prefixed
}
