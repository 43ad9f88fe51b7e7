package limit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/iolock"
)

// task is the part of an admission that only a running task has.
type task struct {
	mu iolock.Mutex // guards the whole admission
	// For each share: the cost that the task declared, and how much of that its requests have yet to use.
	declared, prepaid [MaxNeeds]int64
	settled           [MaxNeeds]bool
	// requested is what the task's requests have asked of each key since its last checkpoint.
	requested map[keyName]*requestLog
	// latest is the receipt of its last request. settledAfter has what that was when each share was settled.
	latest       *Receipt
	settledAfter [MaxNeeds]*Receipt

	// history is set before the task starts.
	history History

	deferral   Refusal
	deferredAt time.Time
	pushedBack bool
}

type keyName struct{ limit, key string }

// ForTask makes the admission that of a task, which its handler's goroutines may share.
func (a *Admission) ForTask() {
	a.task = &task{}
	for i, s := range a.ownShares() {
		a.task.declared[i], a.task.prepaid[i] = s.cost, s.cost
	}
}

type contextKey struct{}

// NewContext gives a context that carries a task's admission to its handler.
func NewContext(ctx context.Context, a *Admission) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// FromContext gives the admission of a limited task, and nil anywhere else.
func FromContext(ctx context.Context) *Admission {
	a, _ := ctx.Value(contextKey{}).(*Admission)
	return a
}

// Needs gives the needs that the task declared.
func (a *Admission) Needs() (needs []Need) {
	a.lock()
	defer a.unlock()
	for i, s := range a.ownShares() {
		if cost := a.task.declared[i]; cost > 0 {
			k := s.grant.key
			needs = append(needs, Need{Limit: k.limit.name, Key: k.name, Cost: cost, Pushback: i == int(a.paused), Tier: k.tierName(), Urgent: a.urgent})
		}
	}
	return needs
}

// handDown gives the needs of a call that the task makes. They are as urgent as the task,
// and have its tiers at the keys that they share with it. a may be nil.
func (a *Admission) handDown(needs []Need) []Need {
	if a == nil {
		return needs
	}
	a.lock()
	defer a.unlock()
	needs = slices.Clone(needs)
	for i, need := range needs {
		needs[i].Urgent = need.Urgent || a.urgent
		for _, s := range a.ownShares() {
			if k := s.grant.key; k.is(keyName{need.Limit, need.Key}) {
				needs[i].Tier = cmp.Or(k.tierName(), need.Tier)
			}
		}
	}
	return needs
}

// slotOn lends the slot that the task holds on a key, if it holds one.
// Waiting for a second slot while holding the first could deadlock. a may be nil.
func (a *Admission) slotOn(k *key) *slot {
	if a == nil {
		return nil
	}
	a.lock()
	defer a.unlock()
	if i := a.indexOf(k.limit, k.name); i >= 0 {
		if own := a.shares[i].grant.slot; own != nil && !own.isFreed() {
			return &slot{key: k, holder: own.holder, borrowed: true}
		}
	}
	return nil
}

func (a *Admission) indexOf(lim *limit, key string) int {
	return slices.IndexFunc(a.ownShares(), func(s share) bool { return s.grant.key.limit == lim && s.grant.key.name == key })
}

// payment is what a task's admission puts toward one need of a request.
type payment struct {
	share                share // the task's, as a stand-in
	index                int
	prepaid, fromReserve int64
}

// pay covers as much of a request's need as the task has left.
func (a *Admission) pay(lim *limit, need Need) (p payment) {
	a.lock()
	defer a.unlock()
	a.callMade = true
	a.task.logOf(need.Limit, need.Key).noteAsked(time.Now(), need.cost(), tightestSpan(&lim.rules.Load().Of(need.Key, need.Tier).Spec))
	if p.index = a.indexOf(lim, need.Key); p.index < 0 || !a.active() {
		return payment{}
	}
	s := &a.shares[p.index]
	p.prepaid = min(need.cost(), a.task.prepaid[p.index])
	p.fromReserve = min(need.cost()-p.prepaid, s.reserve)
	a.task.prepaid[p.index] -= p.prepaid
	s.reserve -= p.fromReserve
	p.share = share{grant: s.grant, cost: need.cost(), leftAfter: s.leftAfter, prepaid: true}
	return p
}

// undoPayment is for a request that was not sent after all.
func (a *Admission) undoPayment(p payment) {
	a.lock()
	defer a.unlock()
	if a.active() {
		a.shares[p.index].reserve += p.fromReserve
		if !a.task.settled[p.index] {
			a.task.prepaid[p.index] += p.prepaid
		}
	}
}

