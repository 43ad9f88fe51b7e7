package scheduler

import (
	"encoding/json"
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

// An Outcome tells how one task ended. As JSON it is the payload of the task in [Policy.Notify].
type Outcome struct {
	ID   string `json:"id"`
	Task string `json:"task"` // its type
	// State is "done", "failed", "unknown", "expired", "merged" or "cancelled".
	State string `json:"state"`
	// Error is the first 1,024 bytes of the error that ended it.
	Error string `json:"error"`
	// MergedInto is the ID of the task that took its place.
	MergedInto string `json:"merged_into,omitempty"`

	// The task's payload is in one of these, as it is JSON, other text, or neither.
	Payload      json.RawMessage `json:"payload,omitempty"`
	PayloadText  string          `json:"payload_text,omitempty"`
	PayloadBytes []byte          `json:"payload_base64,omitempty"`

	// So is the API's reply, or what a handler wrote to the task's [asynq.ResultWriter].
	Reply      json.RawMessage `json:"reply,omitempty"`
	ReplyText  string          `json:"reply_text,omitempty"`
	ReplyBytes []byte          `json:"reply_base64,omitempty"`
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
	encoded, err := queue.EncodeNotice(task, queueName)
	if err != nil {
		return nil, err
	}
	// A task that its rules refuse would fail only at the end, with nobody to hear of it.
	of.State, of.Total, of.Done = "done", 1, 1
	sample, _ := json.Marshal(of) // it holds only text and numbers
	_, err = c.route(asynq.NewTaskWithHeaders(task.Type(), sample, task.Headers()))
	return encoded, err
}
