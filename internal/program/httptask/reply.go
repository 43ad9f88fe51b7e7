package httptask

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/throttle"
)

const (
	excerptBytes = 256
	// An error's body is read well past the excerpt, so that a secret which
	// straddles the cut is still recognised.
	errorBodyBytes = 16 << 10
)

func limitedError(r limit.Refusal) error {
	return &throttle.LimitedError{Refusal: throttle.Refusal{Limit: r.Limit, Key: r.Key, Reason: throttle.Reason(r.Reason), RetryAfter: r.RetryAfter}}
}

// replyError gives the status and the start of the body. What is wrong with a success may lie far into it, and so is put first.
func (t *Task) replyError(x exchange) error {
	err := t.statusError(x.resp.StatusCode, x.body[:min(len(x.body), errorBodyBytes)])
	if reason := x.meaning.Words.Message; x.resp.StatusCode/100 == 2 && !strings.Contains(err.Error(), strings.TrimSuffix(reason, "…")) {
		return fmt.Errorf("%s, in %w", reason, err)
	}
	return err
}

func (t *Task) statusError(status int, body []byte) error {
	text := statusText(status)
	if excerpt := strings.Join(strings.Fields(t.hide(string(body))), " "); len(excerpt) > excerptBytes {
		text += ": " + strings.ToValidUTF8(excerpt[:excerptBytes], "") + "…"
	} else if excerpt != "" {
		text += ": " + excerpt
	}
	return errors.New(redact.Printable(text))
}

func statusText(code int) string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code)))
}

// A finalError is one that no retry would cure. Wrapping asynq.SkipRetry
// instead would add its text to every message.
type finalError struct{ error }

func (finalError) Is(target error) bool { return target == asynq.SkipRetry }

func (e finalError) Unwrap() error { return e.error }
