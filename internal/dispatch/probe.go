package dispatch

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// The first tasks at a gate are neighbours of those that opened its breaker, and may fail for the same reason of their own.
// So they are refused even when a probe is due, and the worker looks for a task that has less in common with them.

// probePause is the wait after a probe was due and no task could be one.
const probePause = 100 * time.Millisecond

// probeIfDue adds an admitted task to the group, if the breaker at its gate wants a probe within a moment.
func (d *Dispatcher) probeIfDue(r *round, g *group, batch admit.Batch, moment time.Duration) {
	isDue := func(c *candidate) bool {
		return c.verdict.Refusal.Reason == limit.ReasonOutage && c.verdict.Refusal.RetryAfter <= moment && c.refusedAt() == g.gate
	}
	if slices.ContainsFunc(g.tasks, func(c *candidate) bool { return c.verdict.Refusal.Reason == limit.ReasonOutage }) {
		defer markProbes(g)
	}
	i := slices.IndexFunc(g.tasks, isDue)
	if i < 0 || !sleep(d.stopping, g.tasks[i].verdict.Refusal.RetryAfter) {
		return
	}
	batch.Probe = true
	for _, probe := range d.bestProbes(r, g, g.tasks[i]) {
		batch.Tasks = []admit.TaskNeeds{probe.taskNeeds()}
		verdict := d.cfg.Limiter.AdmitBatch(d.stopping, batch)[0]
		if verdict.Admission != nil {
			probe.noteVerdict(verdict)
			d.putFirst(r, g, probe)
			return
		}
		for _, c := range g.tasks {
			if c.from == probe.from && c.refused() && verdict.Refusal.Refused() {
				c.verdict.Refusal = verdict.Refusal
			}
		}
		// Any number of lanes may be held by keys of their own, but the breaker's answer is the same for all.
		if verdict.Refusal.Refused() && probe.lane().WaitsAt(gateOf(verdict.Refusal)) == g.gate {
			break
		}
	}
	for _, c := range g.tasks {
		if isDue(c) {
			c.verdict.Refusal.RetryAfter = probePause
		}
	}
}

// markProbes is for a group that has met an open breaker.
func markProbes(g *group) {
	for _, c := range g.tasks {
		c.isProbe = !g.gate.IsZero() && c.verdict.Admission != nil
	}
}

// sendLaneHome is for a probe that has passed. Its lane leaves those that wait for a wider
// scope, where it would be hard to find again if their failures had the scope held once more.
func (p *Pickup) sendLaneHome() {
	c, d := p.task, p.dispatcher
	own := c.needs[limit.PausedByDefault(c.needs)]
	move := lanes.LaneMove{Lane: c.from, From: p.waitedAt, To: c.from.WaitsAt(queue.GateOf(own.Limit, own.Key)), Due: d.now()}
	if own.Key == "" || move.From == move.To {
		return
	}
	// If this fails, a later probe finds the lane.
	if _, _, err := p.store().Commit(d.stopping, d.now(), lanes.Commit{Attempt: p.attempt, Lanes: []lanes.LaneMove{move}}); err == nil {
		d.update(func(plan *planner, now time.Time) { plan.parked(p.queue, move.To, now, now) })
	}
}

// putFirst gives a probe the seat of a task that was refused, and has it take the place of any claim on the same task.
func (d *Dispatcher) putFirst(r *round, g *group, probe *candidate) {
	d.mu.Lock()
	defer d.mu.Unlock()
	shares, isProbe := d.planner.shares, func(c *candidate) bool { return c.ID == probe.ID }
	for _, c := range g.tasks {
		if c.seat != nil && (c.refused() || isProbe(c)) {
			shares.giveBack(c.seat)
			c.seat = nil
		}
	}
	probe.seat = shares.take(probe.flowIn(r.queue), time.Now())
	g.tasks = slices.Insert(slices.DeleteFunc(g.tasks, isProbe), 0, probe)
	g.surplus = slices.DeleteFunc(g.surplus, isProbe)
}

// bestProbes gives tasks of different lanes, the best first. first is a task that the breaker has refused.
func (d *Dispatcher) bestProbes(r *round, g *group, first *candidate) []*candidate {
	sample, _ := d.store(r).Sample(d.stopping, g.gate) // without one, first is the probe
	slices.SortFunc(sample.Random, func(a, b lanes.Task) int { return cmp.Compare(b.Place, a.Place) })
	tasks := slices.Concat(sample.Newest, sample.Random)
	if d.cfg.Limiter.ProbesMade(first.verdict.Refusal)%2 == 1 { // the newest tasks may be bad ones too
		rand.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	}
	var probes []*candidate
	suspicion := map[*candidate]int{}
	add := func(c *candidate) {
		probes, suspicion[c] = append(probes, c), d.cfg.Limiter.Suspicion(c.needs, c.taskType)
		if c.taskType == first.taskType { // this worker may have seen none of the failures
			suspicion[c]++
		}
		if c.hasFailed || c.Hold.Refusals > 0 {
			suspicion[c] += 2
		}
	}
	for _, task := range append(tasks, sample.OfTypes...) {
		c := d.applyRules(task)
		isClaimed := func(other *candidate) bool { return other.ID == c.ID && !other.refused() }
		if c.from = task.Lane; c.limited() && c.lane() == c.from && c.Call == lanes.NoCall && !slices.ContainsFunc(g.tasks, isClaimed) {
			add(c)
		}
	}
	add(first)
	slices.SortStableFunc(probes, func(a, b *candidate) int { return cmp.Compare(suspicion[a], suspicion[b]) })
	var best []*candidate
	for _, c := range probes {
		if !slices.ContainsFunc(best, func(other *candidate) bool { return other.from == c.from }) {
			best = append(best, c)
		}
	}
	return best
}
