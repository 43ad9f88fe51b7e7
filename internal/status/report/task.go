package report

import (
	"time"

	"github.com/sluice/sluice/throttle"
)

// TaskStatus tells why a task has not run, and until when.
type TaskStatus struct {
	Now         time.Time `json:"now"`
	ID          string    `json:"id"`
	Type        string    `json:"type"`
	Queue       string    `json:"queue"`
	QueuePaused bool      `json:"queue_paused"`
	// State is "waiting" while the task is parked in a lane, "expired" or "merged" if its policy has ended it,
	// "cancelled" if the tasks API has, and otherwise asynq's: "pending", "active", "scheduled", "retry" and so on.
	State string `json:"state"`
	// MergedInto is the ID of the task that took its place. A merged task is kept only for its asynq.Retention.
	MergedInto string `json:"merged_into,omitempty"`

	// Urgent tells that a waiting task goes ahead of those that are not.
	Urgent bool `json:"urgent,omitempty"`
	// RuleFailed tells that a waiting task is held because one of its rules gave
	// worker.ErrTemporary. The rules are tried again, and the workers log the error.
	RuleFailed bool `json:"rule_failed,omitempty"`
	// RuleReason is set with RuleFailed if the task waits for a row of a lookup file, and says which.
	RuleReason string `json:"rule_reason,omitempty"`
	// UnknownType tells that a waiting task is held until a worker knows its type.
	UnknownType bool `json:"unknown_type,omitempty"`
	// NeedsSlot tells that a waiting task is held until a worker can spare it a slot.
	NeedsSlot bool `json:"needs_slot,omitempty"`
	// Alone tells that a waiting task has a wait of its own, as when the API refuses it and accepts others.
	Alone bool `json:"alone,omitempty"`
	// HeldFor is the Reason of a PolicyWait, if one holds the task. HeldUntil is when its hours open or its snooze ends.
	HeldFor   string    `json:"held_for,omitempty"`
	HeldUntil time.Time `json:"held_until,omitzero"`
	// Expires is when the task ends if it has not started. It is zero until a worker has seen the task.
	Expires time.Time `json:"expires,omitzero"`
	// Limit and Key hold a waiting task. Limit is empty if only its turn does.
	Limit string          `json:"limit,omitempty"`
	Key   string          `json:"key,omitempty"`
	Tier  string          `json:"tier,omitempty"`
	Pause *throttle.Pause `json:"pause,omitempty"`
	// API is the state of the API behind Limit and Key. If its breaker is open, the outage holds the task.
	API *throttle.APIState `json:"api,omitempty"`
	// Place counts from 1, among the queue's tasks with the same limits, keys and urgency.
	Place        int64     `json:"place,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// ExpectedStart is estimated like Backlog.ExpectedDrain. For a scheduled
	// task or a retry it is asynq's time.
	ExpectedStart time.Time `json:"expected_start,omitzero"`
	AtLeast       bool      `json:"at_least,omitempty"`
	ForecastNote  string    `json:"forecast_note,omitempty"`

	// LastError is that of the latest attempt that failed. The next retry is at ExpectedStart.
	LastError  string    `json:"last_error,omitempty"`
	LastFailed time.Time `json:"last_failed,omitzero"`
	Retried    int       `json:"retried"`
	MaxRetry   int       `json:"max_retry"`
}

// A ListedTask is a task as worker.Inspector.Tasks found it.
type ListedTask struct {
	ID    string `json:"id"`
	Type  string `json:"type"`
	Queue string `json:"queue"`
	// State is "failed", "unknown", "expired", "retrying" or "waiting". A task found by its ID may also be "scheduled", "running", "done", "merged" or "cancelled".
	State   string      `json:"state"`
	Limits  []TaskLimit `json:"limits"`
	Payload []byte      `json:"-"`

	LastError string `json:"last_error,omitempty"`
	// LastFailed is not known of a task that only its batch still has.
	LastFailed time.Time `json:"last_failed,omitzero"`
	NextRetry  time.Time `json:"next_retry,omitzero"`
	Retried    int       `json:"retried"`
	MaxRetry   int       `json:"max_retry"`
}

// A TaskLimit is a limit that a task must pass, with its key there.
type TaskLimit struct {
	Limit string `json:"limit"`
	Key   string `json:"key"`
	// KeyUnknown tells that a command cannot work out the key, and no worker has recorded it.
	KeyUnknown bool `json:"key_unknown,omitempty"`
}
