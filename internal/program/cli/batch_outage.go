package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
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
	lookAt   time.Time // when confirm may look at the batch's tasks again
}

// confirm is check, by what holds every task that waits. info.API is only about a batch's longest lanes: they may
// have ended, and the others may wait for a rate. Looking at the tasks is dear, so it is done only when no line succeeds.
func (t *outageTimer) confirm(info scheduler.BatchInfo, now time.Time, holdOfAll func() (api *throttle.APIState, allHeld bool)) error {
	if t.check(info, now) == nil && now.Sub(t.doneAt) < t.patience || now.Before(t.lookAt) {
		return nil
	}
	began := time.Now()
	api, allHeld := holdOfAll()
	t.lookAt = now.Add(max(t.patience/100, 20*time.Since(began)))
	if !allHeld {
		return nil
	}
	info.API = cmp.Or(api, info.API)
	return t.check(info, now)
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

// holdOfBatch tells whether open breakers hold all of a batch's waiting tasks, and gives the one that opened last.
// That is nil if no task waits. What cannot be read is taken not to be held.
func holdOfBatch(ctx context.Context, in *worker.Inspector, limiter *throttle.Limiter, id string) (latest *throttle.APIState, allHeld bool) {
	states, err := limiter.APIStates(ctx)
	if err != nil || !slices.ContainsFunc(states, func(api throttle.APIState) bool { return breakerOpen(&api) }) {
		return nil, false
	}
	ofKeys := map[worker.TaskLimit]*throttle.APIState{}
	for task, err := range in.Tasks(ctx, worker.TaskFilter{State: "waiting"}) {
		if err != nil {
			return nil, false
		}
		if owner, _, inBatch := batch.ParseTaskID(task.ID); !inBatch || owner != id {
			continue
		}
		var hold *throttle.APIState
		for _, l := range task.Limits {
			if _, read := ofKeys[l]; !read {
				usage, _ := limiter.Usage(ctx, l.Limit, l.Key)
				ofKeys[l] = usage.API
			}
			if breakerOpen(ofKeys[l]) {
				hold = ofKeys[l]
			} else if i := slices.IndexFunc(states, func(api throttle.APIState) bool { return api.Limit == l.Limit && api.Type == task.Type }); i >= 0 {
				hold = &states[i]
			}
		}
		if !breakerOpen(hold) {
			return nil, false
		}
		if latest == nil || hold.DownSince.After(latest.DownSince) {
			latest = hold
		}
	}
	return latest, true
}

func breakerOpen(api *throttle.APIState) bool { return api != nil && !api.DownSince.IsZero() }
