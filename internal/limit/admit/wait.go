package admit

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// tasksProbeFirst is how late a direct caller comes for a probe. If its own calls opened the breaker, it would else keep it open.
const tasksProbeFirst = 200 * time.Millisecond

// Wait admits a call as soon as there is room. It gives up with a refusal if there will be
// none by giveUp, unless that is zero. If ctx ends first it gives ctx's error, with the last refusal.
func (l *Limiter) Wait(ctx context.Context, needs []limit.Need, giveUp time.Time) (Admission, limit.Refusal, error) {
	if err := ctx.Err(); err != nil {
		return Admission{}, limit.Refusal{}, err
	}
	task := FromContext(ctx)
	needs = task.handDown(needs)
	k := l.firstWithWaiters(needs)
	if a := (Admission{}); k == nil && l.TakePrefetched(ctx, &a, needs) {
		return a, limit.Refusal{}, nil
	}
	w := l.newWaiter(ctx, task, needs)
	defer w.leaveLine()
	if !giveUp.IsZero() {
		timer := time.NewTimer(time.Until(giveUp))
		defer timer.Stop()
		w.giveUp = timer.C
	}
	// A running task goes ahead of calls that have not begun.
	if k != nil && task == nil && !w.joinLine(k) {
		k.NoteRefusal(1)
		return Admission{}, k.Refusal(limit.ReasonRate, 1, 0), ctx.Err()
	}
	for last := (limit.Refusal{}); ; {
		changed := w.changeSignal()
		a, refusal, err := w.ask(giveUp)
		// The waiter asks again a little early. Whoever hears that it has given up needs the whole wait.
		retryAfter := refusal.RetryAfter
		refusal.RetryAfter, refusal.Early = retryAfter+refusal.Early, 0
		switch {
		case err != nil && ctx.Err() != nil && last.Refused():
			return Admission{}, last, ctx.Err()
		case err != nil || !refusal.Refused():
			w.served = err == nil
			return a, refusal, err
		case !giveUp.IsZero() && refusal.Reason != limit.ReasonConcurrency && refusal.RetryAfter > time.Until(giveUp):
			return Admission{}, refusal, nil
		}
		last = refusal
		if refusal.Reason == limit.ReasonOutage && task == nil {
			retryAfter += tasksProbeFirst
		}
		var goOn bool
		if k := l.Key(refusal.KeyName()); k != w.key {
			goOn = w.joinLine(k)
		} else {
			goOn = w.sleep(retryAfter, changed) && w.awaitTurn()
		}
		if !goOn {
			return Admission{}, refusal, ctx.Err()
		}
	}
}

// firstWithWaiters gives the first key at which the call has others to wait behind.
func (l *Limiter) firstWithWaiters(needs []limit.Need) *counter.Key {
	for i := range needs {
		if k := l.Cached(needs[i].KeyName()); k != nil && k.HasWaiters() && (!limit.AnyUrgent(needs) || k.Line(ledger.RankUrgent).Size() > 0) {
			return k
		}
	}
	return nil
}

// waiter stands in line at the key that last refused it. Only the first in line asks again.
// Its methods tell false if its context ended or it gave up.
type waiter struct {
	limiter *Limiter
	ctx     context.Context
	task    *Admission
	needs   []limit.Need
	giveUp  <-chan time.Time
	rank    ledger.Rank
	since   int64 // on the shared clock, if it is urgent

	key    *counter.Key
	place  *counter.Place
	served bool
}

func (l *Limiter) newWaiter(ctx context.Context, task *Admission, needs []limit.Need) waiter {
	w := waiter{limiter: l, ctx: ctx, task: task, needs: slices.Clone(needs)}
	if limit.AnyUrgent(needs) {
		w.rank, w.since = ledger.RankUrgent, l.Now().UnixMicro()
	} else if task != nil {
		w.rank = ledger.RankStarted
	}
	l.UseTiers(needs) // so that those who wait already follow them
	return w
}

