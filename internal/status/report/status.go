// Package report holds what an inspector tells about the fleet and its tasks.
// Package worker exports these types under the same names.
package report

import (
	"time"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// Status is the state of the whole fleet. Times are on the shared clock, and
// a time that does not apply or cannot be told is zero.
type Status struct {
	Now    time.Time     `json:"now"`
	Limits []LimitStatus `json:"limits"`
	// Pauses holds those of operators, those of the listed keys, and up to 100 more that APIs asked for.
	// PauseCount counts them all, listed or not.
	Pauses     []throttle.Pause `json:"pauses"`
	PauseCount int64            `json:"pause_count"`
	// APIs holds up to 100 open breakers and learnt rates, and the APIs' latest
	// words for the listed keys and batches. Open breakers come first.
	APIs []throttle.APIState `json:"apis"`
	// RuleFailures holds the task types whose rules gave worker.ErrTemporary, up to 100, most tasks first.
	RuleFailures []RuleFailure `json:"rule_failures"`
	// UnknownTypes holds the task types that wait for a worker that knows them, up to 100, most tasks first.
	UnknownTypes []UnknownType `json:"unknown_types"`
	// PolicyWaits holds the tasks that are not yet in line at their limits, up to 100 rows for each reason, most tasks first.
	PolicyWaits []PolicyWait `json:"policy_waits"`
	// Failures groups the latest tasks that failed or will be retried, most tasks first.
	Failures []Failure `json:"failures"`
	// WaitingForLimits and WaitingForSlots count each pending or parked task once, by what holds it longest. The second
	// includes those in a queue that is paused or has no worker. Where there are too many keys to read, the split is estimated.
	WaitingForLimits int64 `json:"waiting_for_limits"`
	WaitingForSlots  int64 `json:"waiting_for_slots"`
	// Holder is what holds back the task that will start last. It is nil if nothing does.
	Holder    *Holder                  `json:"holder,omitempty"`
	Queues    []QueueStatus            `json:"queues"`
	Batches   []scheduler.BatchInfo    `json:"batches"`
	Schedules []scheduler.ScheduleInfo `json:"schedules"`
	// ClockHolder is the worker that keeps the shared clock. It is empty when no worker runs, or none can write to Redis.
	ClockHolder string `json:"clock_holder"`
	// SilentSince is the last report of a worker that has neither shut down nor reported since; of several, the latest.
	// It was killed, or Redis is full or was away. So a queue that seems to have no worker may have one.
	SilentSince time.Time `json:"silent_since,omitzero"`
	// PlainWorkers are the asynq servers that share a queue with a worker.Server, and are not one.
	PlainWorkers []PlainWorker `json:"plain_workers"`
	// Differences are the settings on which the workers disagree.
	Differences []Difference `json:"differences"`
}

// A PlainWorker runs the tasks that it takes with no limit, unless it uses worker.Middleware.
type PlainWorker struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Queues are those that it shares.
	Queues []string `json:"queues"`
}

// MostHeldTypes is the length at which Status cuts RuleFailures and UnknownTypes.
const MostHeldTypes = 100

// RuleFailure counts the tasks of one type that wait for their rules to be tried again.
type RuleFailure struct {
	Type string `json:"type"`
	// Reason names the row of a lookup file that the tasks wait for. Other failures are only logged.
	Reason  string `json:"reason,omitempty"`
	Waiting int64  `json:"waiting"`
}

// UnknownType counts the tasks of one type that workers took and had no handler for.
type UnknownType struct {
	Type    string `json:"type"`
	Waiting int64  `json:"waiting"`
}

// The reasons of a PolicyWait.
const (
	ForHours  = "hours"
	ForSnooze = "snooze"
	ForOrder  = "ordered"
)

// A PolicyWait counts the tasks of one type that wait for the same reason. Hours that open at different times have a row each.
type PolicyWait struct {
	// Reason is "hours", "snooze" or "ordered".
	Reason string `json:"reason"`
	// Type is the policy's name for "ordered", which may be a pattern.
	Type    string `json:"type"`
	Waiting int64  `json:"waiting"`
	// Until is when the hours open, or the last snooze ends. AtLeast tells that there were too many snoozes to read.
	Until   time.Time `json:"until,omitzero"`
	AtLeast bool      `json:"at_least,omitempty"`
}

// Failure counts the tasks of one type that last failed for the same cause.
type Failure struct {
	Cause string `json:"cause"`
	Type  string `json:"type"`
	// Retrying tasks will run again. Failed ones have no retries left.
	Retrying int64 `json:"retrying"`
	Failed   int64 `json:"failed"`
	// Expired tasks did not start in time. They are not among the Failed.
	Expired int64 `json:"expired,omitempty"`
	// Unknown is how many of the Failed made a call that may have been carried out.
	Unknown   int64     `json:"unknown,omitempty"`
	Latest    time.Time `json:"latest,omitzero"`
	ExampleID string    `json:"example_id"`
}

// A Holder is what makes work wait, for whom and until when.
type Holder struct {
	// Reason is "rate", "learnt rate", "concurrency", "pause", "outage", "alone", "slots", "queue paused" or "no workers".
	Reason string `json:"reason"`
	// Limit and Key are empty for the last three reasons. Key is also empty if the whole limit is paused, slowed or down.
	Limit string `json:"limit,omitempty"`
	Key   string `json:"key,omitempty"`
	// Type is set if the outage is that of one task type.
	Type    string `json:"type,omitempty"`
	Waiting int64  `json:"waiting"`
	// Until is when the last of those tasks should start; see [Backlog].
	Until        time.Time `json:"until,omitzero"`
	AtLeast      bool      `json:"at_least,omitempty"`
	ForecastNote string    `json:"forecast_note,omitempty"`
}

