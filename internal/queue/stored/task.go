// Package stored finds, retries and drops a queue's tasks for an operator, while workers move them.
package stored

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

// A State is where a task stands, in an operator's words.
type State string

// The states of a task.
const (
	Failed    State = "failed"    // it has no retries left
	Unknown   State = "unknown"   // its call may have been carried out, so only a person sends it again
	Expired   State = "expired"   // it did not start in time
	Retrying  State = "retrying"  // it waits for the time of its next attempt
	Waiting   State = "waiting"   // for a limit or a slot
	Scheduled State = "scheduled" // for a later time, or for its aggregation group
	Running   State = "running"
	Done      State = "done"
	Merged    State = "merged" // a newer task has taken its place
	Cancelled State = "cancelled"
)

// HasEnded tells whether nothing more happens to the task, unless a person retries it.
func (s State) HasEnded() bool { return s.IsArchived() || s == Done || s == Merged || s == Cancelled }

// IsArchived tells whether the task is in asynq's archive.
func (s State) IsArchived() bool { return s == Failed || s == Unknown || s == Expired }

// inAsynq gives the state that the scripts go by. To asynq every archived task is a failed one.
func (s State) inAsynq() State {
	if s.IsArchived() {
		return Failed
	}
	return s
}

// endedWith gives the state of an archived task.
func endedWith(lastError string) State {
	if outcome.IsUnknown(lastError) {
		return Unknown
	}
	if outcome.IsExpired(lastError) {
		return Expired
	}
	return Failed
}

// A Ref names a task that may not exist.
type Ref struct {
	Queue *queue.Queue
	ID    string
}

func (r Ref) key() string { return r.Queue.AsynqKey("t:" + r.ID) }

func (r Ref) batch() (id, index string, inBatch bool) { return batch.ParseTaskID(r.ID) }

// A Task is a task as it was read.
type Task struct {
	Ref
	State State
	// Message has only an ErrorMsg if it cannot be decoded.
	Message queue.Message
	// Lane is zero unless the task is parked.
	Lane queue.Lane
	// LastLane is the lane that the task had when a worker last started or ended it, or zero.
	LastLane queue.Lane
	// NextRetry is zero unless the task is retrying.
	NextRetry time.Time
	// MergedInto is the ID of the task that took its place, if one has.
	MergedInto string
}

// Reply reads what the task's handler has stored as its result. The error is [redis.Nil] if the task is gone.
func (r Ref) Reply(ctx context.Context) ([]byte, error) {
	hash := r.Queue.Redis().HMGet(ctx, r.key(), "state", "result")
	if hash.Err() != nil {
		return nil, hash.Err()
	}
	if field(hash, 0) == "" {
		return nil, redis.Nil
	}
	return []byte(field(hash, 1)), nil
}

// Read gives those of the tasks that exist. Their queues share one Redis client.
func Read(ctx context.Context, refs ...Ref) ([]Task, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	return read(ctx, refs[0].Queue.Redis(), refs, anyTask)
}

func anyTask(Task) bool { return true }

func read(ctx context.Context, rdb redis.UniversalClient, refs []Ref, fits func(Task) bool) ([]Task, error) {
	type reads struct{ hash, batchCopy, batchError *redis.SliceCmd }
	pipe, all := rdb.Pipeline(), make([]reads, len(refs))
	for i, ref := range refs {
		all[i].hash = pipe.HMGet(ctx, ref.key(), "state", "sluice", "msg", "sluice_lane", "sluice_merged", "sluice_cancelled")
		if id, index, inBatch := ref.batch(); inBatch {
			all[i].batchCopy = pipe.HMGet(ctx, ref.Queue.Key("batch-messages:"+id), index)
			all[i].batchError = pipe.HMGet(ctx, ref.Queue.Key("batch-errors:"+id), index)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	tasks := make([]Task, 0, len(refs))
	for i, r := range all {
		if message := field(r.hash, 2); message != "" {
			t := newTask(refs[i], field(r.hash, 0), field(r.hash, 1), message)
			t.LastLane = queue.ParseLane(field(r.hash, 3))
			if t.MergedInto = field(r.hash, 4); t.MergedInto != "" {
				t.State = Merged
			} else if field(r.hash, 5) != "" {
				t.State = Cancelled
			}
			tasks = append(tasks, t)
		} else if message := field(r.batchCopy, 0); message != "" {
			// asynq's archive has dropped the task. The batch made its copy before the last failure was written.
			t := newTask(refs[i], "archived", "", message)
			t.Message.ErrorMsg, t.Message.LastFailed = field(r.batchError, 0), time.Time{}
			t.State = endedWith(t.Message.ErrorMsg)
			tasks = append(tasks, t)
		}
	}
	tasks = slices.DeleteFunc(tasks, func(t Task) bool { return !fits(t) })
	return tasks, addNextRetries(ctx, rdb, tasks)
}

func field(cmd *redis.SliceCmd, i int) (text string) {
	if cmd != nil {
		text, _ = cmd.Val()[i].(string)
	}
	return text
}

func addNextRetries(ctx context.Context, rdb redis.UniversalClient, tasks []Task) error {
	pipe, scores := rdb.Pipeline(), map[int]*redis.FloatSliceCmd{}
	for i, t := range tasks {
		if t.State == Retrying {
			scores[i] = pipe.ZMScore(ctx, t.Queue.AsynqKey("retry"), t.ID)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, score := range scores {
		if seconds := int64(score.Val()[0]); seconds > 0 {
			tasks[i].NextRetry = time.Unix(seconds, 0)
		}
	}
	return nil
}

// newTask takes the fields of asynq's hash. lua/change.lua reads the state likewise.
func newTask(ref Ref, state, mark, message string) Task {
	t := Task{Ref: ref, State: Scheduled}
	var err error
	if t.Message, err = queue.DecodeMessage([]byte(message)); err != nil {
		t.Message = queue.Message{ErrorMsg: err.Error()}
	}
	switch lane := queue.ParseMark(mark).Lane; {
	case state == "archived":
		t.State = endedWith(t.Message.ErrorMsg)
	case state == "retry":
		t.State = Retrying
	case state == "pending":
		t.State = Waiting
	case state == "scheduled" && !lane.IsZero():
		t.State, t.Lane = Waiting, lane
	case state == "active":
		t.State = Running
	case state == "completed":
		t.State = Done
	}
	return t
}
