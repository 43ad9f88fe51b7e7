package dispatch

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A fate is what the rules make of a claimed task.
type fate uint8

const (
	// runs means that the task starts once its limits, if it has any, admit it.
	runs fate = iota
	// awaitsRule means that its rule has failed for now.
	awaitsRule
	// awaitsType means that it is left for a worker that knows its type.
	awaitsType
	// awaitsHours means that its type may not start at this time of day.
	awaitsHours
	// joins means that it has yet to take its turn in its sequence.
	joins
	// ends means that it is archived without running.
	ends
)

// candidate is a claimed task, with what the rules say of it.
type candidate struct {
	lanes.Task
	from     queue.Lane // the lane that it was claimed in, or zero if it is pending
	setup    *Setup
	needs    []limit.Need
	taskType string
	// laneOfNeeds is kept by ownLane, since it is dear to name and often asked for.
	laneOfNeeds queue.Lane
	// typeIsHeld means that tasks of its type fail, and wait apart. hasFailed means that this one has failed before.
	typeIsHeld, hasFailed bool
	// isEarly means that it waits alone, and its time has not come. After that it goes back to its lane.
	isEarly bool
	// isProbe means that it was admitted while an open breaker held others at its gate.
	isProbe bool
	// once means that starting the task may begin a call that must not be made twice.
	once bool
	// keepsResult means that the task stays in Redis when it is done.
	keepsResult bool
	// callback follows the task when it ends, unless it is nil.
	callback *queue.Callback
	// allowance is taken with the task, for its requests.
	allowance limit.Need
	// err is why the rules gave no needs, or the limiter can never admit them. A task that runs
	// with one had a rule that panicked, and asynq retries it as it would after a handler's panic.
	err  error
	fate fate
	// lookAgainAt is when to apply the rules again to a task that awaits its rule, when the wait for a worker that knows its type ends, or when its hours open.
	lookAgainAt int64
	// startBy is when it expires or its hours close.
	startBy int64
	// newExpiry is set if Redis has another, and membership if the task joins.
	newExpiry  *queue.Expiry
	membership *queue.Membership
	// weight is that of the task at the gate where it was claimed, or 0 if its limits have no weights.
	weight float64

	// seat is its hold on a slot until the commit. If it may have none, slotGate is where it is to wait.
	seat     *seat
	slotGate queue.Gate

	verdict    admit.Verdict
	admittedAt time.Time
	// opensAt is when its tokens open, if they were taken ahead.
	opensAt time.Time
}

func (c *candidate) noteVerdict(v admit.Verdict) {
	c.verdict, c.admittedAt = v, time.Now()
	c.opensAt = c.admittedAt.Add(v.Admission.OpensIn())
}

// laneFor names the lane of a task with these needs, which is zero if it has none.
func laneFor(needs []limit.Need) queue.Lane {
	gates := make([]queue.Gate, len(needs))
	for i, need := range needs {
		gates[i] = queue.GateOf(need.Limit, need.Key)
	}
	if limit.AnyUrgent(needs) {
		return queue.LaneOf(gates...).Urgent()
	}
	return queue.LaneOf(gates...)
}

func (c *candidate) limited() bool { return c.fate == runs && c.err == nil && len(c.needs) > 0 }

// ownLane gives the lane that the task's needs name. The round calls it before it shares the task with any other goroutine.
func (c *candidate) ownLane() queue.Lane {
	if c.laneOfNeeds.IsZero() && len(c.needs) > 0 {
		c.laneOfNeeds = laneFor(c.needs)
	}
	return c.laneOfNeeds
}

// lane gives the lane that the task belongs in. It is not the one that it is in, if its payload or the rules have changed.
func (c *candidate) lane() queue.Lane {
	switch lane := c.ownLane(); {
	case c.isEarly && (lane == c.Lane.Plain() || c.isSnoozed()):
		return c.Lane
	case lane.IsZero():
		return queue.NoLimitLane(c.taskType)
	case c.typeIsHeld:
		return lane.Failing(c.taskType)
	case lane == c.Lane.Plain() && c.Lane.FailingType() == "" && !c.waitsAlone():
		return c.Lane
	case c.wasUnknown():
		return lane.OfType(c.taskType)
	default:
		return lane
	}
}

func (c *candidate) taskNeeds() admit.TaskNeeds {
	needs := admit.TaskNeeds{Needs: c.needs, Allowance: c.allowance, Place: c.Place, HasFailed: c.hasFailed || c.Hold.Refusals > 0}
	if c.typeIsHeld {
		needs.HeldType = c.taskType
	}
	return needs
}

// lacked gives what the task's requests lacked when it was deferred.
func (c *candidate) lacked() (need limit.Need) {
	if c.Lane.IsZero() && c.Hold == (queue.Hold{}) { // it has never been parked
		return need
	}
	gate, tokens := c.Hold.AllowanceAt, c.Hold.Allowance
	if awaited, found := c.lane().Awaited(); found && tokens == 0 {
		gate, tokens = awaited, 1
	}
	need.Limit, need.Key = gate.Split()
	need.Cost = tokens
	return need
}

// tokensAt gives what the task takes at a gate.
func (c *candidate) tokensAt(gate queue.Gate) float64 {
	name, key := gate.Split()
	var tokens int64
	for _, need := range c.needs {
		if need.Limit == name && need.Key == key {
			tokens += need.Cost
		}
	}
	if c.allowance.Limit == name && c.allowance.Key == key {
		tokens += c.allowance.Cost
	}
	return float64(max(tokens, 1))
}
