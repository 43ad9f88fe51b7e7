package lanes

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

var (
	parkScript    = queue.NewScript(luaFiles, "parking", "attempt", "park")
	putBackScript = queue.NewScript(luaFiles, "attempt", "put_back")
)

// Task is a task as a worker claimed it.
type Task struct {
	ID      string
	Message string // asynq's, encoded
	Call    CallState
	// Mark is from when the task was last parked. It and Hold are zero for a new task.
	queue.Mark
	Hold queue.Hold
	// PendingSince is in Unix nanoseconds, or 0 if the task is not pending.
	PendingSince int64
	Expiry       queue.Expiry
	InSequence   bool
}

func readTask(r queue.Reply) Task {
	t := Task{ID: r.Text("id"), Message: r.Text("message"), Mark: queue.ParseMark(r.Text("mark")), Call: readCallState(r.Text("call"))}
	t.Expiry, t.InSequence = queue.ParseExpiry(r.Text("expiry")), r.Has("inSequence")
	if since := r.Text("since"); since != "" {
		t.PendingSince, _ = strconv.ParseInt(since, 10, 64) // asynq wrote it
	}
	if !t.Lane.IsZero() {
		t.Hold = queue.ParseHold(r.Text("hold"))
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
	Type string // the task's
}

// addTo adds the fields of a parking, as lua/parking.lua reads them, but for the task's ID.
func (p Parking) addTo(args queue.Args, t Task) queue.Args {
	args = args.With("lane", p.Lane, "place", t.Place)
	if p.Asks != "" {
		args = args.With("asks", string(p.Asks))
	}
	if p.Type != "" {
		args = args.With("type", p.Type)
	}
	if since := t.Wait.SinceIn(p.Lane); since != 0 {
		args = args.With("since", since)
	}
	if !p.Gate.IsZero() {
		args = args.With("gate", p.Gate, "dueAt", p.Due)
	}
	if p.Pace > 0 {
		args = args.With("pace", p.Pace.Seconds())
	}
	return args
}

// Park moves a task that an attempt started to a lane. It is safe to call again after an error.
func (s Store) Park(ctx context.Context, now int64, attempt string, t Task, p Parking) error {
	args := queue.Named("now", now, "id", t.ID, "attempt", attempt, "earliestRunAt", earliestRunAt(), "hold", t.Hold)
	return s.queue.Run(ctx, parkScript, p.addTo(args, t)).Err()
}

// PutBack undoes the start of a task. It is safe to call again after an error.
func (s Store) PutBack(ctx context.Context, attempt string, t Task) error {
	args := queue.Named("id", t.ID, "attempt", attempt, "pendingSince", time.Now().UnixNano(), "mark", t.Mark, "hold", t.Hold)
	return s.queue.Run(ctx, putBackScript, args).Err()
}
