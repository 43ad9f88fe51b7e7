package dispatch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/turns"
)

const (
	maxWidth = maxSlotsPerRound
	// A gate is open when its keys have room for this many more tasks, and twice what the round took.
	openRoom = 16
)

// group is tasks that go to the limiter together, in order: those of one gate, or the pending
// tasks of one lane. Groups go side by side, so a key that is slow to answer delays only its own.
type group struct {
	gate queue.Gate // zero for pending tasks
	open bool
	// slots is how many of its round's slots the group has.
	slots int
	tasks []*candidate
	// head is set if they are the oldest pending tasks of a lane that can hold them.
	head *laneHead
	// hasMore means that others wait behind them at the gate, and hasOtherLanes that some are in none of their lanes.
	hasMore, hasOtherLanes bool
	// beforeMore has the last of them in each lane that goes on.
	beforeMore []*candidate
	// leftSome means that some tasks became surplus, since they may have no slot just yet.
	leftSome bool
	// lostSeats means that the limiter was so slow that the tasks' seats went to others.
	lostSeats bool
	// weight is that of all the lanes at the gate, or 0 if their tenants have no weights.
	weight float64

	// Claimed tasks that do not go to the limiter: those beyond the slots, and those in the wrong lane.
	surplus, misplaced []*candidate
	// early are tasks that wait alone, and whose time has not come.
	early []*candidate
	// postponed are those whose rule has failed for now.
	postponed []*candidate
	// unknown are those whose type this worker does not know.
	unknown []*candidate
	// outOfHours are those whose type may not start now, and joining those that have yet to join their sequences.
	outOfHours, joining []*candidate
	// ending are those that are archived without running.
	ending []*candidate
}

// setAside counts the tasks that leave their lanes without going to the limiter.
func (g *group) setAside() int {
	return len(g.misplaced) + len(g.unknown) + len(g.ending) + len(g.outOfHours) + len(g.joining) + len(g.postponed)
}

// groupAtGate puts the claimed tasks of a gate in order. examine applies the rules to a task.
func groupAtGate(claim lanes.GateClaim, examine func(lanes.Task) *candidate) *group {
	g := &group{gate: claim.Gate, open: claim.Open, slots: claim.Quota}
	var atGate []*laneAtGate
	for _, claimed := range claim.Lanes {
		l := &laneAtGate{turn: turns.Turn(claimed.Turn), hasMore: claimed.HasMore}
		ruleFailed := false
		for _, task := range claimed.Tasks {
			if ruleFailed { // it would probably fail for all of them
				g.surplus = append(g.surplus, &candidate{Task: task, from: claimed.Lane})
				continue
			}
			c := examine(task)
			switch c.from = claimed.Lane; {
			case c.fate == awaitsRule:
				own, _ := c.ruleLane()
				g.postponed, ruleFailed, l.hasMore = append(g.postponed, c), c.lack() == "" || c.from == own, false
			case c.fate == ends: // the other lanes need not wait for any more of them
				g.ending, l.hasMore = append(g.ending, c), false
			case c.fate == awaitsHours:
				g.outOfHours, l.hasMore = append(g.outOfHours, c), false
			case c.fate == joins:
				g.joining = append(g.joining, c)
			case c.limited() && c.lane() != c.from:
				g.misplaced = append(g.misplaced, c)
				// Those that left such a lane earlier need not wait for the rest.
				l.hasMore = l.hasMore && !c.wasUnknown() && c.from.FailingType() == ""
			case c.isEarly:
				g.early = append(g.early, c)
			case c.fate == awaitsType:
				g.unknown, l.hasMore = append(g.unknown, c), false
			default:
				l.tasks = append(l.tasks, c)
			}
		}
		atGate = append(atGate, l)
	}
	g.tasks = inTurnOrder(claim.Gate, atGate, turns.Turn(claim.NextTurn), claim.Quota)
	if slices.ContainsFunc(g.tasks, func(c *candidate) bool { return c.weight > 0 }) {
		g.weight = claim.Weight
	}
	lastOf := map[queue.Lane]*candidate{}
	for _, c := range g.tasks {
		lastOf[c.from] = c
	}
	g.hasOtherLanes = !math.IsInf(claim.NextTurn, 1)
	for i, l := range atGate {
		g.surplus = append(g.surplus, l.tasks...)
		if goesOn, last := l.hasMore || len(l.tasks) > 0, lastOf[claim.Lanes[i].Lane]; goesOn && last != nil {
			g.beforeMore = append(g.beforeMore, last)
		} else if goesOn {
			g.hasOtherLanes = true
		}
	}
	g.hasMore = g.hasOtherLanes || len(g.beforeMore) > 0
	return g
}

