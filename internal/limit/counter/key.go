package counter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// RefusalMemory bounds how long a refusal is trusted, in case the announcement of early room is lost.
const RefusalMemory = time.Second

// Key is what this process knows of one key of one limit. Its times are local.
type Key struct {
	Limit    *Limit
	Name     string
	RedisKey string
	// TaskType is set for the scope of a task type.
	TaskType string
	// Trouble lives as long as the key does, and is kept by package follow.
	Trouble Trouble

	env        *env.Env
	isScope    bool
	tier       atomic.Pointer[string]
	prefetched atomic.Pointer[grant] // the latest grant, which may have tokens left
	waiters    atomic.Int32
	spacer     spacer

	mu         sync.Mutex
	isFetching bool
	fetched    chan struct{} // closed when that fetch ends, if anybody waits for it
	queued     int64         // the cost of the callers who wait for that fetch
	fetchErr   error

	// ended has the concurrency slots whose calls are over, for the next take to free.
	ended []*Slot
	// slotWantedUntil is set when a call finds no slot free.
	slotWantedUntil time.Duration
	slotsAreShared  bool

	refused rememberedRefusal
	// latestRefusal outlives refused, so that a handler's error can be traced back to it.
	latestRefusal struct {
		at   time.Duration
		cost int64
	}
	pausedAt, seenUnpausedAt time.Duration

	changes uint32        // how often refused has been overruled
	changed chan struct{} // closed at the next such time
	lines   *lines

	seen      ledger.Snapshot
	seenUnder *limit.Bounds
	room      int64 // the tokens that Redis had left, when it was last asked
	roomSoon  int64
	freeSlots int64
	usedAt    time.Duration
}

// Trouble is what this process last heard of the API behind a key.
type Trouble struct {
	// State is nil unless the API has given trouble.
	State atomic.Pointer[ledger.APIState]
	// Capped is set by a report of little room, as of the last one that was sent.
	Capped atomic.Bool
	// ListedUntil is when the key leaves the index of troubled keys.
	ListedUntil atomic.Int64
	// Passed and Failed say how the last call went that this process made, if it has made one.
	Passed, Failed atomic.Bool
	// TaskPassedAt is when one of this process's tasks last had an answer, on the shared clock.
	TaskPassedAt atomic.Int64
	// ClientRefusesUntil is the local time until which the API's own client may refuse to send calls.
	ClientRefusesUntil atomic.Int64
}

// rememberedRefusal spares Redis the calls that it would refuse again.
type rememberedRefusal struct {
	reason      limit.Reason
	lighterFits bool
	early       time.Duration
	// It holds for any cost of at least this. A pause has the cost 0.
	cost int64
	// It holds only for this party, unless it is a pause. Others must reach Redis to get their turn.
	party            ledger.Party
	retryAt, expires time.Duration
}

var noBounds limit.Bounds

// KeyName gives the key's name with its limit's.
func (k *Key) KeyName() limit.KeyName { return limit.KeyName{Limit: k.Limit.Name, Key: k.Name} }

// Current gives the key of this name that is in the cache, which k itself may have left.
func (k *Key) Current() *Key {
	if k.isScope {
		return k
	}
	return k.Limit.Key(k.Name)
}

// Bounds gives what holds the key now, in its tier.
func (k *Key) Bounds() *limit.Bounds {
	if k.isScope {
		return &noBounds
	}
	return k.Limit.Rules().Of(k.Name, k.Tier())
}

// RoundTrip is the time that recent calls to the key's node took.
func (k *Key) RoundTrip() time.Duration { return k.env.Pipe.RoundTrip(k.RedisKey) }

// at addresses the key's ledger now, for tokens that stay usable until expires.
func (k *Key) at(b *limit.Bounds, now, expires time.Duration) ledger.At {
	earliest, _ := k.env.Clock.Bounds(now)
	_, stamp := k.env.Clock.Bounds(expires)
	return ledger.At{Key: k.RedisKey, Spec: &b.Spec, Now: earliest, Stamp: stamp}
}

// AtNow addresses the key's ledger, for a script that grants no tokens.
func (k *Key) AtNow() ledger.At {
	now := k.env.Local()
	return k.at(k.Bounds(), now, now)
}

// Until gives the wait for a time on the shared clock to have surely come.
func (k *Key) Until(shared int64) time.Duration {
	earliest, _ := k.env.Clock.Bounds(k.env.Local())
	return clock.Micros(shared - earliest)
}

// Refusal makes one by this key.
func (k *Key) Refusal(reason limit.Reason, cost int64, retryAfter time.Duration) limit.Refusal {
	return limit.Refusal{Limit: k.Limit.Name, Key: k.Name, Type: k.TaskType, Reason: reason, Cost: cost, RetryAfter: max(retryAfter, time.Microsecond)}
}

// operatorRefusal gives the refusal of a key that an operator has paused, or set too low for the cost.
func (k *Key) operatorRefusal(cost int64, urgent bool) limit.Refusal {
	switch ends := k.Limit.Rules().PausedUntil(k.Name); {
	case ends == limit.UntilResumed:
		return k.Refusal(limit.ReasonOperator, cost, time.Hour)
	case ends != 0 && k.Until(ends) > 0:
		return k.Refusal(limit.ReasonOperator, cost, k.Until(ends))
	case cost > k.Bounds().Spec.MaxCost(urgent):
		refusal := k.Refusal(limit.ReasonOperator, cost, time.Hour)
		refusal.LighterFits = true
		return refusal
	}
	return limit.Refusal{}
}

