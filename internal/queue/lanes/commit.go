package lanes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

var commitScript = queue.NewScript(luaFiles, "parking", "gate", "sequence", "read_memory", "commit")

// asynqLease is how long asynq's own dequeue leases a task for.
const asynqLease = 30 * time.Second

// Action is what to do with a claimed task.
type Action string

// The actions.
const (
	Start      Action = "start"
	Park       Action = "park"
	ParkBehind Action = "behind" // only if others wait at one of its lane's gates
	Join       Action = "join"   // its sequence, from which it goes to its Lane when it is the first there
	Leave      Action = "leave"
	End        Action = "end" // as failed, without becoming active
)

// Move is the decision on one claimed task.
type Move struct {
	Action Action
	Task   Task
	// From is the lane that the task was claimed in, or zero if it is not parked.
	From queue.Lane
	// Parking is where it is to wait. For a Start, Gate is the gate that offered it.
	Parking
	// A Start adds Tokens, divided by Weight, to its lane's turn at that gate. A Weight of 0 is 1.
	Tokens, Weight float64
	// Once has a Start leave the task at [CallBegun].
	Once bool
	// KeepsResult means that a started task will add to Redis, and so must not start while that is full.
	KeepsResult bool
	// Reason is the error that an End leaves with the task.
	Reason string
	// Membership is for a Join.
	Membership *queue.Membership
	// Expiry replaces the task's, unless it is nil.
	Expiry *queue.Expiry
	// Callback is that of the task's type, or nil.
	Callback *queue.Callback
}

// GateUpdate ends a claim on a gate.
type GateUpdate struct {
	Gate queue.Gate
	Due  int64
	// Width is zero to leave it as it is.
	Width Width
}

// LaneMove sends a lane to the gate that refused its first task.
type LaneMove struct {
	Lane     queue.Lane
	From, To queue.Gate
	Due      int64
	// ForSlot means that it lacks a concurrency slot, which may be freed at any time before Due or after.
	ForSlot bool
	// ForRoom means that the lane waits only for tokens or a slot, so that it is worth keeping the room of the gate that it leaves.
	ForRoom bool
}

// Commit is a worker's decisions on some of what it claimed.
type Commit struct {
	// Attempt is unique to the commit, and stays the same if that is sent again.
	Attempt string
	Moves   []Move
	Gates   []GateUpdate
	Lanes   []LaneMove
	// StartsOne has only the task start whose turn it is, if it is among the Moves.
	StartsOne bool
	// SearchEnd is the ClaimEnd of the search that found the tasks, if one did.
	SearchEnd int64
}

// Outcome is what came of a Move.
type Outcome string

// The outcomes.
const (
	Started Outcome = "started"
	Parked  Outcome = "parked"
	Joined  Outcome = "joined"
	Ended   Outcome = "ended"
	Clear   Outcome = "clear"   // nobody waits, so ParkBehind left the task claimed
	Left    Outcome = "left"    // as asked, or because the task had gone
	NoRoom  Outcome = "no room" // it stays pending, because Redis is short of memory
	Full    Outcome = "full"    // it did not start and stays claimed, because Redis has no memory for its reply
)

// Result answers a Move.
type Result struct {
	Outcome Outcome
	// Message is that of a started task. It differs from the claimed one if the task was edited since.
	Message string
	// Gate is where a parked task waits.
	Gate queue.Gate
	// Merged means that the task and its twin are now one.
	Merged bool
}

