package admit

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/limit/counter"
)

// withdraw tells each key that the party has left for another. A key holds tokens for an urgent party, and a concurrency
// slot for any party, that it has refused or that has more calls in line. But a call waits at only one of its keys.
func (l *Limiter) withdraw(ctx context.Context, calls []call, t terms) {
	var left []*counter.Key
	for i := range calls {
		c := &calls[i]
		if c.err != nil { // Redis may be away, and asking it again would hold up the round
			return
		}
		for j, k := range c.keys[:len(c.needs)] {
			if !c.stopped() || k.KeyName() == c.refusal.KeyName() || slices.Contains(left, k) {
				continue
			}
			holdsRoom := t.party.IsUrgent() || k.Bounds().Spec.Slots > 0
			if holdsRoom && (c.refusedAt[j] || k.KeyName() == t.line.at) {
				left = append(left, k)
			}
		}
	}
	for _, k := range left {
		if !t.stillWaitsAt(k, calls) {
			k.Withdraw(ctx, t.party)
		}
	}
}

func (t terms) stillWaitsAt(k *counter.Key, calls []call) bool {
	inLine := k.KeyName() == t.line.at
	if inLine && t.line.othersWait {
		return true
	}
	// A lane waits wherever its first call was refused.
	stoppedLanes := map[callKeys]bool{}
	for i := range calls {
		c := &calls[i]
		if !stoppedLanes[c.keys] && (c.stopped() && c.refusal.KeyName() == k.KeyName() || !c.stopped() && inLine && c.moreBehind) {
			return true
		}
		stoppedLanes[c.keys] = stoppedLanes[c.keys] || c.stopped()
	}
	return false
}
