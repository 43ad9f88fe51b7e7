package ledger

import (
	"context"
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

// Return gives back tokens that were never spent, and frees holder's slot if there is one.
func (s *Store) Return(ctx context.Context, at At, unspent Tokens, holder string) error {
	return s.settle(ctx, at, unspent, args{{"tokens", -unspent.Count}, {"grantStamp", unspent.Stamp}, {"holder", holder}})
}

// Settle charges a grant's difference from the real cost, or refunds it if negative.
func (s *Store) Settle(ctx context.Context, at At, difference Tokens) error {
	return s.settle(ctx, at, difference, args{{"tokens", difference.Count}, {"grantStamp", difference.Stamp}, {"isSettlement", true}})
}

func (s *Store) settle(ctx context.Context, at At, tokens Tokens, own args) error {
	at.Urgent = tokens.Urgent
	call := at.call(settleScript, at.endsOf(tokens.Stamp), own)
	call.Keys = at.allKeys(s.NewID())
	return s.pipe.Run(ctx, call).Err()
}

// Restore raises each window to what it held at at.Stamp, and tells whether any needed it.
func (s *Store) Restore(ctx context.Context, at At, used []int64) (bool, error) {
	raised, err := s.pipe.Run(ctx, at.call(restoreScript, func(i int, _ Window) int64 { return used[i] }, nil)).Int()
	return raised > 0, err
}

// Renew extends holder's slot, and tells whether it had lapsed.
func (s *Store) Renew(ctx context.Context, at At, holder string) (lapsed bool, err error) {
	return s.pipe.Run(ctx, pipe.Call{
		Script: renewScript, Keys: []string{at.slotsKey()},
		Args: []any{holder, at.Stamp + SlotLease.Microseconds(), (2 * SlotLease).Milliseconds()},
	}).Bool()
}
