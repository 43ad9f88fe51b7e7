package dispatch

import "time"

// In a strict order, time alone does not pass a slow round's slots to a lower queue. A busy machine can stop
// the worker or Redis for all of a round's patience, and every queue is then as slow. So the lower queue
// first shows that it is quicker, by probes: looks that are sent one after another, and answered in time.

// probesToOvertake is well above the round trips that a round needs to finish.
const probesToOvertake = 10

// keptFrom gives the slots that a queue has to leave for the slow rounds of higher ones.
func (p *planner) keptFrom(q *queueState, now time.Time) (slots int) {
	if !p.strict || p.urgentIsDue(q, now) {
		return 0
	}
	for r := range p.rounds {
		if r.queue.priority > q.priority {
			slots += r.kept
		}
	}
	return slots
}

// keepFromLowerQueues is for tasks that a round will not start. The queue's view does not show them until it has let them go.
func (p *planner) keepFromLowerQueues(r *round, tasks int) {
	if p.strict {
		r.kept += tasks
	}
}

// probeAnswered ends the wait for the rounds that enough probes have outrun.
func (p *planner) probeAnswered(probe *round, now time.Time) {
	if probe.hasLapsed(now) {
		return
	}
	for r := range p.rounds {
		if r.kept > 0 {
			if r.outrunBy++; r.outrunBy >= probesToOvertake {
				r.kept = 0
			}
		}
	}
}

// resume gives a round whose slow claim has been answered its slots and its patience back.
// A second round of its queue would otherwise race it, and park the tasks that lower queues are to wait for.
func (p *planner) resume(r *round, now time.Time) {
	if p.strict && r.hasLapsed(now) {
		back := min(r.kept, max(p.freeSlots(), 0))
		r.booked, r.kept, r.lapsesAt = r.booked+back, r.kept-back, now.Add(p.patience(r.queue))
	}
}

// probeAt is when the queue may be probed, or zero while a claim of its own is in flight.
func (q *queueState) probeAt() time.Time {
	if q.claiming != nil || q.looking != nil {
		return time.Time{}
	}
	return q.seenAt.Add(shortestPoll)
}

func (q *queueState) isSlowToAnswer(now time.Time) bool {
	return q.looking != nil && q.looking.hasLapsed(now)
}
