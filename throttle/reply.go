package throttle

import (
	"fmt"

	"github.com/sluice/sluice/internal/limit/hint"
)

// Action is what a reply means for its call.
type Action = hint.Action

const (
	// ActionDone means that the call has succeeded, whatever its status.
	ActionDone = hint.Done
	// ActionRetry means that the call has failed, and its task spends a retry.
	ActionRetry = hint.Retry
	// ActionFail means that the call has failed, and no retry would help.
	ActionFail = hint.Fail
	// ActionWait means a pushback: the key pauses, and the task waits at no cost.
	ActionWait = hint.Wait
)

// Reply is a rule that says what some of an API's replies mean. It matches a
// reply that meets all the conditions that it sets.
//
// Rules see the first 64 KiB of a body. The body of a success is waited for
// only 100 ms, and is not read at all if its type is neither JSON nor plain text.
// Behind a [Transport], a task follows the rule that its last reply matched:
// if that fails a 2xx reply, the task fails even though its handler returns nil.
type Reply struct {
	// Status is the HTTP status. Zero matches any.
	Status int
	// Field is a path into a JSON body, such as "error.code", and Header is a
	// header's name. A rule has at most one of them.
	Field, Header string
	// Equals or Contains is compared with that value as text, such as "false"
	// or "42". With neither, the value only has to be there.
	Equals, Contains string
	// Then is required.
	Then Action
	// For is how long to wait, with ActionWait or ActionRetry: a duration such
	// as "30s", or a path to seconds in the body. The default is what the reply asks for.
	For string
	// Limit names the call's limit that ActionWait pauses. By default Sluice finds out which is to blame.
	Limit string
}

func checkReplies(replies []Reply) *FieldError {
	for i, r := range replies {
		if field, err := hint.Rule(r).Check(); err != nil {
			return fieldErrorf("replies", "rule %d: %w", i+1, &FieldError{Field: field, Err: err})
		}
	}
	return nil
}

func rulesOf(replies []Reply) (rules []hint.Rule) {
	for _, r := range replies {
		rules = append(rules, hint.Rule(r))
	}
	return rules
}

// ReplyError is a reply that a [Reply] rule, or the API itself, marks as a
// failure where its status alone would say something else.
type ReplyError struct {
	Status int
	// Message is the API's own, redacted and cut short. It may be empty.
	Message string
	// Then is ActionRetry or ActionFail.
	Then Action
}

func (e *ReplyError) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("HTTP %d", e.Status)
	}
	return fmt.Sprintf("HTTP %d: %s", e.Status, e.Message)
}
