package statusview

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/causes"
	"github.com/sluice/sluice/internal/status/report"
)

// PrintTasks writes a table with a row for each task.
func PrintTasks(w io.Writer, tasks []report.ListedTask, now time.Time) error {
	p := newPage(now)
	retrying := slices.ContainsFunc(tasks, func(t report.ListedTask) bool { return !t.NextRetry.IsZero() })
	row := func(cells ...string) {
		if !retrying {
			cells = slices.Delete(cells, 6, 7)
		}
		p.row(cells...)
	}
	row("ID", "TYPE", "STATE", "LIMITS", "RETRIES", "FAILED", "NEXT RETRY", "LAST ERROR")
	for _, t := range tasks {
		next, lastError := none, none
		if !t.NextRetry.IsZero() {
			next = "in " + duration(t.NextRetry.Sub(now))
		}
		if t.LastError != "" {
			lastError = redact.Printable(causes.Shorten(t.LastError))
		}
		row(escape(t.ID), escape(t.Type), t.State, limitsOfTask(t), fmt.Sprintf("%d/%d", t.Retried, t.MaxRetry), p.ago(t.LastFailed), next, lastError)
	}
	return p.writeTo(w)
}

func limitsOfTask(t report.ListedTask) string {
	if len(t.Limits) == 0 {
		return none
	}
	names := make([]string, len(t.Limits))
	for i, l := range t.Limits {
		names[i] = escape(l.Limit) + when(l.Key != "", "="+escape(l.Key)) + when(l.KeyUnknown, "=?")
	}
	return strings.Join(names, ",")
}