func (c *candidate) waitsAlone() bool {
	lane, _ := c.Lane.Alone(c.ID)
	return c.Lane == lane
}

// groupPending makes a group for each lane among the first pending tasks. Tasks with no limits are one group.
func groupPending(tasks []*candidate, quota int) (groups []*group) {
	byLane := map[queue.Lane]*group{}
	for i, c := range tasks {
		var lane queue.Lane
		if i < quota && c.limited() {
			lane = c.lane()
		}
		g := byLane[lane]
		if g == nil {
			g = &group{}
			byLane[lane], groups = g, append(groups, g)
		}
		switch {
		case c.fate == awaitsRule:
			g.postponed = append(g.postponed, c)
		case c.fate == awaitsType:
			g.unknown = append(g.unknown, c)
		case c.fate == ends:
			g.ending = append(g.ending, c)
		case c.fate == awaitsHours:
			g.outOfHours = append(g.outOfHours, c)
		case i < quota && c.fate != joins: // a search sees to that
			g.tasks, g.slots = append(g.tasks, c), g.slots+1
		default:
			g.surplus = append(g.surplus, c)
		}
	}
	return groups
}

func (c *candidate) refused() bool { return c.verdict.Refusal.Refused() }

// gateOf gives the gate where a lane waits after a refusal of its first task.
func gateOf(refusal limit.Refusal) queue.Gate {
	gate := queue.GateOf(refusal.Limit, refusal.Key)
	if refusal.Type != "" {
		return gate.Failing(refusal.Type)
	}
	if refusal.LighterFits {
		return gate.Side(refusal.Cost)
	}
	return gate
}

// decision is one commit in the making. tasks[i] is the subject of commit.Moves[i].
type decision struct {
	commit lanes.Commit
	tasks  []*candidate
	// slotsLeft is how many more tasks may be started.
	slotsLeft int
	// stopping means that the worker stops, and so leaves tasks as it found them.
	stopping bool
	// leftSome is that of any of its groups.
	leftSome bool
	// discount is how much less the started tasks count against their queue's share, for their weights.
	discount float64
	// refusals are the gates that refused a task, with the time at which each is to be tried again.
	refusals map[queue.Gate]int64
	// kept are the gates that this worker comes back to before they are due for others, and when.
	kept      map[queue.Gate]int64
	roundTrip time.Duration

	now  int64
	pace func(...limit.Need) time.Duration
}

