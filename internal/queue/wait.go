package queue

import "time"

// A Mark is what Sluice keeps with a parked task. A task that is new, or has started since, has the zero value.
type Mark struct {
	// Place is when the task was first seen, in µs on the shared clock.
	Place int64
	Lane  Lane
	Wait  Wait
}

// A Cause is trouble that a task waits out only for so long.
type Cause uint8

// The causes. A task that waits for its limits alone has NoTrouble, and waits for as long as it takes.
const (
	NoTrouble Cause = iota
	PushedBack
	RuleFails
	TypeUnknown
)

// A Wait says what trouble a task waits out, and since when.
type Wait struct {
	Cause Cause
	Since int64 // in µs on the shared clock
}

// For gives the wait of a task that meets this trouble now. It goes on from w if the cause is the same.
func (w Wait) For(cause Cause, now int64) Wait {
	if w.Cause == cause {
		return w
	}
	return Wait{Cause: cause, Since: now}
}

// Length gives how long the wait has lasted.
func (w Wait) Length(now int64) time.Duration { return time.Duration(now-w.Since) * time.Microsecond }

// A Hold is what a deferred task's next start has to wait for, beyond its own limits.
type Hold struct {
	NotBefore int64
	// Allowance is the tokens that its requests will need at AllowanceAt, beyond its own cost.
	Allowance   int64
	AllowanceAt Gate
	// Tried is what its requests asked of AllowanceAt, if it ran out of room midway and may need much more.
	Tried int64
	// Refusals is how many runs in a row ended in a pushback.
	Refusals int
	// AtFault means that the last of them was about the task, and not its key.
	AtFault bool
}
