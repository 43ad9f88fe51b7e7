package lanes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

var commitScript = queue.NewScript(luaFiles, "run_at", "gate", "commit")

// asynqLease is how long asynq's own dequeue leases a task for.
const asynqLease = 30 * time.Second

// Action is what to do with a claimed task.
type Action string

// The actions.
const (
	Start      Action = "start"
	Park       Action = "park"
	ParkBehind Action = "behind" // only if others wait at one of its lane's gates
	Leave      Action = "leave"
)

// Move is the decision on one claimed task.
type Move struct {
	Action Action
	Task   Task
	// From is the lane that the task was claimed in, or empty if it is pending.
	From queue.Lane
	// Parking is where it is to wait. For a Start, Gate is the gate that offered it.
	Parking
	// A Start adds Tokens, divided by Weight, to its lane's turn at that gate. A Weight of 0 is 1.
	Tokens, Weight float64
	// Once has a Start leave the task at [CallBegun].
	Once bool
}

// GateUpdate ends a claim on a gate.
type GateUpdate struct {
	Gate  queue.Gate
	Due   int64
	Width Width
}

// LaneMove sends a lane to the gate that refused its first task.
type LaneMove struct {
	Lane     queue.Lane
	From, To queue.Gate
	Due      int64
}

// Commit is a worker's decisions on some of what it claimed.
type Commit struct {
	// Attempt is unique to the commit, and stays the same if that is sent again.
	Attempt string
	Moves   []Move
	Gates   []GateUpdate
	Lanes   []LaneMove
}

// Outcome is what came of a Move.
type Outcome string

// The outcomes.
const (
	Started Outcome = "started"
	Parked  Outcome = "parked"
	Clear   Outcome = "clear" // nobody waits, so ParkBehind left the task claimed
	Left    Outcome = "left"  // as asked, or because the task had gone
)

// Result answers a Move.
type Result struct {
	Outcome Outcome
	// Message is that of a started task. It differs from the claimed one if the task was edited since.
	Message string
	// Gate is where a parked task waits.
	Gate queue.Gate
}

// Commit gives a result for each move. It is safe to call again after an error.
func (s Store) Commit(ctx context.Context, now int64, c Commit) ([]Result, View, error) {
	args := make([]any, 0, 6+12*len(c.Moves)+3*len(c.Gates)+4*len(c.Lanes))
	args = append(args, now, c.Attempt, time.Now().Add(asynqLease).Unix(), earliestRunAt(), len(c.Moves))
	for _, m := range c.Moves {
		amount := m.Pace.Seconds()
		if m.Action == Start {
			amount = m.Tokens
		}
		args = append(args, string(m.Action), m.Task.ID, m.From.String(), m.Lane.String(), m.Gate.String(), m.Due, amount, m.Task.Place, m.Task.Wait.SinceIn(m.Lane), cmp.Or(m.Weight, 1), m.Once, string(m.Asks))
	}
	args = append(args, len(c.Gates))
	for _, g := range c.Gates {
		args = append(args, g.Gate.String(), g.Due, g.Width.Tasks)
	}
	for _, l := range c.Lanes {
		args = append(args, l.Lane.String(), l.From.String(), l.To.String(), l.Due)
	}
	values, err := s.queue.Run(ctx, commitScript, args...).Slice()
	if err != nil {
		return nil, View{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	outcomes, results := reply(values).list(1), make([]Result, len(c.Moves))
	for i := range results {
		switch results[i].Outcome = Outcome(outcomes.text(2 * i)); results[i].Outcome {
		case Started:
			results[i].Message = outcomes.text(2*i + 1)
		case Parked:
			results[i].Gate = queue.ParseGate(outcomes.text(2*i + 1))
		}
	}
	return results, readView(reply(values).list(0)), nil
}
