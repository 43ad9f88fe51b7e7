package queue

import (
	"errors"
	"fmt"

	"github.com/hibiken/asynq"
)

// A Notice is a task that a script enqueues when a batch or a schedule's run ends. See lua/notice.lua.
type Notice struct {
	// Task has no payload, and is for the queue of what it follows.
	Task *Encoded
	// Schedule is the name of the schedule, if there is one.
	Schedule string
}

// Fields gives the arguments of keepNotice in lua/notice.lua. n may be nil.
func (n *Notice) Fields() []any {
	if n == nil {
		return nil
	}
	return []any{"noticeID", n.Task.Info.ID, "noticeMessage", n.Task.message, "noticeSchedule", n.Schedule}
}

// EncodeNotice encodes a task that is to follow something in a queue, and refuses one that a script could not enqueue.
func EncodeNotice(task *asynq.Task, queueName string) (*Encoded, error) {
	own, err := Encode(task)
	if err != nil {
		return nil, err
	}
	encoded, err := Encode(task, asynq.Queue(queueName))
	switch {
	case err != nil:
		return nil, err
	case len(task.Payload()) > 0:
		return nil, errors.New("its payload must be empty, since Sluice writes it")
	case own.Info.Queue != queueName && own.Info.Queue != "default":
		// Only a queue's own keys can be written in the step that sees the end.
		return nil, fmt.Errorf("it is for queue %q, and must be in the queue of what it follows; leave out the Queue option", own.Info.Queue)
	case own.Info.ID == encoded.Info.ID || own.Unique() || own.Info.State != asynq.TaskStatePending: // asynq makes up a new ID each time
		return nil, errors.New("it cannot have the options TaskID, Unique, Group, ProcessAt and ProcessIn")
	}
	return encoded, nil
}