// Backlog describes the tasks that wait under a limit or a key. A task with
// several limits counts under each.
type Backlog struct {
	Waiting int64 `json:"waiting"`
	// Urgent is how many of those are urgent. It may fall short when hundreds of keys have urgent tasks waiting.
	Urgent int64 `json:"urgent,omitempty"`
	// WaitingSince is when the longest wait began.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// ExpectedDrain is when the last task should start, if no more arrive. It is
	// zero if that cannot be told for most of them, as in a pause with no end or while a breaker is open.
	ExpectedDrain time.Time `json:"expected_drain,omitzero"`
	// AtLeast tells that ExpectedDrain is a lower bound.
	AtLeast bool `json:"at_least,omitempty"`
	// ForecastNote says why the time is a lower bound or cannot be told, or which tasks it leaves out.
	ForecastNote string `json:"forecast_note,omitempty"`
}

// LimitStatus is one limit, over all its keys.
type LimitStatus struct {
	Name string `json:"name"`
	// Mode is empty for a limit that is not declared.
	Mode throttle.Mode `json:"mode,omitempty"`
	// Observed is nil unless the limit is observed, and so not enforced.
	Observed *ObservedStatus `json:"observed,omitempty"`
	// Reserve is the share that only urgent callers may use, such as 0.2.
	Reserve float64      `json:"reserve,omitempty"`
	Tiers   []TierStatus `json:"tiers,omitempty"`
	Backlog
	// KeyCount is a lower bound on the active keys: those with tasks waiting,
	// a learnt rate or an open breaker, or admitted in the last minute or two.
	KeyCount int64 `json:"key_count"`
	// MoreMatches tells that a search may match more keys than are listed.
	MoreMatches bool `json:"more_matches,omitempty"`
	// Keys lists the longest backlogs first, then those that would have been held most, then the most admitted.
	// An idle limit lists the empty key. A limit that has tasks waiting but is not declared lists none.
	Keys []KeyStatus `json:"keys"`
}

// ObservedStatus counts the calls that an observed limit has admitted, and those of them that it would have held.
type ObservedStatus struct {
	Since     time.Time `json:"since,omitzero"`
	Calls     int64     `json:"calls"`
	WouldHold int64     `json:"would_hold"`
}

// TierStatus is what one tier gives its keys, with live changes and what it takes from its limit.
type TierStatus struct {
	Name string `json:"name"`
	// Rates read as in a config, such as "200/1s".
	Rates       []string `json:"rates"`
	Concurrency int      `json:"concurrency,omitempty"`
	// Weight is zero if none is set, which counts as 1.
	Weight  float64 `json:"weight,omitempty"`
	Reserve float64 `json:"reserve,omitempty"`
}

// KeyStatus is one key of a limit. A limit used without keys has only the empty key.
type KeyStatus struct {
	Key string `json:"key"`
	// Tier is the one that the key's last call named, or else its waiting tasks.
	// If the limit has no such tier, the limit's own values apply.
	Tier string `json:"tier,omitempty"`
	// Weight is zero if none is set, which counts as 1.
	Weight float64      `json:"weight,omitempty"`
	Rates  []RateStatus `json:"rates"`
	// Running is how many of the Concurrency slots are held, and Reserved how many only urgent callers may hold.
	Concurrency int `json:"concurrency,omitempty"`
	Running     int `json:"running"`
	Reserved    int `json:"reserved,omitempty"`
	// WouldHold is how many of the key's calls an observed limit would have held.
	// Tasks whose key could not be read count under the key "(unknown)".
	WouldHold int64 `json:"would_hold,omitempty"`
	// Live tells that a live change, and not only the config, sets the key's bounds.
	Live  bool            `json:"live"`
	Pause *throttle.Pause `json:"pause,omitempty"`
	// API is nil unless the API has lately refused or failed calls.
	API *throttle.APIState `json:"api,omitempty"`
	Backlog
}

// RateStatus is the use of one rate. Used includes tokens that workers have prefetched.
type RateStatus struct {
	// Rate reads as in a config, such as "200/1s".
	Rate   string          `json:"rate"`
	Window throttle.Window `json:"window"`
	// Capacity is the rate's count, or a bucket's burst.
	Capacity  int64 `json:"capacity"`
	Used      int64 `json:"used"`
	Remaining int64 `json:"remaining"`
	// Reserved is the part of Capacity that only urgent callers may use.
	Reserved int64 `json:"reserved,omitempty"`
}

// QueueStatus is one asynq queue. Tasks that wait for a limit are not Pending.
type QueueStatus struct {
	Name    string `json:"name"`
	Paused  bool   `json:"paused"`
	Pending int64  `json:"pending"`
	Active  int64  `json:"active"`
	// Retrying tasks wait for their next attempt. Failed and Expired ones are in asynq's archive.
	Retrying int64 `json:"retrying"`
	Failed   int64 `json:"failed"`
	Expired  int64 `json:"expired"`
	// MergedToday counts the tasks whose place a newer one has taken since midnight UTC.
	MergedToday int64 `json:"merged_today"`
}
