package limit

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit/bucket"
	"github.com/sluice/sluice/internal/limit/iolock"
)

const (
	slotRenewal = bucket.SlotLease / 4
	// defaultSlotHold ends the renewal of a slot whose holder forgot it.
	defaultSlotHold = time.Hour
)

// slot is a lease on one place under a concurrency limit.
type slot struct {
	key    *key
	holder string
	// borrowed means that the running task holds the lease, and frees it.
	borrowed bool

	// calling is held during a call to Redis, so that a renewal cannot undo the freeing.
	calling iolock.Mutex

	mu      sync.Mutex
	renewal *time.Timer
	wanted  func() bool
	freed   bool
}

func (k *key) holdSlot(holder string) *slot {
	l := k.limit.limiter
	until := l.local() + defaultSlotHold
	s := &slot{key: k, holder: holder, wanted: func() bool { return l.local() < until }}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal = time.AfterFunc(slotRenewal, func() { l.background.run(s.renew) })
	return s
}

func (s *slot) isFreed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freed
}

// renewUntil replaces defaultSlotHold with the life of ctx, if it has an end.
func (s *slot) renewUntil(ctx context.Context) {
	if ctx.Done() == nil || s.borrowed {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = func() bool { return ctx.Err() == nil }
}

func (s *slot) renew() {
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
	l := s.key.limit.limiter
	if lapsed, err := l.buckets.Renew(l.background.ctx, s.key.atNow(), s.holder); err == nil && lapsed {
		l.log.Warn("a concurrency slot lapsed while its call was running, and has been put back", "limit", s.key.limit.name)
	}
}

// free gives up the slot, along with any tokens that were not spent.
func (s *slot) free(unspent bucket.Tokens) {
	if s.borrowed {
		s.key.returnLater(unspent, "")
		return
	}
	s.mu.Lock()
	again := s.freed
	s.freed = true
	s.renewal.Stop()
	s.mu.Unlock()
	if again {
		return
	}
	s.calling.Lock()
	defer s.calling.Unlock()
	s.key.returnNow(unspent, s.holder)
}