// Commit gives a result for each move. It is safe to call again after an error.
func (s Store) Commit(ctx context.Context, now int64, c Commit) ([]Result, View, error) {
	args := queue.Named("now", now, "attempt", c.Attempt, "leaseEnd", time.Now().Add(asynqLease).Unix(), "earliestRunAt", earliestRunAt())
	if slices.ContainsFunc(c.Moves, func(m Move) bool { return m.Action == End || m.Action == Join || m.mayMerge() }) {
		args = args.With(queue.ArchiveFields(time.Now())...).With("completion", queue.Completion(time.Now()))
	}
	if c.SearchEnd != 0 {
		args = args.With("searchEnd", c.SearchEnd)
	}
	args = args.With("startsOne", c.StartsOne, "memoryIsShort", s.memoryIsShort(ctx, c.Moves),
		"needsMemory", slices.ContainsFunc(c.Moves, func(m Move) bool { return m.KeepsResult || m.starts() && m.Callback != nil }))
	const usualArgsOfMove = 14
	args = slices.Grow(args, usualArgsOfMove*len(c.Moves))
	for i := range c.Moves {
		args = c.Moves[i].addTo(args)
	}
	for _, g := range c.Gates {
		args = args.Item("gates", "gate", g.Gate, "dueAt", g.Due, "open", g.Width.Open, "tasks", g.Width.Tasks)
	}
	for _, l := range c.Lanes {
		args = args.Item("lanes", "lane", l.Lane, "from", l.From, "to", l.To, "dueAt", l.Due, "forSlot", l.ForSlot, "forRoom", l.ForRoom)
	}
	reply, err := s.queue.Ask(ctx, commitScript, args)
	if err != nil {
		return nil, View{}, fmt.Errorf("queue %q: %w", s.queue.Name, err)
	}
	results := queue.Records(reply, "results", readResult)
	if slices.ContainsFunc(results, func(r Result) bool { return r.Outcome == NoRoom }) {
		s.memory.rest()
	}
	return results, s.memory.saw(readView(reply.Record("view"))), nil
}

// mayMerge tells whether the task waits on in its sequence, where a twin that came meanwhile may replace it.
func (m *Move) mayMerge() bool {
	return m.Task.InSequence && (m.Action == Leave || m.Action == Park || m.Action == ParkBehind)
}

// mayLeadToEnd tells whether the task could end, in this move or later, with no other word from a worker that knows its type.
func (m *Move) mayLeadToEnd() bool {
	return m.Action == Start || m.Action == End || m.Action == Join && m.Membership.Twin != "" || m.Expiry != nil && m.Expiry.At != 0
}

// addTo adds the move with only the fields that its action reads, since each costs Redis time.
func (m *Move) addTo(args queue.Args) queue.Args {
	args = args.Item("moves", "action", string(m.Action), "id", m.Task.ID, "from", m.From)
	if m.Expiry != nil && m.Action != End {
		args = args.With("expiry", m.Expiry.String(), "expiresAt", m.Expiry.At, "oldExpiry", m.Task.Expiry.String())
	}
	if m.mayMerge() {
		args = args.With("mayMerge", true)
	}
	if m.Callback != nil && m.mayLeadToEnd() {
		message, _ := queue.DecodeMessage([]byte(m.Task.Message)) // its type was read from it
		args = args.With(m.Callback.Fields(message)...)
	}
	switch m.Action {
	case Join:
		if m.Membership.Twin != "" {
			args = args.With("twin", m.Membership.Twin)
		}
		return m.Parking.addTo(args, m.Task).With("sequence", m.Membership.Sequence, "retention", int64(m.Membership.Retention.Seconds()))
	case Start:
		args = args.With("once", m.Once, "keepsResult", m.KeepsResult)
		if !m.From.IsZero() {
			return args.With("gate", m.Gate, "tokens", m.Tokens, "weight", cmp.Or(m.Weight, 1))
		}
		if !m.Lane.IsZero() {
			return m.Parking.addTo(args, m.Task)
		}
	case Park, ParkBehind:
		return m.Parking.addTo(args, m.Task)
	case End:
		return args.With("lane", m.Lane, "message", m.Task.Message, "failure", queue.Failure(m.Reason, time.Now()),
			"reason", queue.ShortReason(m.Reason), "callBegun", m.Task.Call != NoCall)
	case Leave:
		if !m.Lane.IsZero() {
			return args.With("lane", m.Lane, "place", m.Task.Place)
		}
	}
	return args
}

func readResult(r queue.Reply) Result {
	return Result{Outcome: cmp.Or(Outcome(r.Text("outcome")), Left), Message: r.Text("message"), Gate: r.Gate("gate"), Merged: r.Has("merged")}
}