// add turns the verdicts on a group's tasks into moves.
func (d *decision) add(g *group) {
	d.commit.Moves = slices.Grow(d.commit.Moves, len(g.tasks)+len(g.surplus)) // a move is large
	for _, c := range g.misplaced {
		d.parkUnasked(c)
	}
	for _, c := range g.postponed {
		if lane, gate := c.ruleLane(); lane == c.from {
			d.move(c, lanes.Move{Action: lanes.Leave})
		} else {
			d.move(c, lanes.Move{Action: lanes.Park, Parking: lanes.Parking{Lane: lane, Gate: gate, Due: c.lookAgainAt}})
		}
	}
	for _, c := range g.ending {
		d.end(c)
	}
	for _, c := range g.outOfHours {
		d.parkUntilOpen(c)
	}
	for _, c := range g.joining {
		d.join(c)
	}
	for _, c := range g.unknown {
		d.setAside(c, g.gate)
	}
	for _, c := range slices.Concat(g.surplus, g.early) {
		m := lanes.Move{Action: lanes.Leave}
		if g.leftSome && g.gate.IsZero() && c.limited() { // other workers may park younger tasks before it is claimed again
			m.Lane = c.lane()
		}
		d.move(c, m)
	}
	for _, c := range g.tasks {
		switch {
		case c.refused() && g.gate.IsZero():
			gate, due := d.noteRefusal(c)
			d.move(c, lanes.Move{Action: lanes.Park, Parking: lanes.Parking{Lane: c.lane(), Gate: gate, Due: due, Pace: d.pace(c.needs...)}})
		case d.slotsLeft == 0 && g.head != nil && !d.stopping:
			// Later rounds may have parked younger tasks, and a task that is left pending would lose its place to them.
			d.parkUnasked(c)
		case c.refused() || d.slotsLeft == 0:
			d.move(c, lanes.Move{Action: lanes.Leave})
		default:
			d.slotsLeft--
			d.discount += 1 - 1/cmp.Or(g.weight, 1)
			d.start(c, g.gate)
		}
	}
	if !g.gate.IsZero() {
		d.endClaimOn(g)
	}
}

func (d *decision) start(c *candidate, gate queue.Gate) {
	m := lanes.Move{Action: lanes.Start, Parking: lanes.Parking{Gate: gate}, Tokens: c.tokensAt(gate), Weight: c.weight, Once: c.once, KeepsResult: c.keepsResult}
	if c.limited() {
		m.Lane = c.lane()
	}
	d.move(c, m)
}

func (d *decision) parkUnasked(c *candidate) {
	d.move(c, lanes.Move{Action: lanes.Park, Parking: c.unaskedParking(d.now, d.pace(c.needs...))})
}

// unaskedParking sends a task to its lane. If that has no gate yet, its first one is tried at once.
func (c *candidate) unaskedParking(now int64, pace time.Duration) lanes.Parking {
	lane := c.lane()
	return lanes.Parking{Lane: lane, Gate: lane.WaitsAt(lane.Gates()[0]), Due: now, Pace: pace}
}

func (d *decision) move(c *candidate, m lanes.Move) {
	m.Task, m.From, m.Expiry, m.Callback = c.Task, c.from, c.newExpiry, c.callback
	if m.Action == lanes.Park || m.Action == lanes.ParkBehind || m.Action == lanes.Join {
		m.Asks, m.Type = c.asks(), c.taskType
	}
	d.commit.Moves, d.tasks = append(d.commit.Moves, m), append(d.tasks, c)
}

// asks gives the task's costs and tiers, which its lane keeps for forecasts.
func (c *candidate) asks() (asks queue.Asks) {
	for _, need := range c.needs {
		asks = asks.With(queue.Ask{Limit: need.Limit, Cost: float64(max(need.Cost, 1)), Tier: need.Tier})
	}
	return asks
}

// refusedAt gives the gate where the task's lane is to wait.
func (c *candidate) refusedAt() queue.Gate {
	return cmp.Or(c.slotGate, c.lane().WaitsAt(gateOf(c.verdict.Refusal)))
}

func (d *decision) noteRefusal(c *candidate) (gate queue.Gate, due int64) {
	gate, due = c.refusedAt(), d.now+c.verdict.Refusal.RetryAfter.Microseconds()
	if d.refusals == nil {
		d.refusals = map[queue.Gate]int64{}
	}
	d.refusals[gate] = due
	return gate, due
}

