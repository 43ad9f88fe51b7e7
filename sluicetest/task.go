package sluicetest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

// Task is a task whose outcome a test can assert. Each assertion waits up to 10 s of
// real time for what it names, and otherwise ends the test with what happened instead.
type Task struct {
	ID  string
	env *Env
}

// AssertDone asserts that the task's handler succeeded.
func (t *Task) AssertDone() {
	t.env.t.Helper()
	t.await("done", outcome.done)
}

// AssertFailed asserts that the task has failed, and is archived or waits for a retry. It
// gives the latest error. Waiting for a limit and being pushed back are not failures.
func (t *Task) AssertFailed() error {
	t.env.t.Helper()
	return t.await("failed", func(o outcome) bool {
		retriesLater := o.State == "retry" && time.Now().Before(o.ExpectedStart)
		return o.failure != nil && (o.State == "archived" || retriesLater)
	}).failure
}

// AssertExpired asserts that the task has ended because it did not start in time.
func (t *Task) AssertExpired() {
	t.env.t.Helper()
	t.await("expired", func(o outcome) bool { return o.State == "expired" && errors.Is(o.failure, worker.ErrExpired) })
}

// AssertMerged asserts that the task has ended without succeeding or failing, as it does when a newer one takes its place.
func (t *Task) AssertMerged() {
	t.env.t.Helper()
	t.await("merged", func(o outcome) bool { return o.State == "merged" || o.State == "" && !o.done() })
}

// AssertHeld asserts that the task is not in line at its limits now, once the workers have started all that they can.
// The reason is "hours", "snooze" or "ordered".
func (t *Task) AssertHeld(reason string) {
	t.env.t.Helper()
	t.env.awaitIdle()
	t.await(fmt.Sprintf("held for %q", reason), func(o outcome) bool { return names(o.HeldFor, reason) })
}

// AssertWaiting asserts that a limit holds the task now, once the workers have started all that they can.
func (t *Task) AssertWaiting(limit string) {
	t.env.t.Helper()
	t.env.awaitIdle()
	t.await(fmt.Sprintf("waiting for %q", limit), func(o outcome) bool { return o.waitsFor(limit) })
}

// AssertDeferred asserts that the task was set aside to wait for a limit, before
// its handler ran or because of what that met. It may have run since.
func (t *Task) AssertDeferred(limit string) {
	t.env.t.Helper()
	t.await(fmt.Sprintf("deferred by %q", limit), func(o outcome) bool {
		return o.waitsFor(limit) || o.anyRun(func(r run) bool { return names(r.waitedFor, limit) || names(r.deferredBy, limit) })
	})
}

// AssertPushedBack asserts that the task was deferred because the API behind a limit refused it. It may have run since.
func (t *Task) AssertPushedBack(limit string) {
	t.env.t.Helper()
	t.await(fmt.Sprintf("pushed back under %q", limit), func(o outcome) bool {
		return o.anyRun(func(r run) bool { return names(r.pushedBackBy, limit) })
	})
}

// AssertSettled asserts that the task's own cost under a limit was settled at cost, as by [worker.Settle].
func (t *Task) AssertSettled(limit string, cost int64) {
	t.env.t.Helper()
	t.await(fmt.Sprintf("settled at %d under %q", cost, limit), func(o outcome) bool {
		return o.anyRun(func(r run) bool {
			got, settled := r.settled[limit]
			return settled && got == cost
		})
	})
}

// Runs counts the calls of the task's handler that have returned.
func (t *Task) Runs() int {
	runs, _ := t.env.history.of(t.ID)
	return len(runs)
}

// names tells whether a recorded name, which is empty for none, is that of the limit.
func names(recorded, limit string) bool { return recorded != "" && recorded == limit }

func (t *Task) await(want string, holds func(outcome) bool) outcome {
	t.env.t.Helper()
	if t.env.inspector == nil {
		t.env.t.Fatalf("sluicetest: task %s has no worker: call Serve first", t.ID)
	}
	for began := time.Now(); ; time.Sleep(pollInterval) {
		o := t.outcome()
		if holds(o) {
			return o
		}
		if o.hasEnded() || time.Since(began) > t.env.patience {
			t.env.t.Fatalf("sluicetest: want task %s %s, but it %s", t.ID, want, o)
		}
	}
}

// outcome is where a task stands, and how it got there. Its State is empty if the store does not have the task.
type outcome struct {
	worker.TaskStatus
	runs    []run
	failure error
}

func (t *Task) outcome() outcome {
	t.env.t.Helper()
	status, err := t.env.inspector.Task(t.env.t.Context(), t.ID)
	if !errors.Is(err, asynq.ErrTaskNotFound) {
		t.env.check(err)
	}
	// The history is written before the store, so read second it is at least as new.
	// Only the failure of a task that never ran comes a moment after it is archived.
	runs, failure := t.env.history.of(t.ID)
	return outcome{status, runs, failure}
}

func (o outcome) done() bool {
	if len(o.runs) == 0 || o.State != "" && o.State != "completed" {
		return false
	}
	last := o.runs[len(o.runs)-1]
	return !last.failed && last.deferredBy == ""
}

func (o outcome) hasEnded() bool {
	return o.done() || o.State == "merged" || (o.State == "archived" || o.State == "expired") && o.failure != nil
}

func (o outcome) waitsFor(limit string) bool { return o.State == "waiting" && names(o.Limit, limit) }

func (o outcome) anyRun(matches func(run) bool) bool { return slices.ContainsFunc(o.runs, matches) }

// String completes a sentence that starts with "it".
func (o outcome) String() string {
	var text strings.Builder
	switch {
	case o.done():
		text.WriteString("is done")
	case o.State == "":
		text.WriteString("is in no queue")
	case o.HeldFor != "":
		fmt.Fprintf(&text, "is held for %q", o.HeldFor)
		if !o.HeldUntil.IsZero() {
			fmt.Fprintf(&text, " until %s", o.HeldUntil.UTC().Format(time.RFC3339))
		}
	case o.State == "waiting":
		fmt.Fprintf(&text, "waits for %q, key %q", o.Limit, o.Key)
		if !o.ExpectedStart.IsZero() {
			fmt.Fprintf(&text, ", for about %s more", o.ExpectedStart.Sub(o.Now).Round(time.Second))
		}
	default:
		fmt.Fprintf(&text, "is in state %s in queue %q", o.State, o.Queue)
	}
	for i, r := range o.runs {
		fmt.Fprintf(&text, "\nrun %d: %s", i+1, r)
	}
	if o.failure != nil {
		fmt.Fprintf(&text, "\nlatest error: %v", o.failure)
	}
	return text.String()
}

func (r run) String() string {
	var events []string
	if r.waitedFor != "" {
		events = append(events, fmt.Sprintf("waited for %q", r.waitedFor))
	}
	for _, limit := range slices.Sorted(maps.Keys(r.settled)) {
		events = append(events, fmt.Sprintf("settled at %d under %q", r.settled[limit], limit))
	}
	end := "succeeded"
	switch {
	case r.pushedBackBy != "":
		end = fmt.Sprintf("was pushed back under %q", r.pushedBackBy)
	case r.deferredBy != "":
		end = fmt.Sprintf("was deferred by %q", r.deferredBy)
	case r.failed:
		end = "failed"
	}
	return strings.Join(append(events, end), ", ")
}
