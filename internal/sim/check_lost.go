package sim

import (
	"errors"
	"slices"

	"github.com/hibiken/asynq"
)

// tasks gives the jobs that were enqueued, and that Redis has had no reason to lose or merge.
func (e *evidence) tasks() []*Job {
	return slices.DeleteFunc(slices.Clone(e.Jobs), func(j *Job) bool { return j.Direct || j.Arrived == Never || e.lostWithRedis(j) || j.merged() })
}

// checkTasksKept finds each task in Redis after the run, as it was enqueued.
func checkTasksKept(e *evidence) (findings []finding) {
	active := 0
	for _, job := range e.tasks() {
		task := job.Stored
		switch {
		case task == nil:
			findings = append(findings, found(min(job.Started(), e.s.Length), "%s is gone from Redis", job.ID))
			continue
		case task.Timeout != taskTimeout || task.Retention != taskRetention || task.MaxRetry != job.Type.MaxRetry || task.Headers[jobHeader] != job.ID:
			findings = append(findings, found(job.Arrived, "%s has lost its options or headers: %+v", job.ID, task))
		case task.State == asynq.TaskStateActive:
			active++
		}
		for _, call := range job.Calls {
			if call.Header != job.ID {
				findings = append(findings, found(call.Start, "%s ran without its header", job.ID))
			}
		}
	}
	// asynq recovers the tasks of a dead worker after a minute or two, which is after the run.
	if inDeadSlots := e.s.Slots * e.s.countFaults(Kill); active > inDeadSlots {
		findings = append(findings, found(e.s.Length, "%d tasks are active after every worker has stopped, and dead workers had %d slots", active, inDeadSlots))
	}
	return findings
}

// checkWaitingIsFree allows a retry, an error or a line in the log only for what really failed.
func checkWaitingIsFree(e *evidence) (findings []finding) {
	for _, job := range e.tasks() {
		failures := 0
		for _, call := range job.Calls {
			if call.Retried > failures {
				findings = append(findings, found(call.Start, "%s has used %d retries for %d failures", job.ID, call.Retried, failures))
			}
			if call.Reply.isFailure() || e.diedWithWorker(call) {
				failures++
			}
		}
		for _, snooze := range job.Snoozes {
			if e.diedWithWorker(&Call{Worker: snooze.Worker, Start: snooze.At, End: snooze.At}) {
				failures++
			}
		}
		at, task := min(job.Started(), e.s.Length), job.Stored
		switch {
		case len(job.Errors) > failures:
			findings = append(findings, found(at, "%s failed %d times, and the ErrorHandler was told: %v", job.ID, failures, errors.Join(job.Errors...)))
		case task == nil, task.LastErr == errKilled.Error(), job.expired() && task.Retried <= failures:
		case task.Retried > failures, failures == 0 && task.LastErr != "", task.State == asynq.TaskStateArchived && failures <= job.Type.MaxRetry:
			findings = append(findings, found(at, "%s failed %d times, and is %s after %d retries with the error %q", job.ID, failures, task.State, task.Retried, task.LastErr))
		}
	}
	if len(e.s.Faults) == 0 && len(e.s.API.Troubles) == 0 && e.s.API.Allows == 0 {
		for _, complaint := range e.Complaints {
			findings = append(findings, found(complaint.At, "nothing was wrong, and the log says: %s", complaint.Text))
		}
	}
	return findings
}
