package httptask

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/oauth2"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/throttle"
)

const (
	// A limited task waits this long for a token in its slot, and after that in its queue.
	longestTokenWait = 2 * time.Second
	// A task that is refused with this many tokens is itself what the API refuses.
	mostUnauthorized = 3
	// Tasks that went on to another worker are forgotten once there are this many.
	mostUnauthorizedTasks = 100_000
)

// errStale means that the API refused credentials which have been or will be replaced.
var errStale = errors.New("the API refused the credentials, which are being renewed")

// accessToken gives nil for a task without oauth2.
func (h *Handler) accessToken(ctx context.Context, t *Task) (*accessToken, error) {
	if t.OAuth2 == nil {
		return nil, nil
	}
	var giveUp <-chan time.Time
	for waited := false; ; waited = true {
		token, fetched, err := t.OAuth2.token(h.tokenClient, t.tokenError, h.log)
		switch {
		case err != nil:
			return nil, holdForToken(ctx, t, err)
		case token != nil && waited:
			return token, readmit(ctx)
		case token != nil:
			return token, nil
		case !waited && isLimited(ctx):
			giveUp = time.After(min(longestTokenWait, t.Timeout/2))
		}
		select {
		case <-fetched:
		case <-giveUp:
			err := waitAlone(ctx, errors.New("oauth2: waiting for a token"))
			admit.FromContext(ctx).Cancel()
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tokenError words a failure of the token endpoint like one of the API.
func (t *Task) tokenError(err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return t.withoutSecrets(err)
	}
	err = t.statusError(refusal.Response.StatusCode, refusal.Body)
	if refusal.Response.StatusCode == http.StatusUnauthorized || refusal.ErrorCode == "invalid_grant" || refusal.ErrorCode == "invalid_client" {
		return refusedGrantError{err}
	}
	return err
}

// A refusedGrantError means that the token endpoint is up, and that the credentials are wrong.
type refusedGrantError struct{ error }

func isLimited(ctx context.Context) bool {
	admission := admit.FromContext(ctx)
	return admission != nil && len(admission.Needs()) > 0
}

// readmit makes a call that waited count from now. Otherwise all the calls that
// gathered during the wait would leave at once, and pass the limit.
func readmit(ctx context.Context) error {
	if !isLimited(ctx) {
		return nil
	}
	wait := waitAlone(ctx, errors.New("oauth2: the limit had no room after the wait for a token"))
	if refusal, err := admit.FromContext(ctx).Start(ctx); refusal.Refused() || err != nil {
		return wait
	}
	return nil
}

// holdForToken treats an API for which there is no token as one that is down or refuses the credentials:
// the breaker holds the backlog and shows why. The task keeps its retries, and its limits their tokens.
func holdForToken(ctx context.Context, t *Task, cause error) error {
	if !isLimited(ctx) {
		return cause
	}
	admission := admit.FromContext(ctx)
	health := ledger.Failed
	if errors.As(cause, new(refusedGrantError)) {
		health = ledger.Unauthorized
	}
	admission.Made(ctx).ReportHealth(ctx, health, ledger.Words{Message: cause.Error()})
	wait := waitAlone(ctx, cause)
	for _, l := range t.Limits {
		_ = admission.Settle(ctx, l.Name, 0) // if this fails the tokens stay spent, which is safe
	}
	return wait
}

// waitAlone has a limited task run again shortly, under its limits and at no cost in retries.
func waitAlone(ctx context.Context, cause error) error {
	need := admit.FromContext(ctx).Needs()[0]
	return waitError{cause, &throttle.LimitedError{Refusal: throttle.Refusal{Limit: need.Limit, Key: need.Key}}}
}

// A waitError defers its task, and keeps the text of the cause.
type waitError struct {
	error
	wait *throttle.LimitedError
}

func (e waitError) Unwrap() error { return e.wait }

// isStale tells whether a reply refuses credentials that another try would not carry.
func (h *Handler) isStale(t *Task, v values, req *http.Request, token *accessToken, resp *http.Response) bool {
	if token == nil && len(t.LiveHeaders) == 0 && v.row == nil {
		return false
	}
	if resp.StatusCode != http.StatusUnauthorized {
		if token != nil && resp.StatusCode < http.StatusInternalServerError {
			t.OAuth2.accept(token)
		}
	} else if h.unauthorized.add(v.id) < mostUnauthorized && (t.headersChanged(v, req) || t.rowChanged(v) || token != nil && t.OAuth2.refuse(token)) {
		return true
	}
	h.unauthorized.forget(v.id)
	return false
}

func (t *Task) headersChanged(v values, sent *http.Request) bool {
	for name := range t.LiveHeaders {
		if t.header(name, v) != sent.Header.Get(name) {
			return true
		}
	}
	return false
}

// taskCounts counts the 401s in a row of each task, by its ID.
type taskCounts struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *taskCounts) add(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil || len(c.counts) >= mostUnauthorizedTasks {
		c.counts = map[string]int{}
	}
	c.counts[id]++
	return c.counts[id]
}

func (c *taskCounts) forget(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.counts, id)
}
