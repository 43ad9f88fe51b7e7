package sim

import (
	"slices"
	"time"
)

// checkStalls finds lanes that had room at every limit, and a free slot, and yet started nothing for 2 s.
func checkStalls(e *evidence) (findings []finding) {
	const longest, roomy = 2 * time.Second, 0.9
	if e.s.API.Allows > 0 {
		return nil
	}
	for _, l := range e.lanes {
		ticks := e.waitingTicks(l)
		if timeOf(len(ticks)) < longest {
			continue
		}
		g := e.hindrance(l.first())
		for _, job := range l.jobs {
			g.add(span{job.Started(), job.Started() + tick}, 1)
		}
		stalled := 0
		for n, i := range ticks {
			if stalled++; g[i] >= roomy || n > 0 && ticks[n-1] != i-1 {
				stalled = 0
			}
			if timeOf(stalled) > longest {
				findings = append(findings, found(timeOf(i)-longest, "%s had room for %s and started nothing", l.name, longest))
				break
			}
		}
	}
	return findings
}

// checkShares finds lanes that wait for nothing but a shared rate, and get less of it for their weight than a rival.
// A rival is any lane of the same queue or, for direct callers, of the same process.
func checkShares(e *evidence) (findings []finding) {
	const want = 0.8
	if e.s.API.Allows > 0 || len(e.s.Changes) > 0 {
		return nil
	}
	for _, l := range e.lanes {
		job := l.first()
		ticks := e.waitingTicks(l)
		if job.Type.Urgent || timeOf(len(ticks)) < shortestJudged {
			continue
		}
		for _, need := range job.Type.Needs {
			key := e.byKey[need.keyOf(job)]
			if need.PerTenant || e.s.Limits[need.Limit].Concurrency > 0 || !e.waitsOnlyFor(job, key.limitKey, ticks) {
				continue
			}
			turns := e.turnsDuring(key, job, ticks)
			// Lanes are a turn apart as they go, and again at either end of the time that is judged.
			own := turns[l.name] + 3*float64(key.heaviest)/min(e.weightOf(job), 1)
			for _, rival := range e.lanes {
				if own < want*turns[rival.name] {
					f := found(timeOf(ticks[0]), "%s got %.0f tokens of %s for its weight, and %s got %.0f", l.name, turns[l.name], key, rival.name, turns[rival.name])
					f.share = own / turns[rival.name]
					findings = append(findings, f)
					break
				}
			}
		}
	}
	return findings
}

// waitsOnlyFor tells whether all else that a job needs had room to spare at nearly all of the ticks.
func (e *evidence) waitsOnlyFor(job *Job, key limitKey, ticks []int) bool {
	others, tight := e.hindrance(job, key), 0
	for _, i := range ticks {
		if others[i] > 0.8 {
			tight++
		}
	}
	return tight*50 < len(ticks)
}

// turnsDuring gives the tokens of a key, over its weight, that each lane of a job's queue or process got at the ticks.
func (e *evidence) turnsDuring(key *keyRecord, job *Job, ticks []int) map[string]float64 {
	turns := map[string]float64{}
	for _, u := range key.uses {
		rival := u.Job
		sameLine := rival.Direct && job.Direct && rival.Load == job.Load || !rival.Direct && !job.Direct && rival.Type.queue() == job.Type.queue()
		if _, judged := slices.BinarySearch(ticks, tickAt(u.Start)); judged && sameLine && !rival.Type.Urgent {
			turns[e.laneOf[rival].name] += float64(u.need.cost()) / e.weightOf(rival)
		}
	}
	return turns
}

func (e *evidence) weightOf(job *Job) float64 {
	for _, need := range job.Type.Needs {
		if weight := e.s.boundsAt(job, need, 0).weight; weight != 1 {
			return weight
		}
	}
	return 1
}
