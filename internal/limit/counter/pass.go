package counter

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// slotWantedFor is how long after a refusal this process is taken to have calls that wait for a concurrency slot.
const slotWantedFor = time.Minute

// passOn frees a slot in the background. Calls that wait here hear of it at once, and their takes free it too,
// which spares the news its way to Redis and back. A slot that is kept for one of them waits a moment for that take.
func (k *Key) passOn(s *Slot) {
	c := k.Limit.counter
	k.mu.Lock()
	isWanted := k.env.Local() < k.slotWantedUntil
	s.isKept, k.ended = isWanted, append(k.ended, s)
	k.mu.Unlock()
	var ended limit.EndedSlot
	if isWanted {
		c.notify(limit.Change{Limit: k.Limit.Name, Key: k.Name, Ended: &ended})
		k.mu.Lock()
		s.isKept = ended.IsKept
		k.mu.Unlock()
		k.noteRoom()
	}
	c.returning.Add(1)
	c.env.Go(func() {
		defer c.returning.Add(-1)
		if ended.IsKept {
			select {
			case <-time.After(2*k.RoundTrip() + 5*time.Millisecond):
			case <-c.env.Context().Done():
			}
		}
		if !s.isGone.Load() {
			k.returnNow(ledger.Tokens{}, s.holder)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.ended = slices.DeleteFunc(k.ended, func(other *Slot) bool { return other == s })
	})
}

// endedSlots gives up to one slot for each call of an order, which its take is to free.
func (k *Key) endedSlots(o *Order) (slots []*Slot) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = slices.DeleteFunc(k.ended, func(s *Slot) bool {
		taken := len(slots) < len(o.Costs) && s.isKept == o.IsPassedSlot
		if taken {
			slots = append(slots, s)
		}
		return taken
	})
	return slots
}
