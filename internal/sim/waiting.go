package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/hibiken/asynq"
)

const (
	// sorting is the time that a job is given to be seen, before it counts as waiting.
	sorting = time.Second
	// shortestJudged is the least waiting from which a share can be told.
	shortestJudged = 5 * time.Second
	// learning is the time that Sluice is given to find a limit that the API does not tell.
	learning = 20 * time.Second
)

// waitingTicks gives the ticks at which a lane had a job waiting for its first call.
// It leaves out the time that the docs allow for a fault or a live change, and that of any trouble at the API.
func (e *evidence) waitingTicks(l *lane) (ticks []int) {
	waiting := e.newGauge()
	var covered time.Duration
	for _, job := range l.jobs {
		if !e.isStranded(job) && job.Started() > covered {
			waiting.add(span{max(job.Arrived+sorting, covered), job.Started()}, 1)
			covered = job.Started()
		}
	}
	excused := slices.Clone(e.faulty)
	for _, change := range e.s.Changes {
		excused = append(excused, span{change.At, change.At + changeTakes})
	}
	for _, trouble := range e.s.API.Troubles {
		if trouble.Member == "" { // the other members have to be used; see poolGauge
			excused = append(excused, trouble.felt())
		}
	}
	for _, s := range excused {
		clear(waiting.during(s))
	}
	for i := range waiting {
		if waiting[i] > 0 {
			ticks = append(ticks, i)
		}
	}
	return ticks
}

// isStranded tells whether a task was lost with Redis's data, or may be waiting for asynq to recover it from a dead worker.
func (e *evidence) isStranded(job *Job) bool {
	if job.Direct || len(job.Calls) > 0 {
		return false
	}
	return e.lostWithRedis(job) || job.Stored != nil && job.Stored.State == asynq.TaskStateActive
}

// checkUse finds the lanes that waited while all that they need was on average less full than want.
func (e *evidence) checkUse(want float64, fullness func(*Job) gauge, from time.Duration) (findings []finding) {
	for _, l := range e.lanes {
		ticks := slices.DeleteFunc(e.waitingTicks(l), func(i int) bool { return timeOf(i) < from })
		if timeOf(len(ticks)) < shortestJudged {
			continue
		}
		g, sum := fullness(l.first()), 0.0
		emptiest := ticks[0]
		for _, i := range ticks {
			sum += float64(g[i])
			if g[i] < g[emptiest] {
				emptiest = i
			}
		}
		if used := sum / float64(len(ticks)); used < want {
			f := found(timeOf(emptiest), "%s waited for %s while %.1f%% of its room was used, want %.0f%%", l.name, seconds(timeOf(len(ticks))), 100*used, 100*want)
			f.share = used
			findings = append(findings, f)
		}
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(a.share, b.share) })
	return findings
}
