package scheduler

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/cronspec"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/schedule"
)

const maxScheduleNameBytes = 128

// Missed says what becomes of ticks that passed while no replica could enqueue them.
type Missed int

const (
	// RunLatest enqueues the latest of the missed ticks, once. It is the default.
	// Ticks from before a schedule was added or changed do not count.
	RunLatest Missed = iota
	// SkipMissed waits for the next tick.
	SkipMissed
)

// Overlap says what becomes of a tick while tasks of earlier runs still wait, run or are to be retried.
type Overlap int

const (
	// SkipOverlap drops the tick of a single task. From a batch it leaves out only the
	// tasks with the same type and payload as an unfinished one. It is the default.
	SkipOverlap Overlap = iota
	// AllowOverlap enqueues everything all the same.
	AllowOverlap
)

// A Schedule enqueues one task or one batch at each tick: exactly once, however
// many replicas run it, and whichever of them dies.
type Schedule struct {
	// Cron is five fields, six with seconds first, or a descriptor such as @daily
	// or @every 90s. An interval counts from the Unix epoch, and is at least 100 ms.
	Cron string
	// Timezone is an IANA name; the default is UTC. A time of day that a change
	// of clocks skips is due at the change, and one that it repeats is due once.
	Timezone string

	// Task is enqueued with the ID "<name>@<tick>". Set one of Task, TaskAt and Batch.
	Task *asynq.Task
	// TaskAt makes the task of each tick, whose time is in the schedule's zone. It may be called
	// several times for a tick, and once at the start, to check the task and to learn its queue.
	TaskAt func(tick time.Time) *asynq.Task
	// Batch gives the tasks of the batch "<name>@<tick>". If the replica that is
	// enqueueing them dies or the iterator fails, it is called again, and must
	// then yield the same tasks in the same order. It must stop when ctx ends.
	Batch func(ctx context.Context, tick time.Time) iter.Seq2[*asynq.Task, error]
	// Options apply to the task, or to each task of the batch. TaskID is refused.
	Options []asynq.Option
	// Notify, if set, is enqueued exactly once for each run, when its task or batch first ends, as [Batch.Notify]
	// is. A run whose input fails ends too. A tick that is missed or dropped has no run.
	Notify *asynq.Task

	Missed  Missed
	Overlap Overlap
}

// Next returns the first tick later than after, in the schedule's time zone.
// It looks only at Cron and Timezone.
func (s Schedule) Next(after time.Time) (time.Time, error) {
	spec, err := cronspec.Parse(s.Cron, s.Timezone)
	if err != nil {
		return time.Time{}, err
	}
	return spec.Next(after), nil
}

// ScheduleInfo is a schedule at one instant.
type ScheduleInfo struct {
	Name     string `json:"name"`
	Cron     string `json:"cron"`
	Timezone string `json:"timezone"`
	Queue    string `json:"queue"`
	// Last is the latest tick that a replica claimed, or run by [Client.RunSchedule], and Outcome is "enqueued" or
	// "skipped". Both are zero before the first.
	Last    time.Time `json:"last,omitzero"`
	Outcome string    `json:"outcome,omitempty"`
	// Run is the ID of the latest task or batch that was enqueued.
	Run string `json:"run,omitempty"`
	// RunState is how that run stands: "waiting", "running", "retrying", "done", "failed", "cancelled",
	// or "skipped" if all its tasks were. It is empty if that is not known. RunError says why it failed.
	RunState string `json:"run_state,omitempty"`
	RunError string `json:"run_error,omitempty"`
	// Skipped is how many tasks that run left out, because earlier runs had not finished them.
	Skipped int64     `json:"skipped,omitempty"`
	Next    time.Time `json:"next,omitzero"`
}

