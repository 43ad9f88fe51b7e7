package forecast

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
)

// needsOf gives the keys that a lane's tasks pass, with their tiers. A key that only their requests use comes last.
func needsOf(figures *survey.LaneFigures) (needs []limit.Need) {
	gates := figures.Lane.Gates()
	if awaited, awaits := figures.Lane.Awaited(); awaits && !slices.Contains(gates, awaited) {
		gates = append(gates, awaited)
	}
	for _, gate := range gates {
		if gate.Kind == queue.ForLimit {
			ask, _ := figures.Asks.Of(gate.Limit)
			needs = append(needs, limit.Need{Limit: gate.Limit, Key: gate.Key, Tier: ask.Tier})
		}
	}
	return needs
}

// unruled says why a lane's tasks wait for their rules or for a handler, if they do.
func unruled(l queue.Lane) (note string) {
	for _, gate := range l.Gates() {
		switch name, _ := gate.Split(); name {
		case queue.RuleFailed:
			return "a rule fails for some tasks"
		case queue.UnknownType:
			return "no worker knows the type of some tasks"
		}
	}
	return ""
}

// linesOf gives a queue's lanes and its pending tasks, each with its resources.
func (r *Reader) linesOf(q *queueState, keys keyStates) (lines []*line) {
	covered := map[queue.Gate]float64{}
	for _, figures := range q.Lanes {
		for _, gate := range figures.Lane.Gates() {
			covered[gate] += float64(figures.Tasks) * figures.Copies
		}
	}
	var lanes float64
	var claims []slotClaim
	for _, figures := range q.Lanes {
		l, needs := q.newLine(figures.Tasks, figures.Copies), needsOf(figures)
		l.name, l.urgent, l.from = figures.Lane, figures.Lane.IsUrgent(), max(figures.NotBefore.Sub(keys.now).Seconds(), 0)
		if note := unruled(figures.Lane); note != "" {
			l.apart, l.stop = true, obstacle{note: note}
		}
		l.holdByPolicy(figures, keys.now)
		l.policies = r.policiesAt(needs)
		run := q.runTime(slices.DeleteFunc(slices.Clone(needs), func(n limit.Need) bool { return covered[queue.GateOf(n.Limit, n.Key)] == 0 }))
		var demands []demand
		for _, need := range needs {
			gate := queue.GateOf(need.Limit, need.Key)
			// A sampled lane counts once at its own key, and many times at one that it shares.
			if l.copiesAt[gate] = l.copies; covered[gate] > 0 {
				l.copiesAt[gate] *= float64(q.Depths[gate]) / covered[gate]
			}
			ask, recorded := figures.Asks.Of(need.Limit)
			if !recorded && r.costed[need.Limit] {
				l.doubt.note = cmp.Or(l.doubt.note, doubtOf(figures), "an earlier release parked the tasks, and kept no costs")
			}
			weight := r.limiter.WeightAt(needs, need.Limit, need.Key)
			l.weighted = l.weighted || weight > 0
			demands = append(demands, demand{keys.byGate[gate], max(ask.Cost, 1), cmp.Or(weight, 1), l.copiesAt[gate]})
			demands = append(demands, keys.widerDemands(need.Limit, figures.Lane.FailingType(), cmp.Or(weight, 1), l.copies)...)
		}
		if l.from > 0 && len(needs) > 0 {
			l.pausedBy = cause{reason: Alone, limit: needs[0].Limit, allKeys: true}
		}
		l.doubt.note = cmp.Or(l.doubt.note, doubtOf(figures))
		l.pass(demands, run)
		lines, lanes = append(lines, l), lanes+l.copies
		claims = append(claims, slotClaim{&l.lane, run, 1, !slices.ContainsFunc(demands, demand.isTight)})
	}
	if q.Pending > 0 {
		l := q.newLine(q.Pending, 1)
		l.pending = true
		if len(q.Waiting) > 0 && q.Pending > q.slotCount() && !q.isFull() {
			l.doubt.note = cmp.Or(l.doubt.note, notePending)
		}
		// Pending tasks get half the slots, which is as much as all the lanes.
		lines, claims = append(lines, l), append(claims, slotClaim{&l.lane, q.meanRunTime(), max(lanes, 1), q.Pending > q.slotCount()})
	}
	q.shareSlots(claims)
	return lines
}

func (q *queueState) newLine(tasks int64, copies float64) *line {
	return &line{lane: lane{tasks: float64(tasks), copies: copies, queueName: q.name, stop: q.stop, doubt: q.doubt}, queue: q, copiesAt: map[queue.Gate]float64{}}
}

// doubtOf says what a lane's counts leave out.
func doubtOf(figures *survey.LaneFigures) string {
	if _, awaits := figures.Lane.Awaited(); awaits {
		return "the tasks' own requests take from a limit too"
	} else if figures.Partial {
		return "there are too many keys to find the tasks' other limits"
	}
	return ""
}
