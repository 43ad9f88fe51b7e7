package sim

import (
	"slices"
	"time"
)

// checkOrder finds tasks that were overtaken in their lane, other than in the ways that the docs allow.
func checkOrder(e *evidence) (findings []finding) {
	sideBySide := e.roundTrips(4) + 10*time.Millisecond
	for _, l := range e.lanes {
		if l.first().Direct || len(l.first().Type.Needs) == 0 {
			continue
		}
		for i, job := range l.jobs {
			if e.isStranded(job) {
				continue
			}
			overtaken := min(job.Started(), e.s.Length) - sideBySide
			for _, later := range l.jobs[i+1:] {
				if later.Started() < overtaken && !e.pickedUpTogether(job, later) && !e.metAFault(later) && !e.mayProbe(later) {
					findings = append(findings, found(later.Started(), "%s overtook %s, which started at %s, in %s; workers saw them at %v and %v",
						later.ID, job.ID, seconds(job.Started()), l.name, later.Sightings, job.Sightings))
					break
				}
			}
		}
	}
	for i := range findings {
		findings[i].share = 1 - float64(len(findings))/float64(len(e.Calls))
	}
	return findings
}

// pickedUpTogether tells whether the two tasks were in hand at about the same time, and in different rounds.
// One round sees all its tasks at one instant, and must keep their order.
func (e *evidence) pickedUpTogether(a, b *Job) bool {
	together := e.roundTrips(3) + e.clockDoubt()
	for _, ofA := range a.Sightings {
		for _, ofB := range b.Sightings {
			if ofA != ofB && (ofA.At-ofB.At).Abs() <= together {
				return true
			}
		}
	}
	return false
}

// metAFault tells whether a worker picked the job up while a fault may have stalled another, with earlier tasks in hand.
func (e *evidence) metAFault(job *Job) bool {
	return slices.ContainsFunc(job.Sightings, func(s Sighting) bool {
		return anyOverlaps(e.faulty, span{s.At, s.At + e.roundTrips(8)})
	})
}

// mayProbe tells whether the job started while the API mistreated some calls of one of its keys.
// Only a task from another place in the lane can show whether the trouble is with all of them.
func (e *evidence) mayProbe(job *Job) bool {
	return slices.ContainsFunc(e.s.API.Troubles, func(t Trouble) bool {
		return t.Reply != Accepted && t.Member == "" && t.felt().has(job.Started()) && slices.ContainsFunc(job.Type.Needs, func(need Need) bool {
			return slices.ContainsFunc(e.byKey[need.keyOf(job)].uses, func(u use) bool { return t.hits(u.Job) })
		})
	})
}

// checkUrgency finds ordinary calls that took the room of an urgent job which waited for nothing else.
func checkUrgency(e *evidence) (findings []finding) {
	// An urgent job has to be noticed, and tokens that were fetched before then can still be spent.
	noticing := 300*time.Millisecond + e.roundTrips(20)
	if e.s.API.Allows > 0 || len(e.s.API.Troubles) > 0 {
		return nil
	}
	for _, job := range e.Jobs {
		waits := span{job.Arrived + noticing, min(job.Started()-noticing, e.s.Length)}
		if !job.Type.Urgent || len(job.Type.Needs) != 1 || waits.from >= waits.to || e.isStranded(job) || anyOverlaps(e.faulty, waits) {
			continue
		}
		for _, u := range e.byKey[job.Type.Needs[0].keyOf(job)].uses {
			if waits.has(u.Start) && !u.Job.Type.Urgent {
				findings = append(findings, found(u.Start, "%s went ahead of the urgent %s, which waited from %s to %s", u.Job.ID, job.ID, seconds(job.Arrived), seconds(job.Started())))
				break
			}
		}
	}
	return findings
}

// checkPickups wants a task to take a slot only to run.
func checkPickups(e *evidence) []finding {
	runs := 0
	for _, call := range e.Calls {
		if !call.Job.Direct {
			runs++
		}
	}
	// A fault, a change or a pause can take a task's room away between its admission and its handler.
	upsets := len(e.s.Faults) + len(e.s.Changes) + len(e.s.API.Troubles)
	if allowed := runs + upsets*e.s.Workers*e.s.Slots; e.Pickups > allowed && e.s.API.Allows == 0 {
		f := found(e.s.Length, "%d runs took %d pickups", runs, e.Pickups)
		f.share = float64(allowed) / float64(e.Pickups)
		return []finding{f}
	}
	return nil
}
