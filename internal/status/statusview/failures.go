package statusview

import (
	"fmt"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/report"
)

// queues has columns for failures only if there are some, and then gives their causes.
func (p *page) queues(status report.Status) {
	var failures, expired, merged int64
	for _, queue := range status.Queues {
		failures, expired, merged = failures+queue.Retrying+queue.Failed, expired+queue.Expired, merged+queue.MergedToday
	}
	p.table(len(status.Queues), "QUEUE", "RUNNING", "PENDING", when(failures > 0, "RETRYING"), when(failures > 0, "FAILED"),
		when(expired > 0, "EXPIRED"), when(merged > 0, "MERGED TODAY"), "")
	for _, queue := range status.Queues {
		p.row(escape(queue.Name), count(queue.Active), count(queue.Pending),
			when(failures > 0, count(queue.Retrying)), when(failures > 0, count(queue.Failed)),
			when(expired > 0, count(queue.Expired)), when(merged > 0, count(queue.MergedToday)), when(queue.Paused, "paused"))
	}
	p.table(len(status.Failures), "FAILURES OF", "RETRYING", "FAILED", when(expired > 0, "EXPIRED"), "LATEST", "CAUSE")
	for _, f := range status.Failures {
		p.row(escape(f.Type), count(f.Retrying), count(f.Failed), when(expired > 0, count(f.Expired)), p.ago(f.Latest), redact.Printable(f.Cause))
	}
	for _, note := range FailureNotes(status) {
		p.row(note)
	}
}

// FailureNotes gives the sentences that follow the causes of failure. Commands in them stand between backticks.
func FailureNotes(status report.Status) (notes []string) {
	var total, listed, unknown, expired int64
	for _, queue := range status.Queues {
		total += queue.Retrying + queue.Failed + queue.Expired
		expired += queue.Expired
	}
	for _, f := range status.Failures {
		listed += f.Retrying + f.Failed + f.Expired
		unknown += f.Unknown
	}
	if listed > 0 && listed < total {
		notes = append(notes, fmt.Sprintf("These are the causes of %d recent failures out of %d; `worker tasks list` shows the tasks.", listed, total))
	}
	if unknown > 0 {
		notes = append(notes, fmt.Sprintf("The outcome of %d of these is unknown: the API may have carried out the call. "+
			"`worker tasks list --state unknown` shows such tasks.", unknown))
	}
	if expired > 0 {
		notes = append(notes, "`worker tasks list --state expired` shows the tasks that did not start in time.")
	}
	return notes
}

func (p *page) lastFailure(task report.TaskStatus) {
	if task.LastError == "" {
		return
	}
	p.row("Last error", redact.Printable(task.LastError))
	p.row("Last failed", p.ago(task.LastFailed))
	switch {
	case task.State == "merged" || task.State == "cancelled":
	case task.State == "expired":
		p.row("Next retry", "none; `worker tasks retry` gives it its whole time again")
	case task.State == "archived":
		p.row("Next retry", fmt.Sprintf("none, after %d of %d; `worker tasks retry` runs it again", task.Retried, task.MaxRetry))
	case task.State != "retry":
		p.row("Retries used", fmt.Sprintf("%d of %d", task.Retried, task.MaxRetry))
	case task.QueuePaused:
		p.row("Next retry", fmt.Sprintf("%d of %d, once the queue is resumed", task.Retried, task.MaxRetry))
	default:
		p.row("Next retry", fmt.Sprintf("%d of %d, %s", task.Retried, task.MaxRetry, p.future(task.ExpectedStart)))
	}
}
