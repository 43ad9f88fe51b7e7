package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// In a rolling deploy only some workers know a new type of task. A worker that does not
// moves such a task to the type's unknown lane, so that it holds up no other.
//
// That lane waits at the type's gate, which is seldom due. Workers that know the type see the gate in
// every view, and claim from it all the same. They put a task that has limits in a lane for
// its type alone. The others send such a lane back to the type's gate whole, so a backlog
// does not go to and fro task by task.

// ReasonUnknownType is why a task waits whose type a worker does not know.
const ReasonUnknownType limit.Reason = "unknown_type"

// typeGateSleep is how often the workers that do not know a type look for tasks of it that have waited too long.
const typeGateSleep = 30 * time.Second

var errUnknownType = errors.New("unknown type")

// wasUnknown tells whether the task was last parked in its type's unknown lane.
func (c *candidate) wasUnknown() bool {
	return !c.Lane.IsZero() && c.Lane == queue.UnknownLane(c.taskType)
}

// knownAmong picks the type gates whose tasks this worker can run.
func (d *Dispatcher) knownAmong(gates []queue.Gate) []queue.Gate {
	return slices.DeleteFunc(slices.Clone(gates), func(gate queue.Gate) bool {
		return gate.Kind != queue.ForType || !d.setup.Load().Type(gate.Name).Known
	})
}

// holdUnknown has a task wait for another worker, unless it has done so for too long.
func (d *Dispatcher) holdUnknown(c *candidate) {
	now := d.now()
	c.Wait = c.Wait.For(queue.TypeUnknown, now)
	if until := c.Wait.Since + d.cfg.HoldTimeout.Microseconds(); now <= until {
		c.fate, c.lookAgainAt = awaitsType, until
		return
	}
	c.end(fmt.Errorf("%w %q, and no worker that knows the type took it within %s", asynq.ErrHandlerNotFound, c.taskType, d.cfg.HoldTimeout))
}

func (c *candidate) unknownParking(now int64) lanes.Parking {
	return lanes.Parking{
		Lane: queue.UnknownLane(c.taskType), Gate: queue.TypeGate(c.taskType),
		Due: min(now+typeGateSleep.Microseconds(), c.lookAgainAt),
	}
}

func (d *decision) parkUnknown(c *candidate) {
	d.move(c, lanes.Move{Action: lanes.Park, Parking: c.unknownParking(d.now)})
}

// setAside moves a task of an unknown type, or its whole lane, from where it was claimed to its type's gate.
func (d *decision) setAside(c *candidate, claimedAt queue.Gate) {
	to := c.unknownParking(d.now)
	switch {
	case claimedAt != to.Gate && (c.from == to.Lane || c.from == c.from.OfType(c.taskType)):
		d.move(c, lanes.Move{Action: lanes.Leave})
		if move := (lanes.LaneMove{Lane: c.from, From: claimedAt, To: to.Gate, Due: to.Due}); !slices.Contains(d.commit.Lanes, move) {
			d.commit.Lanes = append(d.commit.Lanes, move)
		}
	case c.from == to.Lane:
		d.move(c, lanes.Move{Action: lanes.Leave})
	default:
		// This also empties a lane that no worker has fetched from the type's gate in typeGateSleep, so that its tasks are counted and timed.
		d.parkUnknown(c)
	}
}

// nextLookAt gives when a type gate is due. That is at once only while this worker is clearing tasks that nobody has come for.
func (d *decision) nextLookAt(g *group) int64 {
	due := d.now + typeGateSleep.Microseconds()
	for _, c := range slices.Concat(g.ending, g.unknown) {
		switch {
		case errors.Is(c.err, asynq.ErrHandlerNotFound), c.fate == awaitsType && !c.wasUnknown():
			return d.now
		case c.fate == awaitsType:
			due = min(due, c.lookAgainAt)
		}
	}
	return due
}

func (d *Dispatcher) noteUnknown(queueName string, c *candidate) {
	d.countDeferral(queueName, queue.TypeGate(c.taskType), ReasonUnknownType)
	d.typeWarning.Do(func() {
		d.cfg.Logger.Warn("this worker does not know a type of task, and leaves such tasks for one that does",
			"type", c.taskType, "queue", queueName, "fail_after", d.cfg.HoldTimeout)
	})
}

// LeaveUnknown is for a task whose handler turned out not to know its type. It gives
// an error for asynq to archive, and does nothing, if the task has waited too long for another worker.
func (p *Pickup) LeaveUnknown(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOver {
		return nil
	}
	d, c := p.dispatcher, p.task
	if d.holdUnknown(c); c.fate != awaitsType {
		return c.err
	}
	if p.parkAt(ctx, c.unknownParking(d.now()), time.Now()) {
		d.noteUnknown(p.queue.name, c)
	}
	return nil
}
