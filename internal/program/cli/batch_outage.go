package cli

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

const defaultOutagePatience = 10 * time.Minute

// An outageError says why a batch stopped waiting for its API.
type outageError struct {
	api    throttle.APIState
	waited time.Duration // zero if nothing had succeeded
}

func (e *outageError) Error() string {
	when := fmt.Sprintf("after %v with no success", e.waited)
	if e.waited == 0 {
		when = "before any success"
	}
	return fmt.Sprintf("stopped %s: the API is %s (%s): %s", when, statusview.Condition(&e.api), statusview.Subject(e.api), statusview.Words(e.api))
}

// An outageTimer tells when a breaker has held a batch for too long, or the batch's credentials are wrong.
type outageTimer struct {
	patience time.Duration
	done     int64
	doneAt   time.Time // of the latest success, or else the first check
}

// check goes by the breaker's own age, since a batch whose only task is out as
// a probe shows no breaker for that moment.
func (t *outageTimer) check(info scheduler.BatchInfo, now time.Time) error {
	if t.doneAt.IsZero() || info.Done != t.done {
		t.done, t.doneAt = info.Done, now
	}
	if breakerOpen(info.API) && min(now.Sub(info.API.DownSince), now.Sub(t.doneAt)) >= t.patience {
		return &outageError{api: *info.API, waited: t.patience}
	}
	// A 401 from before this run may have been mended since, and a call in flight may yet succeed.
	if api := info.API; api != nil && api.Unauthorized && api.SaidAt.After(t.doneAt) && info.Done == 0 && info.Running == 0 {
		return &outageError{api: *api}
	}
	return nil
}

func breakerOpen(api *throttle.APIState) bool { return api != nil && !api.DownSince.IsZero() }