// noteDeferral records that a limit held back one of the task's requests, or that the API
// refused one. SDKs often hide that in errors of their own, so it stays noted. a may be nil.
func (a *Admission) noteDeferral(refusal Refusal) {
	if a == nil {
		return
	}
	a.lock()
	defer a.unlock()
	t := a.task
	t.pushedBack = t.pushedBack || refusal.Reason == ReasonPushback
	if !t.deferral.Refused() || refusal.RetryAfter > t.deferral.RetryAfter-time.Since(t.deferredAt) {
		t.deferral, t.deferredAt = refusal, time.Now()
	}
}

// Deferral gives the noted refusal that ends last, if there is any, and whether any was a pushback.
func (a *Admission) Deferral() (refusal Refusal, pushedBack bool) {
	a.lock()
	defer a.unlock()
	refusal = a.task.deferral
	if refusal.Refused() {
		refusal.RetryAfter = max(refusal.RetryAfter-time.Since(a.task.deferredAt), time.Microsecond)
	}
	return refusal, a.task.pushedBack
}

// Requests sums up what a task's requests have asked of one key since its last checkpoint.
type Requests struct {
	// Shortfall is how much more they asked than the task declared.
	Shortfall int64
	// Reservable is the part of Shortfall that was asked before a reserve would have expired.
	Reservable int64
	// Tried is all that they asked, if some were made and the key's window is short. Else it is 0.
	Tried int64
}

// shortWindow is the longest window in which it is cheap to reserve too much.
const shortWindow = time.Minute

// Requests gives the sums for one key.
func (a *Admission) Requests(limit, key string) (r Requests) {
	a.lock()
	defer a.unlock()
	log := a.task.requested[keyName{limit, key}]
	if log == nil {
		return r
	}
	var declared int64
	for i, s := range a.ownShares() {
		if s.grant.key.limit.name == limit && s.grant.key.name == key {
			declared = a.task.declared[i]
		}
	}
	r.Shortfall, r.Reservable = max(log.asked-declared, 0), max(log.askedEarly-declared, 0)
	if len(log.made) > 0 && log.span <= shortWindow {
		r.Tried = log.asked
	}
	return r
}

// NoteCheckpoint says that a rerun of the task would not repeat the requests made so far.
func (a *Admission) NoteCheckpoint() {
	a.lock()
	defer a.unlock()
	clear(a.task.requested)
}

// Overflow gives an error if a key refused one of the task's requests, and would have done
// so even if the task had it to itself. A rerun would be refused in the same way.
func (l *Limiter) Overflow(a *Admission, limit, key string) error {
	a.lock()
	defer a.unlock()
	log, lim := a.task.requested[keyName{limit, key}], l.limits()[limit]
	if log == nil || lim == nil {
		return nil
	}
	tier := lim.key(key).tierName()
	inForce := lim.rules.Load().Of(key, tier).Spec.WindowsFor(a.urgent)
	at := slices.IndexFunc(inForce, log.overflows)
	// A live change can be undone, so a task that only it rules out waits for that.
	if at < 0 || !slices.ContainsFunc(lim.declared().Rules.Of(key, tier).Spec.WindowsFor(a.urgent), log.overflows) {
		return nil
	}
	return fmt.Errorf("the task's requests need more than the %d that limit %q admits at once", inForce[at].Size, limit)
}

func (t *task) logOf(limit, key string) *requestLog {
	if t.requested == nil {
		t.requested = map[keyName]*requestLog{}
	}
	name := keyName{limit, key}
	if t.requested[name] == nil {
		t.requested[name] = &requestLog{}
	}
	return t.requested[name]
}

// releaseReserve gives the task's reserve back at the keys that its handler asks the
// limiter for by itself, since the reserve was made for just that. a may be nil.
func (a *Admission) releaseReserve(needs []Need) {
	if a == nil {
		return
	}
	a.lock()
	defer a.unlock()
	for i := range a.ownShares() {
		s := &a.shares[i]
		k := s.grant.key
		if s.reserve > 0 && slices.ContainsFunc(needs, func(n Need) bool { return n.Limit == k.limit.name && n.Key == k.name }) {
			k.returnNow(s.grant.tokens(s.reserve), "")
			s.reserve = 0
		}
	}
}

// History is what went before a task's present run. A task that keeps failing may itself be at fault, so it says less about the API.
type History struct {
	// Refused means that its last run ended in a pushback with no wait.
	Refused bool
	// Failed means that an earlier run failed.
	Failed bool
}

// SetHistory comes before the task's handler runs.
func (a *Admission) SetHistory(h History) { a.task.history = h }
