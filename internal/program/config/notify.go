package config

import (
	"encoding/json"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
)

// Notify gives the task of a type that is to follow tasks of another. schedule is empty for a batch that no schedule makes.
func (c *Config) Notify(taskType string, follows *Task, schedule string) (*asynq.Task, error) {
	task, err := c.Task(taskType)
	if err != nil {
		return nil, err
	}
	if task.Queue != follows.Queue {
		return nil, fmt.Errorf("task %q is in queue %q; give it the queue of %q, which is %q", taskType, task.Queue, follows.Type, follows.Queue)
	}
	sample, _ := json.Marshal(scheduler.Summary{ID: "id", Schedule: schedule, State: "done", Total: 1, Done: 1}) // only text and numbers
	if _, err := task.Check(sample, c.observedLimits()...); err != nil {
		return nil, fmt.Errorf("task %q cannot take a payload such as %s: %w", taskType, sample, err)
	}
	return asynq.NewTask(taskType, nil, task.Options...), nil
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
