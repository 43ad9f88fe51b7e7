package statusview

import (
	"time"

	"github.com/sluice/sluice/internal/redact"
)

// expected words a forecast, with the reason why it is a lower bound or unknown.
func (p *page) expected(t time.Time, atLeast bool, note string) string {
	text := p.future(t)
	if atLeast {
		text = "in at least " + duration(t.Sub(p.now)) + " (not before " + p.stamp(t) + ")"
	}
	return text + when(note != "", ": "+prose(note))
}

// prose is for a sentence that quotes its own names.
func prose(text string) string { return redact.Printable(text) }