func (w *waiter) ask(giveUp time.Time) (a Admission, refusal limit.Refusal, err error) {
	l := w.limiter
	l.WithLatestTiers(w.needs)
	if l.TakePrefetched(w.ctx, &a, w.needs) {
		return a, limit.Refusal{}, nil
	}
	t := terms{party: w.party(giveUp), longestWait: longestWaitUntil(giveUp)}
	if w.key != nil {
		behind := w.line().Size() - 1
		t.line = lineState{at: w.key.KeyName(), moreWait: behind > 0, othersWait: behind > 0, behind: behind, weight: w.line().Weight()}
	}
	if a, refusal, err = l.take(w.ctx, w.needs, t, w.since); !a.active() {
		return a, refusal, err
	}
	if a.OpensIn() > 0 { // the next in line can ask meanwhile
		w.served = true
		w.leaveLine()
	}
	refusal, err = a.makeUsable(w.ctx, longestWaitUntil(giveUp))
	return a, refusal, err
}

func longestWaitUntil(giveUp time.Time) time.Duration {
	if giveUp.IsZero() {
		return counter.LongestAhead
	}
	return min(counter.LongestAhead, max(time.Until(giveUp), 0))
}

func (w *waiter) party(giveUp time.Time) ledger.Party {
	// A waiter asks again at least once in RefusalMemory.
	process, absence := w.limiter.process, 2*counter.RefusalMemory
	if w.rank == ledger.RankOrdinary {
		return ledger.Party{Name: process, Grace: ledger.MinGrace, LongestAbsence: absence}
	}
	if !giveUp.IsZero() {
		absence = min(absence, max(time.Until(giveUp), 0))
	}
	switch {
	case w.rank == ledger.RankUrgent:
		return ledger.Urgent(process, absence)
	case w.key == nil: // it does not wait yet, so no room is to be held for it
		return ledger.StartedWork(process, 0, 0)
	}
	return ledger.StartedWork(process, w.line().Size(), absence)
}

func (w *waiter) line() *counter.Line { return w.key.Line(w.rank) }

// joinLine returns when the waiter may ask k again.
func (w *waiter) joinLine(k *counter.Key) bool {
	w.leaveLine()
	w.key = k
	var tenant limit.KeyName
	var weight float64
	if w.rank == ledger.RankOrdinary {
		tenant, weight = w.limiter.TenantAt(w.needs, k.Limit.Name, k.Name)
	}
	since := w.since
	if w.holdsSlot() { // behind all others, since it does not wait for its turn and must not hold up theirs
		since = math.MaxInt64
	}
	w.place = k.Join(w.rank, tenant, weight, since)
	return w.awaitTurn()
}

// holdsSlot tells whether the waiter's task has one of the key's slots. It must not wait behind those who want that slot.
func (w *waiter) holdsSlot() bool { return w.task.slotOn(w.key) != nil }

func (w *waiter) awaitTurn() bool {
	for !w.holdsSlot() && !w.place.IsFirst() {
		select {
		case <-w.place.MayBeFirst():
		case <-w.ctx.Done():
			return false
		case <-w.giveUp:
			return false
		}
	}
	return true
}

func (w *waiter) leaveLine() {
	k := w.key
	if k == nil {
		return
	}
	var tokens int64
	for _, need := range w.needs {
		if w.served && k.KeyName() == need.KeyName() {
			tokens = need.Tokens()
		}
	}
	w.place.Leave(tokens, cmp.Or(w.limiter.WeightAt(w.needs, k.Limit.Name, k.Name), 1))
	w.key, w.place, w.served = nil, nil, false
}

// changeSignal is taken before asking, so that no change between the refusal and the sleep is missed.
func (w *waiter) changeSignal() <-chan struct{} {
	if w.key == nil {
		return nil
	}
	return w.key.ChangeSignal()
}

func (w *waiter) sleep(retryAfter time.Duration, changed <-chan struct{}) bool {
	wait := min(retryAfter, counter.RefusalMemory)
	timer := time.NewTimer(wait)
	defer timer.Stop()
	if wait > limit.RefreshLead { // a waiter that had to refresh as it woke would be late for its tokens
		limiter, ctx := w.limiter, w.ctx
		refresh := time.AfterFunc(wait-limit.RefreshLead, func() { _ = limiter.Refresh(ctx) }) // the next ask reports a failure
		defer refresh.Stop()
	}
	select {
	case <-timer.C:
	case <-changed:
	case <-w.giveUp:
		return false
	case <-w.ctx.Done():
		return false
	}
	return true
}
