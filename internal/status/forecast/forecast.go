// Package forecast tells when waiting tasks will start. Every time that Sluice shows for a backlog comes from here.
//
// Lanes that share a resource take turns at it, by tokens over weight. So a task has its turn when the resource
// has served its lane up to that task, and every other lane up to the same level:
//
//	work = Σ min(the lane's tokens, level × the lane's weight)
//
// The resource's rate turns that work into a time, and the task starts at the latest of those times over its limits
// and the workers' slots. formula.go has this, with no I/O. A [Reader] gets the totals for it from Redis.
package forecast

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/rules"
)

var never = math.Inf(1)

const notePending = "pending tasks have yet to get in line at their limits"

// An Estimate is when the last of some tasks will start, if no more arrive.
type Estimate struct {
	// At is zero if no time can be told.
	At      time.Time
	AtLeast bool
	// Note says why At is a lower bound or zero, or which tasks it leaves out.
	Note string
}

// A Forecast gives times and counts that agree with each other. It is safe for concurrent use.
type Forecast struct {
	now     time.Time
	lines   []*line
	byLimit map[string][]*line
	byKey   map[queue.Gate][]*line
	queues  map[string]*queueState
}

// A line is a lane of the formula, with what it stands for. A queue's pending tasks are one too.
type line struct {
	lane
	queue *queueState
	name  queue.Lane
	// copiesAt has the keys that it passes, and how many of its copies pass each.
	copiesAt map[queue.Gate]float64
	pending  bool
	// apart means that its tasks wait for their rules, a handler or a policy, which status shows apart. heldBy is the policy's gate.
	apart  bool
	heldBy queue.Gate
	// policies are those that its tasks may have.
	policies []*rules.Policy
}

// A part is the tasks of a line up to one that starts after so many seconds.
type part struct {
	*line
	seconds float64
}

func whole(lines []*line) []part {
	parts := make([]part, len(lines))
	for i, l := range lines {
		parts[i] = part{l, l.end}
	}
	return parts
}

// latest gives the latest start among the parts, and the line that it is in.
// Tasks whose wait has no end are left out and named, unless they are the greater number.
func (f *Forecast) latest(parts []part) (e Estimate, last *line) {
	var seconds, moving, stopped float64
	var longestStopped *line
	for _, p := range parts {
		if p.stop.note != "" {
			if stopped += p.tasks * p.copies; longestStopped == nil || p.tasks > longestStopped.tasks {
				longestStopped = p.line
			}
			continue
		}
		if moving += p.tasks * p.copies; last == nil || p.seconds > seconds {
			seconds, last = p.seconds, p.line
		}
		e.Note = cmp.Or(e.Note, p.doubt.note)
	}
	e.At, e.AtLeast = f.timeAt(seconds), e.Note != ""
	switch {
	case stopped > 0 && stopped >= moving:
		return Estimate{Note: longestStopped.stop.note}, longestStopped
	case e.AtLeast && seconds < 1: // a bound that says nothing
		e.At, e.AtLeast = time.Time{}, false
	}
	if stopped > 0 {
		leftOut := fmt.Sprintf("this leaves out %s, as %s", tasks(stopped), longestStopped.stop.note)
		if e.Note != "" {
			leftOut = e.Note + "; " + leftOut
		}
		e.Note = leftOut
	}
	return e, last
}

func tasks(count float64) string {
	if math.Round(count) == 1 {
		return "1 task"
	}
	return fmt.Sprintf("%.0f tasks", count)
}

func (f *Forecast) timeAt(seconds float64) time.Time {
	const century = 100 * 365 * 24 * 3600 // more would overflow
	return f.now.Add(time.Duration(min(seconds, century) * float64(time.Second)))
}

// A Backlog is some tasks that wait, and when the last of them will start.
type Backlog struct {
	Waiting int64
	Estimate
}

// Limit covers the tasks that wait under any key of a limit.
// A queue's pending tasks set its time too, if every task that has lately run there had the limit.
func (f *Forecast) Limit(name string) (b Backlog) {
	pending := f.linesThat(func(l *line) bool { return l.pending && l.queue.runs.AllHad(name) })
	for _, q := range f.queues {
		b.Waiting += q.Waiting[name]
	}
	if b.Waiting > 0 {
		b.Estimate = f.drain(slices.Concat(f.byLimit[name], pending), b.Waiting)
	}
	return b
}

// Key covers the tasks that wait under one of the query's keys.
func (f *Forecast) Key(gate queue.Gate) (b Backlog) {
	for _, q := range f.queues {
		b.Waiting += q.Depths[gate]
	}
	if b.Waiting > 0 {
		b.Estimate = f.drain(f.byKey[gate], b.Waiting)
	}
	return b
}

// drain is a lower bound while the lines leave out many pending tasks, since nothing tells which keys those have.
func (f *Forecast) drain(lines []*line, waiting int64) Estimate {
	e, _ := f.latest(whole(lines))
	manyPending := func(l *line) bool {
		counted := func(other *line) bool { return other.pending && other.queue == l.queue }
		return l.queue.Pending > max(l.queue.slotCount(), waiting/10) && !slices.ContainsFunc(lines, counted)
	}
	if !e.At.IsZero() && e.Note == "" && slices.ContainsFunc(lines, manyPending) {
		e.AtLeast, e.Note = true, notePending
	}
	return f.withPolicies(e, whole(lines))
}

// Task covers a task in one of the query's lanes.
func (f *Forecast) Task(at survey.Position) Estimate {
	e, _ := f.latest(f.upTo(at.Queue(), map[queue.Lane]int64{at.Lane: at.Rank}, 1-at.Behind))
	return e
}

// upTo gives the tasks of a queue's lanes up to a rank in each.
func (f *Forecast) upTo(queueName string, ranks map[queue.Lane]int64, early float64) (parts []part) {
	for _, l := range f.lines {
		if rank, found := ranks[l.name]; found && l.queue.name == queueName {
			parts = append(parts, part{l, l.startOf(min(float64(rank), l.tasks), early)})
		}
	}
	return parts
}

func (f *Forecast) linesThat(keep func(*line) bool) []*line {
	return slices.DeleteFunc(slices.Clone(f.lines), func(l *line) bool { return !keep(l) })
}

func (f *Forecast) lanes() []*lane {
	lanes := make([]*lane, len(f.lines))
	for i, l := range f.lines {
		lanes[i] = &l.lane
	}
	return lanes
}
