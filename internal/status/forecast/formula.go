package forecast

import (
	"cmp"
	"math"
	"slices"
)

// A lane is tasks that start in order, and need the same resources.
type lane struct {
	tasks float64
	// copies is how many lanes this one stands for, where there are too many to read.
	copies    float64
	urgent    bool
	queueName string
	// weighted means that its limits have weights.
	weighted bool
	uses     []*use
	// from is in how many seconds a pause lets its first task start, and pausedBy is that pause.
	from     float64
	pausedBy cause
	// end is in how many seconds its last task starts.
	end float64
	// untimed is how many seconds slots might take over its tasks, if their run time is not known.
	untimed float64
	// stop, if it has a note, is why nothing tells when its tasks start. doubt is why they may start later than end.
	stop, doubt obstacle
}

// An obstacle holds a lane in a way that the formula cannot count.
type obstacle struct {
	cause
	note string
}

const noteUntimed = "it depends on how long tasks run, and too few have been timed"

// A resource is one thing that lanes take turns at: a window of a key, a learnt rate or a set of slots.
type resource struct {
	cause cause
	supply
	uses []*use

	// least is the least work that a task has here, and from is when the first lane can begin.
	least, from float64
	// ends has the seconds until each level at which a lane has no task left.
	ends map[level]float64
}

// A use is what each task of a lane asks of a resource.
type use struct {
	*resource
	lane *lane
	// work is in tokens, or in seconds of a slot. turn is how far a task raises the lane's level.
	work, turn float64
	// copies is how many of the lane's copies use this very resource.
	copies float64
	// The lane's other resources admit atOnce tasks at first, and the last one after elsewhere seconds.
	atOnce, elsewhere float64
}

// A level is how far the turns at a resource have got. Urgent lanes have all their turns first.
type level struct {
	urgent bool
	turns  float64
}

func (l *lane) use(r *resource, work, turn, copies float64) {
	u := &use{resource: r, lane: l, work: work, turn: turn, copies: copies}
	l.uses, r.uses = append(l.uses, u), append(r.uses, u)
}

func (u *use) levelOf(rank float64) level { return level{u.lane.urgent, rank * u.turn} }

// tasksBy gives how many of the lane's tasks have had their turn at a level, if that is reached at a time.
// A lane that something else holds back leaves its turns to the others.
func (u *use) tasksBy(at level, seconds float64) float64 {
	l := u.lane
	tasks := l.tasks
	switch {
	case seconds < l.from, at.urgent && !l.urgent:
		return 0
	case at.urgent == l.urgent:
		tasks = min(tasks, at.turns/u.turn)
	}
	if seconds < u.elsewhere {
		tasks = min(tasks, u.atOnce+(l.tasks-u.atOnce)*(seconds-l.from)/(u.elsewhere-l.from))
	}
	return tasks
}

// secondsTo gives when the resource has served every lane up to a level.
// That work depends on the time, so it starts with all of it and corrects downward.
func (r *resource) secondsTo(at level) float64 {
	if seconds, known := r.ends[at]; known {
		return seconds
	}
	const mostCorrections, closeEnough = 50, 0.999
	seconds := never
	for range mostCorrections {
		var work float64
		for _, u := range r.uses {
			work += u.tasksBy(at, seconds) * u.work * u.copies
		}
		before := seconds
		if seconds = r.secondsFor(work, r.least, r.from); seconds >= closeEnough*before {
			break
		}
	}
	return seconds
}

// alone gives when the resource would admit so many tasks if the lane had it to itself.
func (u *use) alone(tasks float64) float64 { return u.secondsFor(tasks*u.work, u.work, u.lane.from) }

// shared gives when the resource admits the task at a rank. The lane's rivals are then up to the same
// level, less the share of a turn by which they are behind it.
func (u *use) shared(rank, early float64) float64 {
	return max(u.alone(rank), u.secondsTo(u.levelOf(rank-early)))
}

