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

// A climate is what the API was doing, as far as one lane is concerned.
type climate int

const (
	calm          climate = iota // the API took every call
	othersTrouble                // it mistreated other lanes' calls, or a few of this one's
	ownTrouble                   // it mistreated this lane's
)

// waitingTicks gives the ticks in a climate at which a lane had a job waiting for its first call.
// It leaves out the time that the docs allow for a fault or a live change.
func (e *evidence) waitingTicks(l *lane, in climate) (ticks []int) {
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
	for _, s := range excused {
		clear(waiting.during(s))
	}
	climates := e.climatesOf(l)
	for i := range waiting {
		if waiting[i] > 0 && climates[i] == in {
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

func (e *evidence) climatesOf(l *lane) []climate {
	climates := make([]climate, tickAt(e.s.Length))
	for _, trouble := range e.s.API.Troubles {
		felt := othersTrouble
		if trouble.OneJobIn == 0 && !slices.ContainsFunc(l.jobs, func(j *Job) bool { return !trouble.hits(j) }) {
			felt = ownTrouble
		}
		lasts := trouble.span().widened(0, apiRecovery)
		for i := tickAt(lasts.from); i < min(tickAt(lasts.to), len(climates)); i++ {
			climates[i] = max(climates[i], felt)
		}
	}
	return climates
}

// checkUse finds the lanes that waited in a climate while all that they need was on average less full than want.
func (e *evidence) checkUse(in climate, want float64, fullness func(*Job) gauge, from time.Duration) (findings []finding) {
	for _, l := range e.lanes {
		ticks := slices.DeleteFunc(e.waitingTicks(l, in), func(i int) bool { return timeOf(i) < from })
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
