package sim

import (
	"slices"

	"github.com/hibiken/asynq"
)

// checkOutcomes is what promise 7 means for a Go handler: a task is done if and only if the API
// took its call, and that call is made again only if its worker died.
func checkOutcomes(e *evidence) (findings []finding) {
	for _, job := range e.tasks() {
		done := job.Stored != nil && job.Stored.State == asynq.TaskStateCompleted
		if done && !slices.ContainsFunc(job.Calls, func(c *Call) bool { return c.Reply == Accepted }) {
			findings = append(findings, found(min(job.Started(), e.s.Length), "%s is done, and the API took no call of it", job.ID))
		}
		for i, call := range job.Calls {
			last := i == len(job.Calls)-1
			switch {
			case e.diedWithWorker(call):
			case !last && job.Calls[i+1].Start < call.End:
				findings = append(findings, found(call.Start, "%s ran twice at once", job.ID))
			case call.Reply == Accepted && !last:
				findings = append(findings, found(job.Calls[i+1].Start, "%s ran again after the API had taken its call", job.ID))
			case call.Reply == Accepted && !done:
				findings = append(findings, found(call.Start, "the API took the call of %s, and it is not done", job.ID))
			}
		}
	}
	return findings
}
