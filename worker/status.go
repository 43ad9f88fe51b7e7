package worker

import "github.com/sluice/sluice/internal/status/report"

// StatusQuery chooses the keys that a Status lists. The zero value gives each
// limit's ten busiest.
type StatusQuery struct {
	// Search keeps the active keys that contain it, in any case; spaces around it are ignored. A key that is not active is
	// found by its whole name, if it has used some of its limit.
	Search string
	// Keys is the most keys to list for each limit, up to 1,000.
	Keys int
}

// Status is the state of the whole fleet: its Limits with their busiest keys, the Holder
// of the work, Pauses, APIs, Failures, Queues, Batches and Schedules. Times are on the
// shared clock, and a time that does not apply or cannot be told is zero.
//
// [report.Status] describes each field:
//
//	go doc -all github.com/sluice/sluice/internal/status/report
type Status = report.Status

// TaskStatus tells why a task has not run, and until when: its State, the Limit and Key that
// hold it, its Place in line, its ExpectedStart and its LastError. [report.TaskStatus] describes each field.
type TaskStatus = report.TaskStatus

// A ListedTask is a task as [Inspector.Tasks] found it: its ID, Type, Queue, State, Limits,
// Payload and LastError. [report.ListedTask] describes each field.
type ListedTask = report.ListedTask

// The parts of a [Status] and of a [ListedTask]. Package [report] describes their fields.
type (
	// LimitStatus is one limit, over all its keys.
	LimitStatus = report.LimitStatus
	// KeyStatus is one key of a limit: its use, its backlog, and any pause or trouble at its API.
	KeyStatus = report.KeyStatus
	// RateStatus is how much of one rate a key has used.
	RateStatus = report.RateStatus
	// TierStatus is what one tier gives its keys.
	TierStatus = report.TierStatus
	// ObservedStatus counts the calls that an observed limit would have held.
	ObservedStatus = report.ObservedStatus
	// Backlog is how many tasks wait under a limit or a key, since when and until when.
	Backlog = report.Backlog
	// A Holder is what makes work wait, for whom and until when.
	Holder = report.Holder
	// QueueStatus counts the tasks of one asynq queue.
	QueueStatus = report.QueueStatus
	// Failure counts the tasks of one type that last failed for the same cause.
	Failure = report.Failure
	// RuleFailure counts the tasks of one type whose rules gave [ErrTemporary].
	RuleFailure = report.RuleFailure
	// UnknownType counts the tasks of one type that wait for a worker that knows it.
	UnknownType = report.UnknownType
	// A PolicyWait counts the tasks of one type that wait for their hours, a snooze or their order.
	PolicyWait = report.PolicyWait
	// A PlainWorker is an asynq server that shares a queue with a [Server], and is not one.
	PlainWorker = report.PlainWorker
	// A Difference is a setting on which the workers disagree.
	Difference = report.Difference
	// A DeclaredValue is one side of a [Difference].
	DeclaredValue = report.DeclaredValue
	// A TaskLimit is a limit that a task must pass, with its key there.
	TaskLimit = report.TaskLimit
)
