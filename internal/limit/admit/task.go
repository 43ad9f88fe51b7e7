package admit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/iolock"
)

// task is the part of an admission that only a running task has.
type task struct {
	mu iolock.Mutex // guards the whole admission
	// For each share: the cost that the task declared, and how much of that its requests have yet to use.
	declared, prepaid [limit.MaxNeeds]int64
	settled           [limit.MaxNeeds]bool
	// requested is what the task's requests have asked of each key since its last checkpoint.
	requested map[limit.KeyName]*requestLog
	// latest is the receipt of its last request. settledAfter has what that was when each share was settled.
	latest       *Receipt
	settledAfter [limit.MaxNeeds]*Receipt

	trouble *follow.Task
}

// AdmitTask is for one task that has been picked up already. It waits as Wait does, and gives the task's
// admission, started. It gives nil with a refusal or an error.
func (l *Limiter) AdmitTask(ctx context.Context, needs []limit.Need, giveUp time.Time) (*Admission, limit.Refusal, error) {
	a, refusal, err := l.Wait(ctx, needs, giveUp)
	if a.active() {
		a.forTask(needs)
		refusal, err = a.Start(ctx)
	}
	if !a.active() {
		return nil, refusal, err
	}
	return &a, limit.Refusal{}, nil
}

// forTask makes the admission that of a task, which its handler's goroutines may share.
func (a *Admission) forTask(declared []limit.Need) {
	if a.member != "" {
		declared = limit.WithMember(declared, a.member)
	}
	a.task = &task{trouble: a.limiter.NewTask(declared)}
	for i, s := range a.ownShares() {
		a.task.declared[i], a.task.prepaid[i] = s.Cost, s.Cost
	}
}

