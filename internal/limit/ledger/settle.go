package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/limit/pipe"
)

// SlotLease is how long a concurrency slot outlives its last renewal.
const SlotLease = 6 * time.Second

var (
	settleScript  = step("settle")
	restoreScript = step("restore")
	renewScript   = script("renew")
)

// NewHolder names a concurrency slot for a call of the party. countUrgentSlots in lua/urgent.lua reads the mark.
func (s *Store) NewHolder(p Party) string {
	if p.IsUrgent() {
		return "!" + s.NewID()
	}
	return s.NewID()
}

// ErrLost means that Redis has less than the caller saw before. Nothing was done; Restore, then ask again.
var ErrLost = errors.New("the ledger has lost counts")

// A Correction changes what a grant counts for.
type Correction struct {
	// Tokens are charged, or given back if their count is negative.
	Tokens Tokens
	// IsSettlement means that the call was made at another cost. Otherwise the tokens were never spent.
	IsSettlement bool
	// Holder names a slot to free, if there is one.
	Holder string
	Seen   Version // as in a [Request]
}

// Correct gives the ledger as it then is, or the zero value if no count has changed.
func (s *Store) Correct(ctx context.Context, at At, c Correction) (Snapshot, error) {
	at.Urgent = c.Tokens.Urgent
	call := at.call(settleScript, at.endsOf(c.Tokens.Stamp), args{
		{"tokens", c.Tokens.Count}, {"grantStamp", c.Tokens.Stamp}, {"isSettlement", c.IsSettlement}, {"holder", c.Holder}, {"seen", c.Seen.text()},
	})
	call.Keys = at.allKeys(s.NewID())
	reply, err := s.run(ctx, call)
	if reply.number("lost") == 1 {
		return Snapshot{}, ErrLost
	}
	snapshot, _ := readHead(reply.text("head"))
	snapshot.Used = reply.numbers("used")
	return snapshot, err
}

// Restore raises each window to what it held at at.Stamp, and tells whether any needed it.
// It gives the ledger's version, or the zero value if there is no ledger.
func (s *Store) Restore(ctx context.Context, at At, used []int64) (_ Version, raised bool, _ error) {
	reply, err := s.run(ctx, at.call(restoreScript, func(i int, _ Window) int64 { return used[i] }, nil))
	snapshot, _ := readHead(reply.text("head"))
	return snapshot.Version, reply.number("raised") > 0, err
}

// Renew extends holder's slot, and tells whether it had lapsed.
func (s *Store) Renew(ctx context.Context, at At, holder string) (lapsed bool, err error) {
	return s.pipe.Run(ctx, pipe.Call{
		Script: renewScript, Keys: []string{at.slotsKey()},
		Args: []any{holder, at.Stamp + SlotLease.Microseconds(), (2 * SlotLease).Milliseconds()},
	}).Bool()
}
