package statusview

import (
	"time"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/internal/status/report"
)

// waitsFor words each reason of a holder. The limit's name follows, if there is one.
var waitsFor = map[string]string{
	forecast.Rate:        "for the rate of",
	forecast.LearntRate:  "for the learnt rate of",
	forecast.Concurrency: "for a concurrency slot of",
	forecast.Pause:       "for the end of a pause of",
	forecast.Outage:      "for the end of an outage at",
	forecast.Slots:       "for a worker slot",
	forecast.QueuePaused: "in a paused queue",
	forecast.NoWorkers:   "for a worker to be started",
}

func (p *page) holder(h *report.Holder) {
	if h == nil {
		return
	}
	text := count(h.Waiting) + " tasks wait "
	if h.Waiting == 1 {
		text = "1 task waits "
	}
	p.row(text + waitsFor[h.Reason] + when(h.Limit != "", " limit "+escape(h.Limit)) + when(h.Key != "", ", key "+escape(h.Key)) + ".")
	p.row("Expected start of the last: " + p.expected(h.Until, h.AtLeast, h.ForecastNote) + ".")
}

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
