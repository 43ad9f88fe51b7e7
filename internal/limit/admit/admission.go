package admit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/follow"
)

// state is where an admission is in its life:
//
//	held ──Start──▶ started
//	  │                │
//	  ├────────────────┼── Done ──▶ ended      slots are freed; tokens stay spent
//	  └────────────────┴─ Cancel ─▶ cancelled  slots and tokens go back
//
// Ended and cancelled are final. Once there is any sign that the call was
// made (a request, a reply, a settled cost), Cancel acts as Done.
type state uint8

const (
	cancelled state = iota // so that the zero value holds nothing
	held
	started
	ended
)

// Admission owns all that one call or task holds: tokens, concurrency slots and,
// for a task, its prepaid requests and any reason to defer it.
//
// A task's admission is safe for concurrent use. That of a direct caller is for one
// goroutine at a time, so that it needs no allocation. The zero value holds nothing.
type Admission struct {
	state    state
	callMade bool
	urgent   bool
	count    uint8
	paused   uint8 // the share that a pushback pauses by default
	isNamed  bool  // the user has chosen that share
	limiter  *Limiter
	task     *task // nil for a direct caller
	// member stands for a pool under the limits in pooled. pool is set if the member was picked for this call.
	member, pool string
	pooled       []string
	shares       [limit.MaxNeeds]counter.Share
}

func (a *Admission) ownShares() counter.Shares { return a.shares[:a.count] }

// hold makes an admission of a call that has a share for each need.
func (a *Admission) hold(l *Limiter, needs []limit.Need) {
	a.limiter, a.state, a.count, a.paused = l, held, uint8(len(needs)), uint8(limit.PausedByDefault(needs))
	a.isNamed = needs[a.paused].Pushback
	for i := range needs {
		if needs[i].IsMember {
			a.member, a.pooled = a.shares[i].Key().Name, append(a.pooled, a.shares[i].Key().Limit.Name)
		}
	}
}

func (a *Admission) lock() {
	if a.task != nil {
		a.task.mu.Lock()
	}
}

func (a *Admission) unlock() {
	if a.task != nil {
		a.task.mu.Unlock()
	}
}

func (a *Admission) active() bool { return a.state == held || a.state == started }

// Admitted tells whether the admission was granted and has not been cancelled.
func (a *Admission) Admitted() bool {
	a.lock()
	defer a.unlock()
	return a.state != cancelled
}

// Done ends the admission. It may be called again, and after Cancel.
func (a *Admission) Done() {
	a.lock()
	defer a.unlock()
	if a.active() {
		a.end()
	}
}

func (a *Admission) end() {
	a.state = ended
	a.ownShares().End()
}

// Cancel says that the call will not be made. It may be called again, and after Done.
func (a *Admission) Cancel() {
	a.lock()
	defer a.unlock()
	switch {
	case !a.active():
	case a.callMade:
		a.end()
	default:
		a.cancel()
	}
}

func (a *Admission) cancel() {
	a.ownShares().Cancel()
	a.state, a.count = cancelled, 0
}

// makeUsable returns when the call may be made. If that cannot be, it cancels the admission.
func (a *Admission) makeUsable(ctx context.Context, longestWait time.Duration) (limit.Refusal, error) {
	refusal, err := a.ownShares().MakeUsable(ctx, longestWait)
	if refusal.Refused() || err != nil {
		a.cancel()
		refusal, _ = a.atPool(refusal)
	}
	return refusal, err
}

// OpensIn gives how long Start would wait for tokens that were taken ahead. a may be nil.
func (a *Admission) OpensIn() time.Duration {
	if a == nil {
		return 0
	}
	a.lock()
	defer a.unlock()
	if opens := a.ownShares().Opens(); opens > 0 {
		return max(opens-a.limiter.env.Local(), 0)
	}
	return 0
}

// HasExpired tells whether Start would have to exchange tokens. a may be nil.
func (a *Admission) HasExpired() bool {
	if a == nil {
		return false
	}
	a.lock()
	defer a.unlock()
	return a.ownShares().HaveExpired()
}

// errOver is the answer to starting an admission that has ended or was cancelled.
var errOver = errors.New("the admission is over")

// Start readies the admission for a call that is made at once. If it cannot, it cancels
// the admission and gives a refusal or an error. Slots are then renewed until ctx ends.
func (a *Admission) Start(ctx context.Context) (limit.Refusal, error) {
	a.lock()
	defer a.unlock()
	if !a.active() {
		return limit.Refusal{}, errOver
	}
	if !a.callMade {
		if refusal, err := a.makeUsable(ctx, counter.LongestAhead); refusal.Refused() || err != nil {
			return refusal, err
		}
	}
	a.state = started
	a.ownShares().KeepSlots(ctx, a.task != nil)
	return limit.Refusal{}, nil
}

// Made notes that the call was made, and gives it for its result to be reported. It counts as
// a call of ctx's task, if there is one. a may be nil, for a call under no limit.
func (a *Admission) Made(ctx context.Context) follow.Call {
	call := follow.Call{Task: FromContext(ctx).Task()}
	if a == nil {
		return call
	}
	a.lock()
	defer a.unlock()
	a.callMade = true
	if a.count > 0 {
		call.Follower, call.Shares, call.Paused = a.limiter.Follower, slices.Clone(a.ownShares()), int(a.paused)
		call.IsNamed = a.isNamed
	}
	return call
}
