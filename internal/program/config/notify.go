package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/scheduler"
)

// Notify gives the task of a type that is to follow tasks of another. schedule is empty for a batch that no schedule makes.
func (c *Config) Notify(taskType string, follows *Task, schedule string) (*asynq.Task, error) {
	task, err := c.Task(taskType)
	if err != nil {
		return nil, err
	}
	if err := task.checkFollows(follows); err != nil {
		return nil, err
	}
	sample, _ := json.Marshal(scheduler.Summary{ID: "id", Schedule: schedule, State: "done", Total: 1, Done: 1}) // only text and numbers
	if _, err := task.Check(sample, c.observedLimits()...); err != nil {
		return nil, fmt.Errorf("task %q cannot take a payload such as %s: %w", taskType, sample, err)
	}
	return asynq.NewTask(taskType, nil, task.Options...), nil
}

// checkFollows refuses another queue, since only a queue's own keys can be written in the step that sees an end.
func (t *Task) checkFollows(other *Task) error {
	if t.Queue != other.Queue {
		return fmt.Errorf("task %q is in queue %q; give it the queue of %q, which is %q", t.Type, t.Queue, other.Type, other.Queue)
	}
	return nil
}

// readCallbacks reads the notify of each task, once all the tasks have been read.
func (c *Config) readCallbacks(tasks value) {
	notified := func(taskType string) string {
		if notify := c.Tasks[taskType].Notify; notify != nil {
			return notify.Type
		}
		return ""
	}
	for _, entry := range tasks.entries() {
		v, follows := entry.entry("notify"), c.Tasks[entry.name]
		if !v.present() {
			continue
		}
		taskType := v.word("")
		task, err := c.Task(taskType)
		v.checkReference("tasks", taskType, err)
		if err != nil || entry.faulty() || v.doc.faulty["tasks."+taskType] {
			continue
		}
		v.check(task.checkFollows(follows))
		v.check(task.checkReadsOutcome())
		follows.Notify, err = queue.NewCallback(asynq.NewTask(taskType, nil, append(slices.Clip(task.Options), asynq.Queue("default"))...))
		v.check(err)
		v.check(rules.CheckChain(entry.name, notified))
	}
}

var (
	firstName = regexp.MustCompile(`^\w+`)
	// outcomeFields are those of [scheduler.Outcome].
	outcomeFields = strings.Fields("id task state error merged_into payload payload_text payload_base64 reply reply_text reply_base64")
)

// checkReadsOutcome refuses a callback that would fail each time, for a field that its payload never has.
func (t *Task) checkReadsOutcome() error {
	for _, path := range t.Paths() {
		if name := firstName.FindString(path); name != "" && !slices.Contains(outcomeFields, name) {
			return fmt.Errorf("task %q reads the field %q, which a callback does not have; for that of the task that ended, write payload.%[2]s", t.Type, path)
		}
	}
	return nil
}

// readNotify reads what follows a schedule's runs. follows is nil if the schedule's own task is at fault.
func (c *Config) readNotify(v value, follows *Task, schedule string) *asynq.Task {
	if !v.present() {
		return nil
	}
	taskType := v.word("")
	_, err := c.Task(taskType)
	v.checkReference("tasks", taskType, err)
	if err != nil || follows == nil || v.doc.faulty["tasks."+taskType] || v.doc.faulty["tasks."+follows.Type] {
		return nil
	}
	task, err := c.Notify(taskType, follows, schedule)
	v.check(err)
	return task
}
