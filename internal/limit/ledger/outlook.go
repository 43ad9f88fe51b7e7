package ledger

import (
	"strconv"
	"time"
)

// An Outlook is one window of a ledger, as a backlog will find it.
type Outlook struct {
	Window
	// Ordinary means that the window does not bound urgent calls.
	Ordinary bool
	// Cycle is the µs until a token that a backlog spends can be spent again. In a token bucket it is the µs between two tokens.
	Cycle float64
	// Used is Level rounded up. They differ only in a token bucket.
	Used  int64
	Level float64
	// Epochs says when the used tokens stop counting, in order.
	Epochs []Epoch
}

// An Epoch is the tokens of a window that stop counting at the same moment.
type Epoch struct{ Ends, Tokens int64 }

// Outlooks describes each window that the ledger keeps.
func (s State) Outlooks() []Outlook {
	spec := s.at.Spec
	var outlooks []Outlook
	for i, w := range spec.counted() {
		o := Outlook{Window: w, Ordinary: i >= len(spec.Windows), Used: s.counted[i], Level: s.levels[i]}
		// A token counts a little past its period: the margin, its life and the clock's uncertainty.
		overhang := spec.Margin + spec.Life(w.Size > 50) + time.Millisecond
		switch each := float64(w.Period.Microseconds()) / float64(w.Count); {
		case w.Kind == Fixed:
			o.Cycle = float64(w.Period.Microseconds())
		case w.Kind == Sliding:
			o.Cycle = float64((w.Period + overhang + w.epoch()/2).Microseconds())
		case i == spec.spacedIndex():
			o.Cycle = float64(spec.Gap().Microseconds())
		default:
			o.Cycle = max(each, (each+float64(overhang.Microseconds()))/float64(w.Size))
		}
		for log := s.logs[i]; len(log) >= epochDigits; log = log[epochDigits:] {
			ends, _ := strconv.ParseInt(log[:timeDigits], 10, 64)
			tokens, _ := strconv.ParseInt(log[timeDigits:epochDigits], 10, 64)
			o.Epochs = append(o.Epochs, Epoch{ends, tokens})
		}
		outlooks = append(outlooks, o)
	}
	return outlooks
}
