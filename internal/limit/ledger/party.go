package ledger

import (
	"context"
	"time"
)

var withdrawScript = script("window", "ledger", "turns", "urgent", "slot_line", "withdraw")

// Rank is a party's precedence. lua/turns.lua uses the same numbers.
type Rank int

const (
	// RankOrdinary is that of tasks that wait to start, and of direct callers.
	RankOrdinary Rank = iota
	// RankStarted is that of the calls of running tasks. Ordinary parties leave room for as many of those as wait.
	RankStarted
	// RankUrgent goes ahead of all others and may use the reserve; see lua/urgent.lua.
	RankUrgent
)

// Party is a group of callers that takes turns with others; see lua/turns.lua.
// The zero value stands for all callers who do not wait.
type Party struct {
	Name string // with no spaces
	Rank Rank
	// Waiting is how many of its calls wait, for RankStarted.
	Waiting int
	// Grace is how late the party may come back and still have its turn. It counts as at least MinGrace.
	Grace time.Duration
	// LongestAbsence is how long it may stay away and still count as waiting. With none, no room is held for it.
	LongestAbsence time.Duration
	// Weight is that of the calls at hand, or 0 for the default of 1.
	Weight float64
}

// StartedWork gives the party of the calls that one process makes from running tasks.
func StartedWork(process string, waiting int, longestAbsence time.Duration) Party {
	return Party{Name: process, Rank: RankStarted, Waiting: waiting, Grace: MinGrace, LongestAbsence: longestAbsence}
}

// Urgent gives a party of RankUrgent.
func Urgent(name string, longestAbsence time.Duration) Party {
	return Party{Name: name, Rank: RankUrgent, Grace: MinGrace, LongestAbsence: longestAbsence}
}

// IsUrgent tells whether the party has RankUrgent.
func (p Party) IsUrgent() bool { return p.Rank == RankUrgent }

// AsksLike tells whether Redis would learn nothing from p's call that it did not from other's.
func (p Party) AsksLike(other Party) bool {
	return p.Name == other.Name && p.Rank == other.Rank && p.Waiting == other.Waiting
}

// Withdraw says that a party no longer waits for the ledger's room.
func (s *Store) Withdraw(ctx context.Context, at At, p Party) error {
	return s.pipe.Run(ctx, at.call(withdrawScript, nil, args{{"party", p.Name}, {"rank", int(p.Rank)}})).Err()
}
