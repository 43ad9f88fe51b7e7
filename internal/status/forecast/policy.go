package forecast

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/rules"
)

// The notes on a time that a policy may change.
const (
	NoteHours    = "tasks start only in their hours"
	NoteSnoozed  = "snoozed tasks get in line when they wake"
	NoteSequence = "ordered tasks start only when earlier ones have ended"
	noteExpiry   = "some tasks may expire first"
)

// holdByPolicy sets a line apart if its tasks are not yet in line at their limits, which its lane does not name.
func (l *line) holdByPolicy(figures *survey.LaneFigures, now time.Time) {
	for _, gate := range figures.Lane.Gates() {
		switch gate.Kind {
		case queue.ForHours:
			l.from, l.doubt = max(time.Unix(gate.Opens, 0).Sub(now).Seconds(), 0), obstacle{note: NoteHours}
		case queue.ForSnooze:
			l.doubt = obstacle{note: NoteSnoozed}
		case queue.ForSequence:
			l.stop = obstacle{note: NoteSequence}
		default:
			continue
		}
		l.apart, l.heldBy = true, gate
	}
}

// Freed gives when a policy's gate lets its last task get in line. atLeast means that only some of the tasks were read.
func (f *Forecast) Freed(gate queue.Gate) (at time.Time, atLeast bool) {
	for _, l := range f.lines {
		if l.heldBy != gate || gate.Kind == queue.ForSequence {
			continue
		}
		if freed := f.timeAt(l.from); freed.After(at) {
			at = freed
		}
		atLeast = atLeast || l.copies > 1
	}
	return at, atLeast
}

// A policed type has a policy, and the limits by which its lanes can be told.
type policed struct {
	*rules.Policy
	limits []string
}

func policedTypes[R ~rules.Rule](byType map[string][]R, policies rules.Policies) (all []policed) {
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		lists := [][]R{rules.Of(byType, name)}
		if prefix, isPattern := strings.CutSuffix(name, "*"); isPattern {
			for taskType, list := range byType {
				if strings.HasPrefix(taskType, prefix) {
					lists = append(lists, list)
				}
			}
		}
		for _, list := range lists {
			p := policed{Policy: policies[name]}
			for _, rule := range list {
				p.limits = append(p.limits, rules.Rule(rule).Limit)
			}
			all = append(all, p)
		}
	}
	return all
}

// policiesAt gives the policies that a lane's tasks may have. A lane does not tell their types.
func (r *Reader) policiesAt(needs []limit.Need) (policies []*rules.Policy) {
	for _, p := range r.policed {
		foreign := func(need limit.Need) bool { return !slices.Contains(p.limits, need.Limit) }
		if (len(needs) > 0) == (len(p.limits) > 0) && !slices.ContainsFunc(needs, foreign) {
			policies = append(policies, p.Policy)
		}
	}
	return policies
}

// withPolicies says how the policies of the parts' tasks may change a time that only their limits have set.
func (f *Forecast) withPolicies(e Estimate, parts []part) Estimate {
	if e.At.IsZero() || e.AtLeast {
		return e
	}
	var later, sooner string
	for _, p := range parts {
		for _, policy := range p.policies {
			switch at := f.timeAt(p.seconds); {
			case policy.Expire > 0 && at.Sub(f.now) > policy.Expire:
				sooner = noteExpiry
			case policy.Hours != nil && !policy.Hours.SurelyOpen(f.now, at):
				later = NoteHours
			case policy.Ordered != nil && p.queue.Depths[queue.Gate{Kind: queue.ForSequence, Name: policy.Name}] > 0:
				later = NoteSequence
			}
		}
	}
	notes := slices.DeleteFunc([]string{later, sooner, e.Note}, func(note string) bool { return note == "" })
	e.AtLeast, e.Note = later != "" && sooner == "", strings.Join(notes, "; ")
	return e
}
