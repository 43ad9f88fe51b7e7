package ledger

import (
	"strconv"
	"strings"
	"time"
)

// Party is a group of callers that takes turns with others; see lua/turns.lua.
// The zero value stands for all callers who do not wait.
type Party struct {
	Name string // with no spaces
	// Grace is how late the party may come back and still have its turn.
	Grace time.Duration
	// LongestAbsence is how long it may stay away and still count as waiting.
	LongestAbsence time.Duration
	// Weight is that of the calls at hand, or 0 for the default of 1.
	Weight float64
}

// StartedWork gives the party of the calls that one process makes from running tasks. It outranks
// ordinary parties, which leave room for as many of its calls as are waiting; see lua/turns.lua.
func StartedWork(process string, waiting int, longestAbsence time.Duration) Party {
	return Party{Name: "^" + process + "*" + strconv.Itoa(waiting), Grace: MinGrace, LongestAbsence: longestAbsence}
}

// UrgentMark starts the names of urgent parties, and of the slots that they hold.
const UrgentMark = "!"

// Urgent gives a party that goes ahead of all others and may use the reserve; see lua/urgent.lua.
// With no longestAbsence it does not wait, so no room is held for it.
func Urgent(name string, longestAbsence time.Duration) Party {
	return Party{Name: UrgentMark + name, Grace: MinGrace, LongestAbsence: longestAbsence}
}

// IsUrgent tells whether the party comes from Urgent.
func (p Party) IsUrgent() bool { return strings.HasPrefix(p.Name, UrgentMark) }
