package dispatch

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

// This file has the rule by which a worker's slots are shared, with no I/O and no clock. slot_wait.go applies it.
//
// A flow is a queue's tasks of one type with the same keys. What it may take depends on how its tasks have done on this worker:
//
//   - A suspect flow takes another slot only while it holds less than slotsPerFree times those that would stay free.
//     This is Choudhury and Hahne's dynamic threshold. Suspects count together, so that several leave as much as one.
//   - Any other flow may take all slots but the last, which is for a flow that has none.
//   - A flow whose slots are turning over is in nobody's way, and may take the last too.
//
// A type that many flows hold slots for leaves the last one to other types.

const (
	// A worker with fewer slots than this has none to spare.
	fewestSharedSlots = 5
	slotsPerFree      = 4
	// manyFlows is how many flows it takes to blame their type.
	manyFlows = 4

	// A run that is shorter than quickRun keeps nobody waiting for long, however it ends.
	quickRun = time.Second
	// moment is how long it takes to tell that slots are not turning over.
	moment = 300 * time.Millisecond
	// companyLasts is how long a flow is expected back after another has followed it.
	companyLasts = time.Minute
	// idleFlowsKept bounds the memory. A flow that is forgotten is a suspect until a task of it has ended.
	idleFlowsKept = 10_000
)

// MostSlots gives how many of a worker's slots one flow can hold, if its tasks run for so long. A length of 0 means that none has ended.
func MostSlots(slots int64, run time.Duration) int64 {
	switch {
	case slots < fewestSharedSlots || run > 0 && run < quickRun:
		return slots
	case run > 0:
		return slots - 1
	default:
		return int64(math.Ceil(float64(slots-1) * slotsPerFree / (slotsPerFree + 1)))
	}
}

// A flow is named by the slot gate at which it waits when it is itself to blame.
type flow struct {
	queue *queueState
	gate  queue.Gate
}

// A seat is one task's hold on a slot, from just before the limiter is asked.
type seat struct {
	flow     *usage
	taskType *typeUsage
	// isTrial means that the flow was a suspect when it took the seat.
	isTrial bool
	since   time.Time
}

// usages gives all that the seat counts in.
func (s *seat) usages() []*usage {
	if s.isTrial {
		return []*usage{s.flow, &s.taskType.all, &s.taskType.trials}
	}
	return []*usage{s.flow, &s.taskType.all}
}

// typeUsage has a type's trials apart, since flows that do well say nothing of those that have yet to show it.
type typeUsage struct {
	all, trials usage
	// flows counts those that have seats.
	flows int
}

// usage is what a flow or a type holds, and how its last tasks did.
type usage struct {
	seats []*seat // oldest first

	hasRun bool
	// wentWell means that the last run was quick, or did its work.
	wentWell, wasQuick bool
	// usualRun is the longest of the recent runs that went well.
	usualRun, lastRun time.Duration
	// quickEnds counts the quick runs that have ended within a moment of each other, the last at quickEndAt.
	quickEnds  int
	quickEndAt time.Time
}

// isSuspect tells whether the tasks may hang: none has ended yet, the last did not go well, or half are overdue.
func (u *usage) isSuspect(now time.Time) bool {
	if !u.wentWell {
		return true
	}
	return len(u.seats) > 0 && now.Sub(u.seats[(len(u.seats)-1)/2].since) > moment+2*u.usualRun
}

// turnsOver tells whether as many slots as it holds have just been freed by quick runs.
func (u *usage) turnsOver(now time.Time) bool {
	return now.Sub(u.quickEndAt) < moment && u.quickEnds >= len(u.seats) && !u.isSuspect(now)
}

// hasJustBegun tells whether it is too early to say that its slots are not turning over.
func (u *usage) hasJustBegun(now time.Time) bool {
	return len(u.seats) > 0 && now.Sub(u.seats[0].since) < moment
}

func (u *usage) noteRun(length time.Duration, didItsWork bool, now time.Time) {
	u.hasRun, u.wasQuick, u.lastRun = true, length < quickRun, length
	if u.wasQuick {
		if now.Sub(u.quickEndAt) >= moment {
			u.quickEnds = 0
		}
		u.quickEnds, u.quickEndAt = u.quickEnds+1, now
	}
	if u.wentWell = u.wasQuick || didItsWork; u.wentWell {
		u.usualRun = max(length, u.usualRun-u.usualRun/8)
	}
}

// shares knows who holds a worker's slots. It is guarded by d.mu.
type shares struct {
	slots, taken int
	flows        map[flow]*usage
	types        map[string]*typeUsage
	// seated are the flows that have seats.
	seated map[*usage]struct{}

	latest flow
	// companyAt is when a slot last went to another flow than the one before it.
	companyAt time.Time
	lastEndAt time.Time
}

func newShares(slots int) *shares {
	return &shares{slots: slots, flows: map[flow]*usage{}, types: map[string]*typeUsage{}, seated: map[*usage]struct{}{}}
}

func (s *shares) free() int { return s.slots - s.taken }

// A slotRefusal says where a task is to wait for a slot. The zero value is no refusal.
type slotRefusal struct {
	gate queue.Gate
	// mayPass means that the slots which stand in the way were taken just now, and may be about to turn over.
	mayPass bool
}