// endClaimOn says when the gate is due again and how wide, and sends each lane that another gate refused to that one.
func (d *decision) endClaimOn(g *group) {
	var passed, soon int
	room := int64(limit.MaxCost)
	update := lanes.GateUpdate{Gate: g.gate, Due: d.now}
	for _, c := range g.early {
		if _, own := c.Lane.Alone(c.ID); own == g.gate {
			update.Due = c.Hold.NotBefore
		} else {
			d.commit.Lanes = append(d.commit.Lanes, lanes.LaneMove{Lane: c.from, From: g.gate, To: own, Due: c.Hold.NotBefore})
		}
	}
	for _, c := range g.outOfHours {
		if to := c.hoursParking(); to.Gate == g.gate {
			update.Due = to.Due
		}
	}
	for _, c := range g.postponed {
		switch ruleLane, _ := c.ruleLane(); {
		case c.from == ruleLane:
			update.Due = c.lookAgainAt
		case c.lack() != "": // which says nothing of the tasks behind it
		default: // a long failure must not take the lane's tasks one by one
			d.rest(c.from, &update, rulePause)
		}
	}
	gateRefused, stoppedLanes, sideGates := false, map[queue.Lane]bool{}, map[queue.Gate]bool{}
	for _, c := range g.tasks {
		soon = int(min(c.verdict.Prospects.Room, maxWidth))
		if !c.refused() {
			passed++
			if c.limited() {
				room = min(room, c.verdict.Room)
			}
			continue
		}
		// A key's refusal of a heavy task is also given to all the tasks behind it, and says nothing about those.
		refuser := c.refusedAt()
		if stoppedLanes[c.from] || sideGates[refuser] {
			stoppedLanes[c.from] = true
			continue
		}
		stoppedLanes[c.from], sideGates[refuser] = true, c.verdict.Refusal.LighterFits
		if _, due := d.noteRefusal(c); refuser != g.gate {
			forSlot := c.verdict.Refusal.Reason == limit.ReasonConcurrency
			forRoom := forSlot || c.verdict.Refusal.Reason == limit.ReasonRate
			d.commit.Lanes = append(d.commit.Lanes, lanes.LaneMove{Lane: c.from, From: g.gate, To: refuser, Due: due, ForSlot: forSlot, ForRoom: forRoom})
		} else if !gateRefused {
			update.Due, gateRefused = due, true
		}
	}
	switch {
	case gateRefused: // unless the limiter knows, the next opening is likely to be as large as this one
		update.Width = widthFor(cmp.Or(soon, passed) + 1)
	case len(g.tasks) == 0 && g.leftSome: // nothing was learnt, so the width stays
	case passed > 0 && room >= int64(max(openRoom, 2*passed)):
		update.Width = lanes.Width{Open: true}
	default:
		update.Width = widthFor(max(soon+1, 2*(len(g.tasks)+g.setAside())))
	}
	if gateRefused && g.tasks[0].verdict.Prospects.IsSpacing && !d.stopping {
		update.Due = d.keep(g.gate, update.Due)
	}
	if g.gate.Kind == queue.ForType {
		update.Due = d.nextLookAt(g)
		if update.Width.Open { // which would leave it due
			update.Width = widthFor(maxWidth)
		}
	}
	d.commit.Gates = append(d.commit.Gates, update)
}

// rest has a lane wait at a side gate, so that the others at its gate go on.
func (d *decision) rest(lane queue.Lane, at *lanes.GateUpdate, pause time.Duration) {
	if aside, due := lane.WaitsAt(at.Gate.Side(0)), d.now+pause.Microseconds(); aside == at.Gate {
		at.Due = due
	} else {
		d.commit.Lanes = append(d.commit.Lanes, lanes.LaneMove{Lane: lane, From: at.Gate, To: aside, Due: due})
	}
}

// keep is for a gate whose calls this worker is spacing. Each change of workers would waste the doubt in the
// shared clock, so it gives a later time for the others, which serves if this one does not come back.
func (d *decision) keep(gate queue.Gate, due int64) (dueForOthers int64) {
	const slack = 5 * time.Millisecond
	if d.kept == nil {
		d.kept = map[queue.Gate]int64{}
	}
	d.kept[gate] = due
	return max(due, d.now+2*d.roundTrip.Microseconds()) + (d.roundTrip + slack).Microseconds()
}

func widthFor(tasks int) lanes.Width {
	return lanes.Width{Tasks: min(max(tasks, lanes.DefaultWidth.Tasks), maxWidth)}
}
