package statusview

import (
	"cmp"
	"io"
	"time"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/scheduler"
)

// PrintSchedules writes how each schedule's latest run stands, and when the next is due.
func PrintSchedules(w io.Writer, schedules []scheduler.ScheduleInfo, now time.Time) error {
	p := newPage(now)
	p.row(scheduleHeadings...)
	p.scheduleRows(schedules)
	return p.writeTo(w)
}

var scheduleHeadings = []string{"SCHEDULE", "CRON", "ZONE", "LAST", "NEXT"}

func (p *page) schedules(schedules []scheduler.ScheduleInfo) {
	p.table(len(schedules), scheduleHeadings...)
	p.scheduleRows(schedules)
}

func (p *page) scheduleRows(schedules []scheduler.ScheduleInfo) {
	for _, s := range schedules {
		p.row(escape(s.Name), escape(s.Cron), escape(s.Timezone), p.lastRun(s), p.future(s.Next))
	}
	for _, s := range schedules {
		if s.RunError != "" {
			p.row(escape(s.Run) + ": " + redact.Printable(s.RunError))
		}
	}
}

func (p *page) lastRun(s scheduler.ScheduleInfo) string {
	switch {
	case s.Last.IsZero():
		return none
	case s.Outcome == "skipped":
		return "skipped " + p.ago(s.Last) + when(s.RunState != "", "; the run before: "+s.RunState)
	}
	return cmp.Or(s.RunState, s.Outcome) + ", from " + p.ago(s.Last) +
		when(s.Skipped > 0, "; "+count(s.Skipped)+" skipped as unfinished from earlier runs")
}

func (p *page) ago(t time.Time) string {
	if t.IsZero() {
		return none
	}
	return p.since(t) + " ago"
}