// refusal tells whether a flow may take one of so many free slots. parked means that its task is in a lane already.
func (s *shares) refusal(f flow, free int, parked bool, now time.Time) slotRefusal {
	if s.slots < fewestSharedSlots || free > 2 && s.slots-free < slotsPerFree*(free-1) {
		return slotRefusal{}
	}
	own, ofType := usageOf(s.flows, f), usageOf(s.types, f.gate.Name)
	suspect, isLast := own.isSuspect(now), free <= 1
	// Lanes take turns at their type's gate. A flow waits at its own if that could open at another time.
	inTurn := queue.SlotGate(f.gate.Name, queue.Lane{})
	if !suspect && keptByType(ofType, true, now) > 1 {
		inTurn = f.gate
	}

	switch {
	case suspect && !own.isNew() && s.heldBySuspects(own, now) >= max(slotsPerFree*(free-1), 1):
		return slotRefusal{gate: f.gate, mayPass: own.hasJustBegun(now)}
	case own.turnsOver(now):
		// Its calls could all hang from now on. But to park a quick pending backlog would cost more than one slot does.
		if parked && len(own.seats) >= s.slots-1 && now.Sub(s.companyAt) < companyLasts {
			// Moving a lane takes a few round trips, and the quickest tasks have ended by then.
			return slotRefusal{gate: f.gate, mayPass: own.usualRun < shortestPoll+8*f.queue.view.roundTrip}
		}
	case isLast && len(own.seats) > 0:
		return slotRefusal{gate: inTurn, mayPass: own.hasJustBegun(now)}
	case free <= keptByType(ofType, suspect, now):
		return slotRefusal{gate: inTurn, mayPass: ofType.all.hasJustBegun(now)}
	}
	return slotRefusal{}
}

// isNew tells whether the flow has yet to be tried.
func (u *usage) isNew() bool { return !u.hasRun && len(u.seats) == 0 }

// usageOf adds nothing to the map.
func usageOf[K comparable, U any](known map[K]*U, name K) *U {
	if u := known[name]; u != nil {
		return u
	}
	return new(U)
}

// heldBySuspects counts a suspect's slots and those of the others. Each other counts
// only up to what this one would hold, so that a large one does not shut out a small one.
func (s *shares) heldBySuspects(own *usage, now time.Time) (held int) {
	for u := range s.seated {
		if u.isSuspect(now) {
			held += min(len(u.seats), len(own.seats)+1)
		}
	}
	return held
}

// keptByType gives how many slots a flow has to leave free on account of its type. Suspects leave
// a second one for the type's flows that do well, unless earlier trials have only been slow.
func keptByType(ofType *typeUsage, flowIsSuspect bool, now time.Time) int {
	alike := &ofType.all
	if flowIsSuspect {
		alike = &ofType.trials
	}
	switch {
	case ofType.flows < manyFlows || alike.turnsOver(now):
		return 0
	case !flowIsSuspect && len(ofType.all.seats)-len(ofType.trials.seats) < manyFlows: // the fault is with the suspects
		return 0
	case flowIsSuspect && (alike.wasQuick || alike.isSuspect(now)):
		return 2
	default:
		return 1
	}
}

// opens tells whether a slot gate is worth a claim. If it is, its first task will not be sent back to it.
func (s *shares) opens(q *queueState, gate queue.Gate, free int, now time.Time) bool {
	if gate != queue.SlotGate(gate.Name, queue.Lane{}) {
		return s.refusal(flow{q, gate}, free, true, now).gate.IsZero()
	}
	ofType := usageOf(s.types, gate.Name)
	return s.slots < fewestSharedSlots || ofType.flows == 0 || free > max(keptByType(ofType, true, now), 1)
}

func (s *shares) take(f flow, now time.Time) *seat {
	if len(s.flows) > s.slots+idleFlowsKept {
		maps.DeleteFunc(s.flows, func(_ flow, u *usage) bool { return len(u.seats) == 0 })
		maps.DeleteFunc(s.types, func(_ string, u *typeUsage) bool { return u.flows == 0 })
	}
	if s.latest != f && s.latest != (flow{}) {
		s.companyAt = now
	}
	own, ofType := usageOf(s.flows, f), usageOf(s.types, f.gate.Name)
	s.latest, s.flows[f], s.types[f.gate.Name] = f, own, ofType
	if len(own.seats) == 0 {
		s.seated[own] = struct{}{}
		ofType.flows++
	}
	taken := &seat{flow: own, taskType: ofType, isTrial: own.isSuspect(now), since: now}
	for _, u := range taken.usages() {
		u.seats = append(u.seats, taken)
	}
	s.taken++
	return taken
}

// giveBack frees a seat, and learns nothing from it.
func (s *shares) giveBack(freed *seat) {
	for _, u := range freed.usages() {
		i := slices.Index(u.seats, freed)
		u.seats = slices.Delete(u.seats, i, i+1)
	}
	if len(freed.flow.seats) == 0 {
		delete(s.seated, freed.flow)
		freed.taskType.flows--
	}
	s.taken--
}

// ended frees the seat of a task that has run.
func (s *shares) ended(freed *seat, didItsWork bool, now time.Time) {
	s.giveBack(freed)
	s.lastEndAt = now
	for _, u := range freed.usages() {
		u.noteRun(now.Sub(freed.since), didItsWork, now)
	}
}
