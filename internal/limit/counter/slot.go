package counter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit/iolock"
	"github.com/sluice/sluice/internal/limit/ledger"
)

const (
	slotRenewal = ledger.SlotLease / 4
	// defaultSlotHold ends the renewal of a slot whose holder forgot it.
	defaultSlotHold = time.Hour
)

// Slot is a lease on one place under a concurrency limit.
type Slot struct {
	key    *Key
	holder string
	// borrowed means that the running task holds the lease, and frees it.
	borrowed bool
	// isKept means that its call has ended, and it is being passed on. It is guarded by key.mu.
	isKept bool
	// isGone means that a take has freed it in Redis.
	isGone atomic.Bool

	// calling is held during a call to Redis, so that a renewal cannot undo the freeing.
	calling iolock.Mutex

	mu      sync.Mutex
	renewal *time.Timer
	wanted  func() bool
	freed   bool
	// isTasks means that a task has started with it.
	isTasks bool
}

func (k *Key) holdSlot(holder string) *Slot {
	c := k.Limit.counter
	until := c.env.Local() + defaultSlotHold
	s := &Slot{key: k, holder: holder, wanted: func() bool { return c.env.Local() < until }}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal = time.AfterFunc(slotRenewal, func() { c.env.Go(s.renew) })
	return s
}

// LendSlot gives a slot that stands for the share's own, or nil if it holds none.
func (s *Share) LendSlot() *Slot {
	own := s.grant.slot
	if own == nil {
		return nil
	}
	own.mu.Lock()
	defer own.mu.Unlock()
	if own.freed {
		return nil
	}
	return &Slot{key: own.key, holder: own.holder, borrowed: true}
}

// keepUntilDone replaces defaultSlotHold with the life of ctx, if it has an end.
func (s *Slot) keepUntilDone(ctx context.Context, isTasks bool) {
	if s.borrowed {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isTasks = isTasks; ctx.Done() != nil {
		s.wanted = func() bool { return ctx.Err() == nil }
	}
}

func (s *Slot) renew() {
	s.calling.Lock()
	defer s.calling.Unlock()
	s.mu.Lock()
	wanted := !s.freed && s.wanted()
	if wanted {
		s.renewal.Reset(slotRenewal)
	}
	s.mu.Unlock()
	if !wanted {
		return
	}
	c := s.key.Limit.counter
	if lapsed, err := c.ledgers.Renew(c.env.Context(), s.key.AtNow(), s.holder); err == nil && lapsed {
		c.env.Log.Warn("a concurrency slot lapsed while its call was running, and has been put back", "limit", s.key.Limit.Name)
	}
}

// free gives up the slot, along with any tokens that were not spent.
func (s *Slot) free(unspent ledger.Tokens) {
	if s.borrowed {
		s.key.returnLater(unspent, "")
		return
	}
	s.mu.Lock()
	again, isTasks := s.freed, s.isTasks
	s.freed = true
	s.renewal.Stop()
	s.mu.Unlock()
	if again {
		return
	}
	s.calling.Lock()
	defer s.calling.Unlock()
	k := s.key
	if isTasks || k.HasWaiters() {
		k.returnLater(unspent, "")
		k.passOn(s)
	} else { // the caller may exit next, or count on another process finding the slot free
		k.returnNow(unspent, s.holder)
	}
}
