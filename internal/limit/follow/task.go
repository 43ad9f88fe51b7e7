package follow

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/clock"
)

// Task has the trouble that one run of a limited task has met. It is safe for concurrent use.
// A nil Task stands for a direct caller, and notes nothing.
type Task struct {
	follower *Follower
	needs    []limit.Need
	history  History

	mu             sync.Mutex
	healthReported bool
	deferral       limit.Refusal
	deferredAt     time.Time
	pushedBack     bool
}

// NewTask is given the needs that the task declared.
func (f *Follower) NewTask(needs []limit.Need) *Task { return &Task{follower: f, needs: needs} }

// History is what went before a task's present run. A task that keeps failing may itself be at fault, so it says less about the API.
type History struct {
	// Type is set if the task's worker can hold a type apart.
	Type string
	// Refusals is how many runs in a row ended in a pushback. WasAtFault means that the last one was the task's own.
	Refusals   int
	WasAtFault bool
	// Failed means that an earlier run failed.
	Failed bool
}

// SetHistory comes before the task's handler runs.
func (t *Task) SetHistory(h History) { t.history = h }

func (t *Task) past() History {
	if t == nil {
		return History{}
	}
	return t.history
}

// typeUnder gives the task's type, if a limit could hold the type's tasks before they start.
func (t *Task) typeUnder(name string) string {
	if t == nil || len(t.history.Type) > limit.MaxKeyBytes || !slices.ContainsFunc(t.needs, func(n limit.Need) bool { return n.Limit == name }) {
		return ""
	}
	return t.history.Type
}

// NoteDeferral records that a limit held back one of the task's requests, or that the API
// refused one. SDKs often hide that in errors of their own, so it stays noted.
func (t *Task) NoteDeferral(refusal limit.Refusal) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pushedBack = t.pushedBack || refusal.Reason == limit.ReasonPushback
	if !t.deferral.Refused() || refusal.RetryAfter > t.deferral.RetryAfter-time.Since(t.deferredAt) {
		t.deferral, t.deferredAt = refusal, time.Now()
	}
}

// Deferral gives the noted refusal that ends last, if there is any, and whether any was a pushback.
func (t *Task) Deferral() (refusal limit.Refusal, pushedBack bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	refusal = t.deferral
	if refusal.Refused() {
		refusal.RetryAfter = max(refusal.RetryAfter-time.Since(t.deferredAt), time.Microsecond)
	}
	return refusal, t.pushedBack
}

func (t *Task) noteHealthReported() {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.healthReported = true
	}
}

// HealthReported tells whether any of the task's calls has told the breakers how it went.
func (t *Task) HealthReported() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.healthReported
}

// RefusedFor notes that an API refused a task, and gives how long ago it first did.
// That is forgotten if no other refusal follows within keep.
func (f *Follower) RefusedFor(ctx context.Context, queue, taskID string, keep time.Duration) (time.Duration, error) {
	now := f.env.Now().UnixMicro()
	first, err := f.ledgers.FirstRefusal(ctx, queue, taskID, now, keep)
	if err != nil {
		return 0, limit.Unavailable(err)
	}
	return clock.Micros(now - first), nil
}
