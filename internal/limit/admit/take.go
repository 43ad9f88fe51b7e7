package admit

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// loneCalls spares a direct caller its largest allocation. Nothing refers to a call once admit has returned.
var loneCalls = sync.Pool{New: func() any { return new([1]call) }}

// TakePrefetched is the hot path. It fills a from memory alone, or takes nothing and tells false.
func (l *Limiter) TakePrefetched(ctx context.Context, a *Admission, needs []limit.Need) bool {
	if len(needs) == 0 || len(needs) > limit.MaxNeeds || limit.Repeated(needs) != nil || !l.SpendPrefetched(ctx, needs, a.shares[:len(needs)]) {
		return false
	}
	a.hold(l, needs)
	return true
}

// Take admits one call that is made at once, from all its needs or from none. It never waits for room.
func (l *Limiter) Take(ctx context.Context, needs []limit.Need) (Admission, limit.Refusal, error) {
	needs = FromContext(ctx).handDown(needs)
	var t terms
	var since int64
	if limit.AnyUrgent(needs) {
		t.party, since = ledger.Urgent("", 0), l.Now().UnixMicro()
	}
	a, refusal, err := l.take(ctx, needs, t, since)
	if a.active() {
		refusal, err = a.makeUsable(ctx, 0)
	}
	return a, refusal, err
}

// take is told when an urgent call began to wait. The admission has yet to be made usable.
func (l *Limiter) take(ctx context.Context, needs []limit.Need, t terms, since int64) (Admission, limit.Refusal, error) {
	t.lender = FromContext(ctx)
	t.lender.releaseAllowance(needs)
	lone := loneCalls.Get().(*[1]call)
	defer loneCalls.Put(lone)
	calls := lone[:]
	calls[0] = call{needs: append(calls[0].needs[:0], needs...), since: since}
	l.admit(ctx, calls, t)
	if c := &calls[0]; c.stopped() {
		return Admission{}, c.refusal, c.err
	}
	return calls[0].admission, limit.Refusal{}, nil
}

// lineState describes the party's line at the key where the calls have waited, if they have.
type lineState struct {
	at limit.KeyName
	// moreWait means that others wait behind the calls, and othersWait that some will stay even if the calls' lanes leave.
	moreWait, othersWait bool
	// behind is how many callers of this process stand behind the call.
	behind int
	// weight is that of all the tenants in the line, or 0 if they have none.
	weight float64
}

// terms are what the calls of one admit have in common.
type terms struct {
	party ledger.Party
	// longestWait is how long the caller can wait for tokens that have yet to open.
	longestWait time.Duration
	// lender is the task that makes the call, if one does. It lends its concurrency slots.
	lender *Admission
	line   lineState
	probe  ledger.Probe
	// laterOffers is how many more members of a pool may be asked before the calls start.
	laterOffers int

	batch *Batch // nil for a direct caller
}

func (t terms) isPassedSlot() bool { return t.batch != nil && t.batch.IsPassedSlot }

func (t terms) caller() follow.Caller {
	return follow.Caller{Party: t.party, AtGate: t.batch != nil, Probe: t.probe}
}
