package statusview

import (
	"fmt"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/report"
)

// queues has columns for failures only if there are some, and then gives their causes.
func (p *page) queues(status report.Status) {
	var failures int64
	for _, queue := range status.Queues {
		failures += queue.Retrying + queue.Failed
	}
	p.table(len(status.Queues), "QUEUE", "RUNNING", "PENDING", when(failures > 0, "RETRYING"), when(failures > 0, "FAILED"), "")
	for _, queue := range status.Queues {
		p.row(escape(queue.Name), count(queue.Active), count(queue.Pending),
			when(failures > 0, count(queue.Retrying)), when(failures > 0, count(queue.Failed)), when(queue.Paused, "paused"))
	}
	p.causes(status.Failures, failures)
}

func (p *page) causes(failures []report.Failure, total int64) {
	var listed int64
	p.table(len(failures), "FAILURES OF", "RETRYING", "FAILED", "LATEST", "CAUSE")
	for _, f := range failures {
		listed += f.Retrying + f.Failed
		p.row(escape(f.Type), count(f.Retrying), count(f.Failed), p.ago(f.Latest), redact.Printable(f.Cause))
	}
	if listed > 0 && listed < total {
		p.row(fmt.Sprintf("These are the causes of %d recent failures out of %d; `worker tasks list` shows the tasks.", listed, total))
	}
}

func (p *page) lastFailure(task report.TaskStatus) {
	if task.LastError == "" {
		return
	}
	p.row("Last error", redact.Printable(task.LastError))
	p.row("Last failed", p.ago(task.LastFailed))
	switch {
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