// startOf gives in how many seconds the task at a rank starts, counting from 1.
func (l *lane) startOf(rank, early float64) float64 {
	seconds := l.from
	for _, u := range l.uses {
		seconds = max(seconds, u.shared(rank, early))
		// A lane cannot make up for the time that it lost to rivals. Once they have gone, it still has its own pace.
		for at, reached := range u.ends {
			if left := rank - at.turns/u.turn; left > 0 && at.urgent == l.urgent {
				seconds = max(seconds, reached+l.fastest(left))
			} else if at.urgent && !l.urgent && u.cause.reason != Slots {
				seconds = max(seconds, reached+l.fastest(rank))
			}
		}
	}
	return seconds
}

// fastest gives the least seconds in which so many tasks can start.
func (l *lane) fastest(tasks float64) (seconds float64) {
	for _, u := range l.uses {
		seconds = max(seconds, (tasks*u.work-u.burst)/u.rate)
	}
	return seconds
}

// solve sets the end of each lane. What a lane takes of one resource depends on how fast its others let it go.
// So the first pass supposes that it has those to itself, and the second uses the times from the first.
func solve(lanes []*lane) {
	resources := map[*resource]bool{}
	for _, l := range lanes {
		for _, u := range l.uses {
			resources[u.resource] = true
		}
	}
	for r := range resources {
		r.evenOutQueues()
	}
	pass := func(secondsAt func(*use) float64) {
		for _, l := range lanes {
			l.noteElsewhere(secondsAt)
		}
		for r := range resources {
			r.findEnds()
		}
	}
	pass(func(u *use) float64 { return u.alone(u.lane.tasks) })
	pass(func(u *use) float64 { return u.shared(u.lane.tasks, 0) })
	for _, l := range lanes {
		if l.end = l.startOf(l.tasks, 0); l.untimed > l.end {
			l.doubt.note = cmp.Or(l.doubt.note, noteUntimed)
		}
	}
}

// evenOutQueues gives each queue the same share, however many lanes it has. Workers do so unless tenants have weights.
func (r *resource) evenOutQueues() {
	lanes := map[string]float64{}
	for _, u := range r.uses {
		if u.lane.weighted {
			return
		}
		lanes[u.lane.queueName] += u.copies
	}
	for _, u := range r.uses {
		u.turn *= max(lanes[u.lane.queueName], 1)
	}
}

func (l *lane) noteElsewhere(secondsAt func(*use) float64) {
	for _, u := range l.uses {
		u.atOnce, u.elsewhere = l.tasks, 0
	}
	for _, other := range l.uses {
		seconds := secondsAt(other)
		for _, u := range l.uses {
			if u != other && seconds > u.elsewhere {
				u.atOnce, u.elsewhere = min(other.burst/other.work, l.tasks), seconds
			}
		}
	}
}

func (r *resource) findEnds() {
	r.least, r.from, r.ends = math.Inf(1), math.Inf(1), map[level]float64{}
	for _, u := range r.uses {
		r.least, r.from = min(r.least, u.work), min(r.from, u.lane.from)
	}
	for _, u := range r.uses {
		at := u.levelOf(u.lane.tasks)
		r.ends[at] = r.secondsTo(at)
	}
}

// holder gives what holds the lane longest. Its reason is empty if nothing does.
func (l *lane) holder() cause {
	switch {
	case l.stop.note != "":
		return l.stop.cause
	case l.pausedBy.reason != "" && l.from >= l.end/2 && l.doubt.reason != NoWorkers:
		return l.pausedBy
	case l.doubt.reason != "":
		return l.doubt.cause
	case len(l.uses) == 0 || l.end == 0:
		return cause{}
	}
	return slices.MaxFunc(l.uses, func(a, b *use) int { return cmp.Compare(a.shared(l.tasks, 0), b.shared(l.tasks, 0)) }).cause
}
