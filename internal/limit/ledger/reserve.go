package ledger

import (
	"math"
	"slices"
)

// A reserve adds an ordinary window for each of a key's windows. That one is smaller by the
// reserve, and urgent calls are neither counted in it nor refused by it.

// ordinarySuffix ends the name of an ordinary window. lua/ledger.lua has the same.
const ordinarySuffix = "~"

// WithReserve gives the spec with a share of it kept for urgent calls.
func (s Spec) WithReserve(share float64) Spec {
	s.Reserve, s.withOrdinary = share, nil
	if share == 0 {
		return s
	}
	s.withOrdinary = slices.Clone(s.Windows)
	for _, w := range s.Windows {
		w.Count, w.Size, w.name = w.Count-s.Reserved(w.Count), w.Size-s.Reserved(w.Size), w.name+ordinarySuffix
		s.withOrdinary = append(s.withOrdinary, w)
	}
	return s
}

// Reserved gives how many of so many tokens or slots are for urgent calls alone.
func (s *Spec) Reserved(of int64) int64 { return int64(math.Round(float64(of) * s.Reserve)) }

// WindowsFor gives the windows that bound a call. They start with s.Windows.
func (s *Spec) WindowsFor(urgent bool) []Window {
	if urgent || s.withOrdinary == nil {
		return s.Windows
	}
	return s.withOrdinary
}

// counted gives all the windows that the ledger keeps.
func (s *Spec) counted() []Window { return s.WindowsFor(false) }
