package lanes

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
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
	// Lane is where the task was last parked. It is empty, and the fields below are zero, for a new task.
	Lane queue.Lane
	// Place is when the task was first seen, and PushedBack when an API first refused it.
	Place, PushedBack int64
	Hold              Hold
}

// Hold is what a deferred task's next start has to wait for, beyond its own limits.
type Hold struct {
	NotBefore int64
	// Reserve is the tokens that its requests will need at ReserveAt, beyond its own cost.
	Reserve   int64
	ReserveAt queue.Gate
	// Tried is what its requests asked of ReserveAt, if it ran out of room midway and may need much more.
	Tried int64
	// Refusals is how many runs in a row ended in a pushback with no wait.
	Refusals int
}

// noGate stands for an empty ReserveAt.
const noGate queue.Gate = "-"

func (h Hold) text() string {
	if h == (Hold{}) {
		return ""
	}
	return fmt.Sprintf("%d %d %s %d %d", h.NotBefore, h.Reserve, cmp.Or(h.ReserveAt, noGate), h.Tried, h.Refusals)
}

// readTask reads {ID, message, mark, hold, call}.
func readTask(r reply) Task {
	t := Task{ID: r.text(0), Message: r.text(1), Call: readCallState(r.text(4))}
	mark := strings.Fields(r.text(2))
	if len(mark) != 3 {
		return t
	}
	t.Place, _ = strconv.ParseInt(mark[0], 10, 64)
	t.Lane = queue.Lane(mark[1])
	t.PushedBack, _ = strconv.ParseInt(mark[2], 10, 64)
	if hold := r.text(3); hold != "" {
		_, _ = fmt.Sscan(hold, &t.Hold.NotBefore, &t.Hold.Reserve, &t.Hold.ReserveAt, &t.Hold.Tried, &t.Hold.Refusals) // the last three may be absent
	}
	if t.Hold.ReserveAt == noGate {
		t.Hold.ReserveAt = ""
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
	return s.queue.Run(ctx, parkScript, now, t.ID, attempt, string(p.Lane), t.Place, t.PushedBack,
		string(p.Gate), p.Due, earliestRunAt(), p.Pace.Seconds(), t.Hold.text(), string(p.Asks)).Err()
}

// PutBack undoes the start of a task. It is safe to call again after an error.
func (s Store) PutBack(ctx context.Context, attempt string, t Task) error {
	var mark string
	if t.Lane != "" {
		mark = fmt.Sprintf("%d %s %d", t.Place, t.Lane, t.PushedBack)
	}
	return s.queue.Run(ctx, putBackScript, t.ID, attempt, time.Now().UnixNano(), mark, t.Hold.text()).Err()
}
