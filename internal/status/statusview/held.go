package statusview

import (
	"cmp"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/report"
)

func (p *page) heldTypes(status report.Status) {
	p.table(len(status.RuleFailures), "FAILING RULES OF", "TASKS HELD", "WHY")
	for _, failure := range status.RuleFailures {
		p.row(escape(failure.Type), count(failure.Waiting), redact.Printable(cmp.Or(failure.Reason, "the workers log the error")))
	}
	p.table(len(status.UnknownTypes), "NO WORKER KNOWS", "TASKS HELD")
	for _, unknown := range status.UnknownTypes {
		p.row(escape(unknown.Type), count(unknown.Waiting))
	}
}

func (p *page) heldType(task report.TaskStatus) {
	if task.RuleFailed {
		p.row("Held by", redact.Printable(cmp.Or(task.RuleReason, "a failing rule, which is tried again; the workers log its error")))
	}
	if task.NeedsSlot {
		p.row("Held by", "a worker slot; the last free ones are kept for other keys and types")
	}
	if task.Alone {
		p.row("Held by", "a wait of its own, while other tasks go on")
	}
	if task.UnknownType {
		p.row("Held by", "its type, until a worker that knows it has a free slot")
	}
}