// KnownRefusal gives the refusal that needs no call to Redis, if there is one.
func (k *Key) KnownRefusal(cost int64, party ledger.Party, hasSlot bool) limit.Refusal {
	if k.Limit.Observes() {
		return limit.Refusal{}
	}
	if refusal := k.operatorRefusal(cost, party.IsUrgent()); refusal.Refused() {
		return refusal
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	now, r := k.env.Local(), k.refused
	switch {
	case now >= r.expires || cost < r.cost:
		return limit.Refusal{}
	case r.reason == limit.ReasonPushback || r.reason == limit.ReasonOutage:
	case !party.AsksLike(r.party) || k.prefetched.Load().holds(cost) || r.reason == limit.ReasonConcurrency && hasSlot:
		return limit.Refusal{}
	}
	refusal := k.Refusal(r.reason, cost, r.retryAt-now)
	refusal.LighterFits, refusal.Early = r.lighterFits, r.early
	return refusal
}

// rememberLocked needs k.mu.
func (k *Key) rememberLocked(refusal limit.Refusal, party ledger.Party) {
	now := k.env.Local()
	k.refused = rememberedRefusal{
		reason: refusal.Reason, lighterFits: refusal.LighterFits, early: refusal.Early, cost: refusal.Cost, party: party,
		retryAt: now + refusal.RetryAfter, expires: now + min(refusal.RetryAfter, RefusalMemory),
	}
	if refusal.Reason == limit.ReasonPushback || refusal.Reason == limit.ReasonOutage {
		k.refused.cost, k.pausedAt = 0, now
	}
}

// HoldLocally refuses all of this process's calls on the key, for the refusal's wait.
func (k *Key) HoldLocally(refusal limit.Refusal) {
	k.Limit.counter.listen()
	k.NoteRefusal(0)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.changes++ // so that the reply to a take in flight does not overrule this
	k.rememberLocked(refusal, ledger.Party{})
}

// notePause has the tokens that were taken before a pause go back, or be exchanged.
func (k *Key) notePause() {
	k.mu.Lock()
	k.pausedAt = k.env.Local()
	k.mu.Unlock()
	k.DropPrefetched()
}

// Report counts a refusal that reaches a caller.
func (k *Key) Report(refusal limit.Refusal) {
	k.Limit.refused.Add(1)
	k.Limit.counter.listen()
	k.NoteRefusal(refusal.Cost)
}

// NoteRefusal remembers the cost for LatelyRefused.
func (k *Key) NoteRefusal(cost int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.latestRefusal.at, k.latestRefusal.cost = k.env.Local(), max(cost, 1)
}

// LatelyRefused gives the cost that a key last refused in this process, if it did so within a minute.
func (c *Counter) LatelyRefused(name, key string) (cost int64, refused bool) {
	k := c.Cached(limit.KeyName{Limit: name, Key: key})
	if k == nil {
		return 0, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.latestRefusal.cost, k.latestRefusal.cost > 0 && c.env.Local()-k.latestRefusal.at < time.Minute
}

// Withdraw ends the holding of room for a party. If it fails, the room is held until just after the party is due.
func (k *Key) Withdraw(ctx context.Context, party ledger.Party) {
	_ = k.Limit.counter.ledgers.Withdraw(ctx, k.AtNow(), party)
	k.noteRoom()
}

// ForgetRefusal is called when room may have opened early.
func (k *Key) ForgetRefusal() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.forgetRefusalLocked()
}

// noteRoom is forgetRefusal for tokens or a slot that this process gave back. Those lift no pause.
func (k *Key) noteRoom() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.refused.reason != limit.ReasonPushback || k.env.Local() >= k.refused.expires {
		k.forgetRefusalLocked()
	}
}

func (k *Key) forgetRefusalLocked() {
	k.refused = rememberedRefusal{}
	k.changes++
	if k.changed != nil {
		close(k.changed)
		k.changed = nil
	}
	k.wakePools()
}

// ChangeSignal gives a channel that the next forgetRefusal closes.
func (k *Key) ChangeSignal() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.changed == nil {
		k.changed = make(chan struct{})
	}
	return k.changed
}

// RoomLeft estimates the tokens and the concurrency slots that could be taken now.
func (k *Key) RoomLeft() (tokens, slots int64) {
	hasSlots := k.Bounds().Spec.Slots > 0
	k.mu.Lock()
	defer k.mu.Unlock()
	if !hasSlots {
		return k.room, limit.MaxCost
	}
	return k.room, k.freeSlots
}

// Prospects are what this process expects of a key when it next asks.
type Prospects struct {
	// Room is the tokens that a caller who looks ahead will find.
	Room int64
	// IsSpacing means that this process is in a run of spaced calls.
	IsSpacing bool
	// SlotsAreShared means that other parties wait for its concurrency slots too.
	SlotsAreShared bool
}

// Prospects gives them as of the last take.
func (k *Key) Prospects() Prospects {
	isSpacing := k.isSpacing()
	k.mu.Lock()
	defer k.mu.Unlock()
	return Prospects{Room: k.roomSoon, IsSpacing: isSpacing, SlotsAreShared: k.slotsAreShared}
}

func (k *Key) isSpacing() bool {
	gap := k.Bounds().Spec.Gap()
	return gap > 0 && k.spacer.busy(k.env.Local(), gap)
}

// Spaced tells whether the key's calls are spaced by this process. k may be nil.
func (k *Key) Spaced() bool { return k != nil && k.Bounds().Spec.Gap() > 0 && !k.Limit.Observes() }
