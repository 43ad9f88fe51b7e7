package sim

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

// Never is the time of what did not happen.
const Never = time.Duration(math.MaxInt64 / 2)

// A History is all that happened in one run.
type History struct {
	Scenario *Scenario
	// Jobs are in the order of the scenario's loads.
	Jobs []*Job
	// Calls are in order of their start.
	Calls []*Call
	// Complaints are the warnings and errors that were logged.
	Complaints []Complaint
	// Pickups is how often asynq gave a task a slot.
	Pickups int
	// Twin is a run of the same scenario without its troubles. There is one only if the checks need it.
	Twin *History

	mu    sync.Mutex // guards all of it during the run
	start time.Time
}

// A Job is one task, or one call that a direct caller wants to make.
type Job struct {
	// ID is the task's ID in asynq.
	ID string
	// Number is the job's index in [History.Jobs], and Load its load's in [Scenario.Loads].
	Number, Load int
	Type         *TaskType
	Tenant       int
	Direct       bool
	// Arrived is when it was enqueued, or began to wait. Jobs with a lower Arrival came before it.
	Arrived time.Duration
	Arrival int
	Calls   []*Call
	// Sightings are the times at which workers applied their rules to it.
	Sightings []Sighting
	// Errors are those that asynq's ErrorHandler was given. ToldExpired is when it was told of an expiry instead, or zero.
	Errors      []error
	ToldExpired time.Duration
	Snoozes     []Snooze
	// Stored is the task as Redis held it after the run, if it did.
	Stored *asynq.TaskInfo
}

// A Sighting is one worker's look at a task.
type Sighting struct {
	At     time.Duration
	Worker int
}

// Started gives the time of the job's first call, or [Never].
func (j *Job) Started() time.Duration {
	if len(j.Calls) == 0 {
		return Never
	}
	return j.Calls[0].Start
}

// accepted gives the start of the job's first call that the API took, or [Never].
func (j *Job) accepted() time.Duration {
	for _, call := range j.Calls {
		if call.Reply == Accepted {
			return call.Start
		}
	}
	return Never
}

// A Call is one run of a handler, or one use of a permit.
type Call struct {
	Job *Job
	// Worker is the number of the worker, or -1 for a direct caller.
	Worker int
	// Member is the one of the pool that the handler or the caller was told to use.
	Member string
	// Start is when it was admitted. Replied and End may be [Never].
	Start, Replied, End time.Duration
	Reply               Reply
	// Wait is what the reply's Retry-After asked for.
	Wait time.Duration
	// Retried and Header are what the handler saw of its task.
	Retried int
	Header  string
}

// A Reply is what the API did with a call.
type Reply string

// A call has no reply until the API has answered, or the caller has given up.
const (
	Accepted Reply = "200"
	Refused  Reply = "429"
	Crashed  Reply = "500"
	Failed   Reply = "502"
	Hung     Reply = "hung"
)

func (r Reply) isFailure() bool { return r == Crashed || r == Failed || r == Hung }

// A Complaint is a line of a process's log.
type Complaint struct {
	At   time.Duration
	Text string
}

func newHistory(s *Scenario) *History {
	h := &History{Scenario: s, start: time.Now()}
	for index, load := range s.Loads {
		for n := range load.Each * load.Tenants.Count {
			h.Jobs = append(h.Jobs, &Job{
				ID: fmt.Sprintf("job%d", len(h.Jobs)), Number: len(h.Jobs), Load: index, Type: s.typeNamed(load.Type),
				Tenant: load.Tenants.First + n%load.Tenants.Count, Direct: load.Via.isDirect(), Arrived: Never,
			})
		}
	}
	return h
}

// Time gives the date of a moment of the run, to compare with those that the product reports.
func (h *History) Time(at time.Duration) time.Time { return h.start.Add(at) }

func (h *History) now() time.Duration { return time.Since(h.start) }

// record makes a change to the history while the fleet runs.
func (h *History) record(change func(now time.Duration)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(h.now())
}

func (h *History) begin(call *Call) *Call {
	h.record(func(now time.Duration) {
		call.Start, call.Replied, call.End = now, Never, Never
		h.Calls = append(h.Calls, call)
		call.Job.Calls = append(call.Job.Calls, call)
	})
	return call
}
