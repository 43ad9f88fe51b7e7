package scheduler

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
)

// A Summary tells how a batch or a schedule's run ended. As JSON it is the payload of the task in
// [Batch.Notify] or [Schedule.Notify]. The counts are those of [BatchInfo]; a run of one task has a Total of 1.
type Summary struct {
	// ID is that of the batch, or "<name>@<tick>" for a run.
	ID string `json:"id"`
	// Schedule is empty for a batch that no schedule made.
	Schedule string `json:"schedule"`
	// State is "failed" if any task or a schedule's input did, else "cancelled" if the batch or any task was, else "done".
	State string `json:"state"`
	// Error says why the input failed, or else the first failed task.
	Error string `json:"error"`

	Total     int64 `json:"total"`
	Done      int64 `json:"done"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
	Skipped   int64 `json:"skipped"`
	Unknown   int64 `json:"unknown"`
}

// notice encodes the task that follows a batch or run in a queue. It gives nil for a nil task.
func (c *Client) notice(task *asynq.Task, queueName string, of Summary) (*queue.Notice, error) {
	if task == nil {
		return nil, nil
	}
	encoded, err := c.encodeNotice(task, queueName, of)
	if err != nil {
		return nil, fmt.Errorf("the Notify task %.128q: %w", task.Type(), err)
	}
	return &queue.Notice{Task: encoded, Schedule: of.Schedule}, nil
}

func (c *Client) encodeNotice(task *asynq.Task, queueName string, of Summary) (*queue.Encoded, error) {
	own, err := queue.Encode(task)
	if err != nil {
		return nil, err
	}
	encoded, err := queue.Encode(task, asynq.Queue(queueName))
	switch {
	case err != nil:
		return nil, err
	case len(task.Payload()) > 0:
		return nil, errors.New("its payload must be empty, since it becomes the Summary; use headers for your own data")
	case own.Info.Queue != queueName && own.Info.Queue != "default":
		// Only a queue's own keys can be written in the step that sees the end.
		return nil, fmt.Errorf("it is for queue %q, and must be in the queue of what it follows, %q", own.Info.Queue, queueName)
	case own.Info.ID == encoded.Info.ID || own.Unique() || own.Info.State != asynq.TaskStatePending: // asynq makes up a new ID each time
		return nil, errors.New("it cannot have the options TaskID, Unique, Group, ProcessAt and ProcessIn")
	}
	// A task that its rules refuse would fail only at the end, with nobody to hear of it.
	of.State, of.Total, of.Done = "done", 1, 1
	sample, _ := json.Marshal(of) // it holds only text and numbers
	_, err = c.route(asynq.NewTaskWithHeaders(task.Type(), sample, task.Headers()))
	return encoded, err
}
