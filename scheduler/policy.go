package scheduler

import (
	"time"

	"github.com/hibiken/asynq"
)

// Policy says what becomes of a type's tasks while they wait, and who hears of their end. The zero value lets them wait for
// as long as it takes. Its functions must be quick and depend on the task alone. If one gives an
// error, the task fails without running.
type Policy struct {
	// Expire is how long a task is worth starting, from when it was due. One that still waits then,
	// even for a retry, is archived with worker.ErrExpired, unless it has saved a checkpoint.
	Expire time.Duration
	// Merge names what a task updates. Of a queue's waiting tasks with the same type, keys and name,
	// only the newest runs, in the place of the oldest. One that comes while its twin runs goes afterwards.
	// An empty name is an error.
	Merge func(*asynq.Task) (string, error)
	// Ordered names a task's sequence. A queue's tasks with the same policy and name run one at a
	// time and in order: the next starts only when the last is done or has failed for good.
	Ordered func(*asynq.Task) (string, error)
	// Hours are when the tasks may start.
	Hours Hours
	// Notify is enqueued once each time that a task ends, however it does, in that task's queue and with an
	// [Outcome] as its payload. Give it only a type, and any of the options MaxRetry, Timeout and Retention.
	Notify *asynq.Task
}

// Hours are a window of each day, by the clock on the wall. The zero value is always open.
type Hours struct {
	// From and To are such as "08:00" and "24:00". If To is the earlier, the window ends on the next day.
	From, To string
	// Days are those on which the window opens, such as "mon-fri" or "sat,sun". The default is all.
	Days string
	// Timezone is such as "Europe/Berlin". The default is UTC.
	Timezone string
	// TimezoneOf gives a task's own zone. If that is empty, the task has Timezone.
	TimezoneOf func(*asynq.Task) (string, error)
}

// Policies gives the policy of each type of task. Its names match types as those of [Rules] do.
type Policies map[string]Policy
