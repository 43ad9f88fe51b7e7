package forecast

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/queue"
)

// The reasons why tasks wait.
const (
	Rate        = "rate"
	LearntRate  = "learnt rate"
	Concurrency = "concurrency"
	Pause       = "pause"
	Outage      = "outage"
	Alone       = "alone"
	Slots       = "slots"
	QueuePaused = "queue paused"
	NoWorkers   = "no workers"
)

// A cause is what holds tasks back. It has no limit if that is their queue or its workers.
type cause struct {
	reason, limit, key string
	// allKeys means that the whole limit is the cause or, with taskType, one type under it. The key is then empty.
	allKeys  bool
	taskType string
}

func (c cause) subject() string {
	if c.taskType != "" {
		return fmt.Sprintf("limit %s, type %q,", c.limit, c.taskType)
	}
	if c.key == "" {
		return "limit " + c.limit
	}
	return fmt.Sprintf("limit %s, key %q,", c.limit, c.key)
}

// A Holder is what holds back the task that will start last, and the tasks that it holds.
type Holder struct {
	Reason string
	// Limit is empty if a queue or its workers hold the tasks. AllKeys means that the whole limit does, and Key is then empty.
	Limit, Key string
	AllKeys    bool
	// Type is set if only the tasks of that type are held.
	Type string
	Backlog
}

// Holder tells false if nothing holds a task back. Like Waiting, it leaves out the tasks that wait for their rules, a handler or a policy.
func (f *Forecast) Holder() (Holder, bool) {
	lines := f.linesThat(func(l *line) bool { return !l.apart })
	e, last := f.latest(whole(lines))
	if last == nil {
		return Holder{}, false
	}
	e, c := f.withPolicies(e, whole(lines)), last.holder()
	var waiting float64
	for _, l := range lines {
		switch {
		case l.holder() != c:
		case c.limit == "" || c.allKeys:
			waiting += l.tasks * l.copies
		default:
			waiting += l.tasks * l.copiesAt[queue.GateOf(c.limit, c.key)]
		}
	}
	return Holder{c.reason, c.limit, c.key, c.allKeys, c.taskType, Backlog{int64(math.Round(waiting)), e}}, c.reason != ""
}

// Waiting counts each pending or parked task once, by what holds it longest: a limit, or else its queue and the workers.
func (f *Forecast) Waiting() (forLimits, forSlots int64) {
	var limited, others float64
	for _, l := range f.lines {
		switch {
		case l.apart:
		case l.holder().limit != "":
			limited += l.tasks * l.copies
		default:
			others += l.tasks * l.copies
		}
	}
	return int64(math.Round(limited)), int64(math.Round(others))
}
