package statusview

import "github.com/sluice/sluice/internal/status/report"

// PolicyReason completes "N tasks wait …".
func PolicyReason(reason string) string {
	switch reason {
	case report.ForHours:
		return "for opening hours"
	case report.ForSnooze:
		return "for the end of a snooze"
	default:
		return "behind an earlier task with the same value"
	}
}

// policyWaits words each reason for which policies hold tasks, in the order of the status.
func policyWaits(status report.Status) (sentences []string) {
	waiting := map[string]int64{}
	for _, wait := range status.PolicyWaits {
		waiting[wait.Reason] += wait.Waiting
	}
	for _, wait := range status.PolicyWaits {
		if n := waiting[wait.Reason]; n > 0 {
			sentences = append(sentences, tasksWait(n)+" "+PolicyReason(wait.Reason))
			delete(waiting, wait.Reason)
		}
	}
	return sentences
}

func (p *page) policies(status report.Status) {
	p.table(len(status.PolicyWaits), "TASKS OF", "WAITING", "WHY", "UNTIL")
	for _, wait := range status.PolicyWaits {
		until := none
		if !wait.Until.IsZero() {
			until = p.expected(wait.Until, wait.AtLeast, "")
		}
		p.row(escape(wait.Type), count(wait.Waiting), PolicyReason(wait.Reason), until)
	}
}

func (p *page) policy(task report.TaskStatus) {
	if task.MergedInto != "" {
		p.row("Merged into", escape(task.MergedInto))
	}
	switch task.HeldFor {
	case report.ForHours:
		p.row("Held by", "its hours, which open "+p.future(task.HeldUntil))
	case report.ForSnooze:
		p.row("Held by", "a snooze, which ends "+p.future(task.HeldUntil))
	case report.ForOrder:
		p.row("Held by", "an earlier task with the same value, which has to end first")
	}
}

func (p *page) expiry(task report.TaskStatus) {
	if !task.Expires.IsZero() {
		p.row("Expires", p.future(task.Expires)+when(task.ExpectedStart.After(task.Expires), ", before its expected start"))
	}
}
