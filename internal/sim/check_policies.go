package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
)

// expiryDelay is how soon after its expiry a task must have ended.
const expiryDelay = 2 * time.Second

// policyChecks are for scenarios with policies, which must leave time for all their work.
// The other checks of pace and order take any task that has arrived to be in line, so they are left out.
var policyChecks = []check{
	{NeverOver, "windows", checkWindows},
	{NeverOver, "concurrency", checkConcurrency},
	{NeverOver, "members", checkMembers},
	{NeverLost, "tasks kept", checkTasksKept},
	{NeverLost, "waiting is free", checkWaitingIsFree},
	{NeverLost, "merges", checkMerges},
	{NeverLost, "expiry", checkExpiry},
	{NeverIdle, "all ended", checkAllEnded},
	{NeverIdle, "prompt starts", checkPromptStarts},
	{NeverInTheWay, "plain tasks", checkPlainTasks},
	{InOrder, "sequences", checkSequences},
	{InOrder, "hours", checkHours},
	{InOrder, "snoozes", checkSnoozes},
	{FollowsTheAPI, "named waits", checkNamedWaits},
	{TrueOutcomes, "outcomes", checkOutcomes},
}

// A run is a call or a snooze.
type run struct {
	job *Job
	span
	died bool
}

func (e *evidence) runsOf(jobs ...*Job) (runs []run) {
	for _, job := range jobs {
		calls := slices.Clone(job.Calls)
		for _, snooze := range job.Snoozes {
			calls = append(calls, &Call{Worker: snooze.Worker, Start: snooze.At, End: snooze.At})
		}
		for _, call := range calls {
			runs = append(runs, run{job, span{call.Start, call.End}, e.diedWithWorker(call)})
		}
	}
	slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(a.from, b.from) })
	return runs
}

// twins gives the jobs of each type and value, in order of arrival.
func (e *evidence) twins(has func(Policy) bool) (groups [][]*Job) {
	type name struct {
		taskType *TaskType
		value    int
	}
	indexes, jobs := map[name]int{}, slices.Clone(e.Jobs)
	slices.SortFunc(jobs, func(a, b *Job) int { return cmp.Compare(a.Arrival, b.Arrival) })
	for _, job := range jobs {
		if job.Arrived == Never || !has(job.Type.Policy) {
			continue
		}
		i, known := indexes[name{job.Type, job.value()}]
		if !known {
			i, groups = len(groups), append(groups, nil)
			indexes[name{job.Type, job.value()}] = i
		}
		groups[i] = append(groups[i], job)
	}
	return groups
}

func (j *Job) isIn(state asynq.TaskState) bool { return j.Stored != nil && j.Stored.State == state }

func (j *Job) expired() bool {
	return j.isIn(asynq.TaskStateArchived) && strings.HasPrefix(j.Stored.LastErr, "expired")
}

// merged tells whether the job has given way to another. checkMerges judges whether it should have.
func (j *Job) merged() bool {
	return j.Type.Policy.Merge && (j.Stored == nil || j.isIn(asynq.TaskStateCompleted) && j.accepted() == Never)
}

// open gives the part of the run that is within the job's hours.
func (e *evidence) open(job *Job) span {
	switch {
	case !job.Type.Policy.Hours:
		return span{0, Never}
	case job.Tenant%2 == 0:
		return span{e.s.Turn, Never}
	}
	return span{0, e.s.Turn}
}

// inTime tells whether a start came before a moment, allowing for the way from the decision to the handler.
func (e *evidence) inTime(start, last time.Duration) bool {
	return start <= last+e.clockDoubt()+e.roundTrips(3) || anyOverlaps(e.faulty, span{last, start})
}

// checkSequences holds tasks that merge to the same rule, or an older update could land on a newer one.
func checkSequences(e *evidence) (findings []finding) {
	for _, jobs := range e.twins(func(p Policy) bool { return p.Ordered || p.Merge }) {
		runs := e.runsOf(jobs...)
		for i := 1; i < len(runs); i++ {
			switch before, r := runs[i-1], runs[i]; {
			case r.from < before.to && !before.died:
				findings = append(findings, found(r.from, "%s started while %s ran, which has the same value", r.job.ID, before.job.ID))
			case r.job.Arrival < before.job.Arrival:
				findings = append(findings, found(r.from, "%s ran after %s, which has the same value and came later", r.job.ID, before.job.ID))
			}
		}
	}
	return findings
}

func checkMerges(e *evidence) (findings []finding) {
	for _, jobs := range e.twins(func(p Policy) bool { return p.Merge }) {
		if newest := jobs[len(jobs)-1]; newest.merged() {
			findings = append(findings, found(newest.Arrived, "%s is the newest of its value, and was merged away", newest.ID))
		}
		for i, job := range jobs[:len(jobs)-1] {
			runs, newer := e.runsOf(job), jobs[i+1]
			if len(runs) > 0 && !e.inTime(runs[0].from, newer.Arrived+time.Second) {
				findings = append(findings, found(runs[0].from, "%s started, though %s had come at %s to replace it", job.ID, newer.ID, seconds(newer.Arrived)))
			}
		}
	}
	return findings
}