// Schedules reports on the schedules of the client's Config, in order of name.
func (c *Client) Schedules(ctx context.Context) ([]ScheduleInfo, error) {
	var infos []ScheduleInfo
	for _, s := range c.schedules {
		now, err := c.now(ctx)
		if err != nil {
			return nil, err
		}
		state, err := s.record.Read(ctx)
		if err != nil {
			return nil, fmt.Errorf("schedule %q: %w", s.name, err)
		}
		run, err := c.reportOnRun(ctx, s, state)
		if err != nil {
			return nil, fmt.Errorf("schedule %q: %w", s.name, err)
		}
		if _, at, isRun := schedule.ParseRunID(state.Run); isRun && at.After(state.Last) { // it was run by hand
			state.Last, state.Outcome = at, schedule.TickEnqueued
		}
		infos = append(infos, ScheduleInfo{
			Name: s.name, Cron: s.Cron, Timezone: s.spec.Zone().String(), Queue: s.queue.Name,
			Last: state.Last.In(s.spec.Zone()), Outcome: string(state.Outcome), Run: state.Run, Next: s.spec.Next(now),
			RunState: string(run.State), RunError: run.Error, Skipped: run.Skipped,
		})
	}
	return infos, nil
}

// A checkedSchedule is a valid Schedule, with its expression parsed and its queue known.
type checkedSchedule struct {
	Schedule
	name   string
	spec   *cronspec.Spec
	queue  *queue.Queue
	record schedule.Schedule
}

// runID names the task or batch of a tick.
func (s *checkedSchedule) runID(tick time.Time) string { return schedule.RunID(s.name, tick) }

// task gives the task of a tick, or nil for a schedule of batches.
func (s *checkedSchedule) task(tick time.Time) *asynq.Task {
	if s.TaskAt != nil {
		return s.TaskAt(tick.In(s.spec.Zone()))
	}
	return s.Task
}

func (c *Client) checkedSchedules() ([]*checkedSchedule, error) {
	var schedules []*checkedSchedule
	for _, name := range slices.Sorted(maps.Keys(c.cfg.Schedules)) {
		s := &checkedSchedule{Schedule: c.cfg.Schedules[name], name: name}
		queueName, err := c.checkSchedule(s)
		if err == nil {
			_, err = c.notice(s.Notify, queueName, Summary{ID: s.runID(time.Now()), Schedule: name})
		}
		if err != nil {
			return nil, fmt.Errorf("scheduler: schedule %.128q: %w", name, err)
		}
		s.Options = slices.Clip(slices.Clone(s.Options))
		s.queue = c.queue(queueName)
		s.record = schedule.New(s.queue, name)
		schedules = append(schedules, s)
	}
	return schedules, nil
}

// checkSchedule parses the expression, and returns the queue in whose hash slot the schedule's record is.
func (c *Client) checkSchedule(s *checkedSchedule) (queueName string, err error) {
	if err := checkName(s.name, maxScheduleNameBytes); err != nil {
		return "", fmt.Errorf("its name %w", err)
	}
	if s.spec, err = cronspec.Parse(s.Cron, s.Timezone); err != nil {
		return "", err
	}
	task := s.task(s.spec.Next(time.Now()))
	switch {
	case (task == nil) == (s.Batch == nil), s.Task != nil && s.TaskAt != nil:
		return "", errors.New("set exactly one of Task, TaskAt and Batch")
	case s.Missed != SkipMissed && s.Missed != RunLatest:
		return "", errors.New("set Missed to SkipMissed or RunLatest")
	case s.Overlap != SkipOverlap && s.Overlap != AllowOverlap:
		return "", errors.New("set Overlap to SkipOverlap or AllowOverlap")
	case s.Batch != nil:
		if err := checkBatchOptions(s.Options); err != nil {
			return "", err
		}
		return queueOf(s.Options)
	}
	if err := refuseOptions(s.Options, "a schedule", asynq.TaskIDOpt); err != nil {
		return "", err
	}
	encoded, _, err := c.prepare(task, s.Options)
	if err != nil {
		return "", err
	}
	return encoded.Info.Queue, nil
}
