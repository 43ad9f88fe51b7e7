package follow

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/limit/ledger"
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
	Refusal limit.Refusal
	// Words have no message for a success.
	Words ledger.Words
}
