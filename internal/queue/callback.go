package queue

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice/sluice/internal/outcome"
)

// A Callback is the task that follows each task of a type, however that one ends. Workers publish it as JSON.
// See lua/notice.lua.
type Callback struct {
	Type      string        `json:"type"`
	MaxRetry  int           `json:"retries"`
	Timeout   time.Duration `json:"timeout"`
	Retention time.Duration `json:"retention,omitempty"`
}

// NewCallback reads a task's type and options, and refuses what a callback cannot have. It gives nil for a nil task.
func NewCallback(task *asynq.Task) (callback *Callback, err error) {
	if task == nil {
		return callback, nil
	}
	e, err := EncodeNotice(task, "default")
	switch {
	case err != nil:
		return nil, err
	case len(e.Info.Headers) > 0 || !e.Info.Deadline.IsZero():
		return nil, errors.New("it cannot have headers or a Deadline")
	}
	return &Callback{Type: e.Info.Type, MaxRetry: e.Info.MaxRetry, Timeout: e.Info.Timeout, Retention: e.Info.Retention}, nil
}

// Task is the inverse of NewCallback. c may be nil.
func (c *Callback) Task() *asynq.Task {
	if c == nil {
		return nil
	}
	return asynq.NewTask(c.Type, nil, asynq.MaxRetry(c.MaxRetry), asynq.Timeout(c.Timeout), asynq.Retention(c.Retention))
}

// Fields gives what keepCallback in lua/notice.lua reads, for the callback of one task. Each call makes a new ID. c may be nil.
func (c *Callback) Fields(of Message) []any {
	if c == nil {
		return nil
	}
	id := rand.Text()
	message := appendText(appendText(appendText(nil, typeNumber, c.Type), idNumber, id), queueNumber, of.Queue)
	message = appendNumber(message, maxRetryNumber, int64(c.MaxRetry))
	message = appendNumber(message, timeoutNumber, int64(c.Timeout.Seconds()))
	message = appendNumber(message, retentionNumber, int64(c.Retention.Seconds()))

	head, _ := json.Marshal(map[string]string{"id": of.ID, "task": of.Type}) // it holds only text
	head = outcome.AppendContent(head[:len(head)-len("}")], "payload", of.Payload)
	return []any{"callbackID", id, "callbackMessage", message, "callbackHead", head}
}

// CallbackReplyField is where a task's hash keeps [CallbackReply] until the task ends.
const CallbackReplyField = "sluice_callback_reply"

// CallbackReply gives the part of a callback's payload that holds a reply. Lua could not tell JSON from other bytes.
func CallbackReply(reply []byte) []byte { return outcome.AppendReply([]byte{}, reply) }

func appendText(message []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(message, field, protowire.BytesType), text)
}
