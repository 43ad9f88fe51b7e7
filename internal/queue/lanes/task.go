package lanes

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

var (
	parkScript    = queue.NewScript(luaFiles, "run_at", "call", "park")
	putBackScript = queue.NewScript(luaFiles, "call", "put_back")
)

// Task is a task as a worker claimed it.
type Task struct {
	ID      string
	Message string // asynq's, encoded
	Call    CallState
	// Mark is from when the task was last parked. It and Hold are zero for a new task.
	queue.Mark
	Hold queue.Hold
}

// readTask reads {ID, message, mark, hold, call}.
func readTask(r reply) Task {
	t := Task{ID: r.text(0), Message: r.text(1), Mark: queue.ParseMark(r.text(2)), Call: readCallState(r.text(4))}
	if !t.Lane.IsZero() {
		t.Hold = queue.ParseHold(r.text(3))
	}
	return t
}

// runAtSlack is how long after its expected start plain asynq would run a parked task.
const runAtSlack = 30 * time.Second

func earliestRunAt() int64 { return time.Now().Add(runAtSlack).Unix() }

// Parking says where a task is to wait.
type Parking struct {
	Lane queue.Lane
	// Gate refused the task, and is to be tried again at Due. A lane that exists stays where it stands.
	Gate queue.Gate
	Due  int64
	Pace time.Duration // the time that each task in the lane takes from its limits
	Asks queue.Asks
}

// Park moves a task that an attempt started to a lane. It is safe to call again after an error.
func (s Store) Park(ctx context.Context, now int64, attempt string, t Task, p Parking) error {
	return s.queue.Run(ctx, parkScript, now, t.ID, attempt, p.Lane.String(), t.Place, t.Wait.SinceIn(p.Lane),
		p.Gate.String(), p.Due, earliestRunAt(), p.Pace.Seconds(), t.Hold.String(), string(p.Asks)).Err()
}

// PutBack undoes the start of a task. It is safe to call again after an error.
func (s Store) PutBack(ctx context.Context, attempt string, t Task) error {
	return s.queue.Run(ctx, putBackScript, t.ID, attempt, time.Now().UnixNano(), t.Mark.String(), t.Hold.String()).Err()
}