// Task gives the trouble that a task has met, and nil for any other admission. a may be nil.
func (a *Admission) Task() *follow.Task {
	if a == nil || a.task == nil {
		return nil
	}
	return a.task.trouble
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
func (a *Admission) Needs() (needs []limit.Need) {
	a.lock()
	defer a.unlock()
	for i, s := range a.ownShares() {
		if cost := a.task.declared[i]; cost > 0 {
			k := s.Key()
			needs = append(needs, limit.Need{
				Limit: k.Limit.Name, Key: k.Name, Cost: cost, Pushback: a.isNamed && i == int(a.paused),
				Tier: k.Tier(), Urgent: a.urgent, IsMember: a.standsForPool(k.KeyName()),
			})
		}
	}
	return needs
}

// handDown gives the needs of a call that the task makes. They are as urgent as the task,
// keep to its member, and have its tiers at the keys that they share with it. a may be nil.
func (a *Admission) handDown(needs []limit.Need) []limit.Need {
	if a == nil {
		return needs
	}
	a.lock()
	defer a.unlock()
	needs = a.keepToMember(slices.Clone(needs))
	for i, need := range needs {
		needs[i].Urgent = need.Urgent || a.urgent
		if own := a.ownShares().Index(need.KeyName()); own >= 0 {
			needs[i].Tier = cmp.Or(a.shares[own].Key().Tier(), need.Tier)
		}
	}
	return needs
}

// slotOn lends the slot that the task holds on a key, if it holds one.
// Waiting for a second slot while holding the first could deadlock. a may be nil.
func (a *Admission) slotOn(k *counter.Key) *counter.Slot {
	if a == nil {
		return nil
	}
	a.lock()
	defer a.unlock()
	if i := a.indexOf(k.Limit, k.Name); i >= 0 {
		return a.shares[i].LendSlot()
	}
	return nil
}

func (a *Admission) indexOf(lim *counter.Limit, key string) int {
	return slices.IndexFunc(a.ownShares(), func(s counter.Share) bool { return s.Key().Limit == lim && s.Key().Name == key })
}

// payment is what a task's admission puts toward one need of a request.
type payment struct {
	share                  counter.Share // the task's, as a stand-in
	index                  int
	prepaid, fromAllowance int64
}

// pay covers as much of a request's need as the task has left.
func (a *Admission) pay(lim *counter.Limit, need limit.Need) (p payment) {
	a.lock()
	defer a.unlock()
	a.callMade = true
	a.task.logOf(need.KeyName()).noteAsked(time.Now(), need.Tokens(), tightestSpan(&lim.Rules().Of(need.Key, need.Tier).Spec))
	if p.index = a.indexOf(lim, need.Key); p.index < 0 || !a.active() {
		return payment{}
	}
	s := &a.shares[p.index]
	p.prepaid = min(need.Tokens(), a.task.prepaid[p.index])
	p.fromAllowance = min(need.Tokens()-p.prepaid, s.Allowance)
	a.task.prepaid[p.index] -= p.prepaid
	s.Allowance -= p.fromAllowance
	p.share = s.StandIn(need.Tokens())
	return p
}

// undoPayment is for a request that was not sent after all.
func (a *Admission) undoPayment(p payment) {
	a.lock()
	defer a.unlock()
	if a.active() {
		a.shares[p.index].Allowance += p.fromAllowance
		if !a.task.settled[p.index] {
			a.task.prepaid[p.index] += p.prepaid
		}
	}
}

// Requests sums up what a task's requests have asked of one key since its last checkpoint.
type Requests struct {
	// Shortfall is how much more they asked than the task declared.
	Shortfall int64
	// Early is the part of Shortfall that was asked before an allowance would have expired.
	Early int64
	// Tried is all that they asked, if some were made and the key's window is short. Else it is 0.
	Tried int64
}

// shortWindow is the longest window in which it is cheap to allow too much.
const shortWindow = time.Minute

// Requests gives the sums for one key.
func (a *Admission) Requests(name limit.KeyName) (r Requests) {
	a.lock()
	defer a.unlock()
	if a.pool != "" && name.Key == a.pool {
		name.Key = a.member
	}
	log := a.task.requested[name]
	if log == nil {
		return r
	}
	var declared int64
	if i := a.ownShares().Index(name); i >= 0 {
		declared = a.task.declared[i]
	}
	r.Shortfall, r.Early = max(log.asked-declared, 0), max(log.askedEarly-declared, 0)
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
func (l *Limiter) Overflow(a *Admission, name limit.KeyName) error {
	a.lock()
	defer a.unlock()
	log, lim := a.task.requested[name], l.Limit(name.Limit)
	if log == nil || lim == nil {
		return nil
	}
	if limit.IsPool(name.Key) { // the requests had members of their own, and the log does not say which
		return nil
	}
	keys, tier := []string{name.Key}, lim.Key(name.Key).Tier()
	if a.standsForPool(name) { // a rerun may get a larger member
		keys = limit.Members(a.pool)
	}
	var most int64
	for _, key := range keys {
		inForce := lim.Rules().Of(key, tier).Spec.WindowsFor(a.urgent)
		at := slices.IndexFunc(inForce, log.overflows)
		// A live change can be undone, so a task that only it rules out waits for that.
		if at < 0 || !slices.ContainsFunc(lim.Declared().Rules.Of(key, tier).Spec.WindowsFor(a.urgent), log.overflows) {
			return nil
		}
		most = max(most, inForce[at].Size)
	}
	return fmt.Errorf("the task's requests need more than the %d that limit %q admits at once", most, name.Limit)
}

func (t *task) logOf(name limit.KeyName) *requestLog {
	if t.requested == nil {
		t.requested = map[limit.KeyName]*requestLog{}
	}
	if t.requested[name] == nil {
		t.requested[name] = &requestLog{}
	}
	return t.requested[name]
}

// releaseAllowance gives the task's allowance back at the keys that its handler asks the
// limiter for by itself, since the allowance was made for just that. a may be nil.
func (a *Admission) releaseAllowance(needs []limit.Need) {
	if a == nil {
		return
	}
	a.lock()
	defer a.unlock()
	for i := range a.ownShares() {
		s := &a.shares[i]
		if s.Allowance > 0 && slices.ContainsFunc(needs, func(n limit.Need) bool { return n.KeyName() == s.Key().KeyName() }) {
			s.ReturnAllowance()
		}
	}
}

// TaskCall is [Admission.Made] for the task that ctx belongs to, which need not have limits.
func TaskCall(ctx context.Context) follow.Call { return FromContext(ctx).Made(ctx) }