func checkExpiry(e *evidence) (findings []finding) {
	for _, job := range e.Jobs {
		expiry, runs := Never, e.runsOf(job)
		if job.Type.Policy.Expire > 0 && job.Arrived != Never {
			expiry = job.Arrived + job.Type.Policy.Expire
		}
		free := expiry
		for _, r := range runs {
			if !e.inTime(r.from, expiry) {
				findings = append(findings, found(r.from, "%s started, though it expired at %s", job.ID, seconds(expiry)))
			}
			free = max(free, r.to)
		}
		if !job.expired() {
			continue
		}
		// Redis has the time in whole seconds, and a fault can keep the handler from being told.
		ended := cmp.Or(job.ToldExpired, job.Stored.LastFailedAt.Sub(e.start))
		switch {
		case ended < expiry-e.clockDoubt() && (job.ToldExpired > 0 || ended+time.Second < expiry):
			findings = append(findings, found(ended, "%s expired, and had until %s", job.ID, seconds(expiry)))
		case job.ToldExpired == 0 && len(e.s.Faults) == 0:
			findings = append(findings, found(ended, "%s expired, and the ErrorHandler was not told", job.ID))
		case ended > free+expiryDelay && !anyOverlaps(e.faulty, span{job.Arrived, free + expiryDelay}):
			findings = append(findings, found(ended, "%s ended long after it expired at %s", job.ID, seconds(expiry)))
		}
	}
	return findings
}

func checkHours(e *evidence) (findings []finding) {
	for _, r := range e.runsOf(e.Jobs...) {
		if open := e.open(r.job); r.from < open.from-e.clockDoubt() || !e.inTime(r.from, open.to) {
			findings = append(findings, found(r.from, "%s started outside its hours", r.job.ID))
		}
	}
	return findings
}

// checkSnoozes leaves it to checkWaitingIsFree that a snooze uses no retry.
func checkSnoozes(e *evidence) (findings []finding) {
	for _, job := range e.Jobs {
		runs := e.runsOf(job)
		for i := 1; i < len(runs) && i <= len(job.Snoozes); i++ {
			if wakes := runs[i-1].from + job.Type.Policy.Snooze; runs[i].from < wakes-e.clockDoubt()-e.roundTrips(1) && !runs[i-1].died {
				findings = append(findings, found(runs[i].from, "%s ran, though it had snoozed until %s", job.ID, seconds(wakes)))
			}
		}
	}
	return findings
}

// checkAllEnded lets a task be left only if its hours have closed, or those of one before it in its sequence.
func checkAllEnded(e *evidence) (findings []finding) {
	for _, jobs := range e.twins(func(Policy) bool { return true }) {
		blocked := false
		for _, job := range jobs {
			if job.merged() || job.isIn(asynq.TaskStateCompleted) || job.isIn(asynq.TaskStateArchived) {
				continue
			}
			closed, p := e.open(job).to != Never, job.Type.Policy
			if blocked = closed || blocked && p.Ordered; !blocked || p.Expire > 0 {
				findings = append(findings, found(job.Arrived, "%s of value %d has not ended: %+v", job.ID, job.value(), job.Stored))
			}
		}
	}
	return findings
}

// checkPromptStarts is for runs with no trouble. Once its policy lets a task go, it or a rival has to start soon.
func checkPromptStarts(e *evidence) (findings []finding) {
	const soon = 1500 * time.Millisecond // every window is a second long
	if len(e.s.Faults)+len(e.s.API.Troubles)+len(e.s.Changes)+e.s.API.Allows > 0 {
		return nil
	}
	rivals := slices.DeleteFunc(e.runsOf(e.Jobs...), func(r run) bool { return r.job.Type.Policy == Policy{} })
	for _, jobs := range e.twins(func(p Policy) bool { return p != Policy{} }) {
		var earlierEnded time.Duration
		for _, job := range jobs {
			runs, free := e.runsOf(job), max(job.Arrived, e.open(job).from, earlierEnded)
			startsSoon := func(r run) bool { return r.from >= free-e.clockDoubt() && r.from <= free+soon }
			if len(runs) > 0 && runs[0].from > free+soon && !slices.ContainsFunc(rivals, startsSoon) {
				findings = append(findings, found(free, "%s was free to start, and nothing did for %s", job.ID, soon))
			}
			if p := job.Type.Policy; p.Ordered || p.Merge {
				earlierEnded = max(earlierEnded, job.ToldExpired)
				for _, r := range runs {
					earlierEnded = max(earlierEnded, r.to)
				}
			}
		}
	}
	return findings
}

// checkPlainTasks is for local work with no policy, which nothing should hold up.
// Only other local work may, if it came earlier and can start at once: the pending list is first in, first out.
func checkPlainTasks(e *evidence) (findings []finding) {
	for _, job := range e.tasks() {
		free := job.Arrived
		for _, other := range e.Jobs {
			p := other.Type.Policy
			if len(other.Type.Needs) == 0 && !p.Ordered && !p.Merge && !p.Hours && other.Type != job.Type && other.Arrival < job.Arrival && other.Started() < job.Started() {
				free = max(free, other.Started())
			}
		}
		soon := free + time.Second
		if len(job.Type.Needs) == 0 && job.Type.Policy == (Policy{}) && job.Started() > soon && !anyOverlaps(e.faulty, span{job.Arrived, soon}) {
			findings = append(findings, found(job.Arrived, "%s has no limit and no policy, and started at %s", job.ID, seconds(job.Started())))
		}
	}
	return findings
}
