package counter

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/limit/ledger"
)

const (
	maxFetchTries = 6
	// maxExtraLife keeps a process that was frozen from asking for tokens that last as long.
	maxExtraLife = 2 * time.Second
	// clockTolerance is how far another process's time may be ahead of ours before we doubt our own.
	clockTolerance = 5 * time.Millisecond
	// LongestAhead bounds how long before it opens a token is taken.
	LongestAhead = 500 * time.Millisecond
	// LongestSaving is how long lighter calls are held back while room gathers for a heavy one.
	LongestSaving = time.Minute
)

var errTooSlow = errors.New("its replies keep coming after their tokens have expired")

// Fetch makes one take in Redis, and more only to mend a lost ledger or a late call.
func (k *Key) Fetch(ctx context.Context, o Order) ([]Share, limit.Refusal, error) {
	c := k.Limit.counter
	request := ledger.Request{Costs: o.Costs, MostTokens: sum(o.Costs) + o.prefetch, Party: o.Party, Unspent: o.unspent, Previous: k.spacer.previous()}
	request.Tier, request.Observing, request.Probe, request.Exchanges = k.Tier(), o.observing, o.Probe, o.exchanges
	if o.Party.IsUrgent() {
		request.WaitingSince = o.waitingSince()
	}
	if o.unspent.Count > 0 {
		// A try may take the tokens back and still seem to fail, so all tries name the refund alike.
		request.RefundID = c.ledgers.NewID()
	}
	ended := k.endedSlots(&o)
	for _, s := range ended {
		request.Ended = append(request.Ended, s.holder)
	}
	var extraLife time.Duration
	for range maxFetchTries {
		b, sent, trip := k.Bounds(), c.env.Local(), k.RoundTrip()
		expires := max(sent+2*trip, o.lastStart(sent+trip)) + o.life(&b.Spec, o.prefetch > 0) + extraLife
		at := k.at(b, sent, expires)
		k.lookAhead(&request, &o, sent, o.life(&b.Spec, false)+extraLife)
		if b.Spec.Gap() > 0 {
			// The new grant takes the place of the previous one, whose calls may still be to come.
			at.Stamp = max(at.Stamp, request.Previous.Stamp)
		}
		changes := k.complete(&request, o, at)
		result, err := c.ledgers.Take(ctx, at, request)
		switch {
		case err != nil:
			return nil, limit.Refusal{}, limit.Unavailable(err)
		case result.Outcome == ledger.Lost:
			if err := k.restore(ctx); err != nil {
				return nil, limit.Refusal{}, limit.Unavailable(err)
			}
		case result.Outcome == ledger.Stale:
			if _, latest := c.env.Clock.Bounds(c.env.Local()); result.ComeBack > latest+clockTolerance.Microseconds() {
				refusal, err := k.catchUp(ctx, o.Costs[0], result.ComeBack)
				return nil, refusal, err
			}
			extraLife = min(2*(c.env.Local()-sent)+clockTolerance, maxExtraLife)
		default:
			c.OnAPIState(ctx, k, result.API, result.Event)
			for _, s := range ended {
				s.isGone.Store(true)
			}
			if result.Outcome == ledger.Granted && result.Tokens == 0 { // it was sent twice, and cannot use the slots that it took
				request.Late(ledger.Tokens{})
			}
			shares := k.divide(result, o, &request, term{askedAt: sent, expires: expires, stamp: at.Stamp})
			if o.observing {
				k.markWouldHold(shares, result.WouldHold)
			}
			return shares, k.learn(result, b, o, len(shares), changes), nil
		}
	}
	return nil, limit.Refusal{}, limit.Unavailable(errTooSlow)
}

// waitingSince gives [ledger.Request.WaitingSince]. An urgent call with no time has been admitted already, so it comes first.
func (o *Order) waitingSince() []int64 {
	since := make([]int64, len(o.Costs), len(o.Costs)+1)
	copy(since, o.Since)
	if o.MoreWait || len(o.Since) > len(o.Costs) {
		since = append(since, since[len(since)-1])
	}
	return since
}

// complete fills in the parts of a request that can differ from one try to the next.
// It gives the key's count of changes, by which learn can tell that the reply is out of date.
func (k *Key) complete(r *ledger.Request, o Order, at ledger.At) (changes uint32) {
	var newHolders []string
	if o.Slot != nil {
		r.Holders = []string{o.Slot.holder}
	} else if at.Spec.Slots > 0 {
		for len(r.Holders) < len(o.Costs) {
			r.Holders = append(r.Holders, k.Limit.counter.ledgers.NewHolder(o.Party))
		}
		newHolders = r.Holders
	}
	if at.Spec.Slots > 0 || at.Spec.Gap() > 0 { // each token needs a slot or a turn of its own
		r.MostTokens = sum(o.Costs)
	}
	r.Late = func(unspent ledger.Tokens) {
		k.returnLater(unspent, "")
		for _, holder := range newHolders {
			k.returnLater(ledger.Tokens{}, holder)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	r.Seen = k.seenVersionLocked(at.Now)
	return k.changes
}

// catchUp holds a caller whose clock has not reached a time that the ledger has seen.
func (k *Key) catchUp(ctx context.Context, cost, ledgerTime int64) (limit.Refusal, error) {
	if err := k.env.Clock.Sync(ctx, false); err != nil {
		return limit.Refusal{}, limit.Unavailable(err)
	}
	return k.Refusal(limit.ReasonRate, cost, k.Until(ledgerTime)), nil
}

// divide turns a take's tokens into a share for each call that they cover, and keeps the rest as prefetched.
// asked is the term of those that are open already.
func (k *Key) divide(result ledger.Result, o Order, r *ledger.Request, asked term) (shares []Share) {
	if result.Tokens == 0 {
		return nil
	}
	if !k.isScope {
		k.Limit.fetched.Add(1)
	}
	var g *grant
	left, now, gap := result.Tokens, k.env.Local(), k.Bounds().Spec.Gap()
	spaced := gap > 0 && !o.observing
	for i, cost := range o.Costs {
		if cost > left {
			break
		}
		if i == 0 || spaced || r.Holders != nil || result.Opens != nil && result.Opens[i] != result.Opens[i-1] {
			g = &grant{
				key: k, party: o.Party, size: left, arrived: now, term: asked,
				spentUpTo: result.Spent, isProbe: result.API.IsDown(), observed: o.observing,
			}
			if result.Opens != nil && result.Opens[i] != 0 {
				g.term = k.termFrom(result.Opens[i], r.Life, asked)
			}
		}
		if g.slot = o.Slot; g.slot == nil && r.Holders != nil {
			g.slot = k.holdSlot(r.Holders[i])
		}
		if spaced {
			k.spacer.book(g, result.Grant, max(now+o.NeededFor, o.start(i)), gap)
		}
		left -= cost
		shares = append(shares, Share{grant: g, Cost: cost, leftAfter: left})
	}
	if g.slot == nil && !spaced && !o.Party.IsUrgent() {
		k.keepPrefetched(g, left, sum(o.Costs)+o.prefetch)
	}
	return shares
}

func (k *Key) keepPrefetched(g *grant, left, asked int64) {
	g.left.Store(left)
	if left >= largeGrant {
		g.stripes = new(stripes)
	}
	if g.size < asked {
		// The limit cut this grant short, which says nothing of the demand.
		g.asked = asked / 2
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if left > 0 {
		g.sweepLater()
	}
	// A grant that this one replaces with tokens left has a sweep of its own.
	if !k.prefetched.Load().holds(1) || left > 0 {
		k.prefetched.Store(g)
	}
}

var reasons = map[ledger.Outcome]limit.Reason{
	ledger.Granted:          limit.ReasonRate, // what the next caller hears, if the grant left no room
	ledger.NoRoom:           limit.ReasonRate,
	ledger.NoRoomUntilReset: limit.ReasonRate,
	ledger.NoSlot:           limit.ReasonConcurrency,
	ledger.Down:             limit.ReasonOutage,
	ledger.Paused:           limit.ReasonPushback,
}

// learn remembers what a take showed. It gives the refusal of the first call that was not served, if any.
func (k *Key) learn(result ledger.Result, b *limit.Bounds, o Order, served int, changesBefore uint32) limit.Refusal {
	c := k.Limit.counter
	next := k.Refusal(reasons[result.Outcome], o.Costs[min(served, len(o.Costs)-1)], k.Until(result.ComeBack))
	next.Early = clock.Micros(result.Early)
	next.LighterFits = next.Reason == limit.ReasonRate && result.Room > 0 && result.Room < next.Cost &&
		(result.Outcome == ledger.NoRoomUntilReset || next.RetryAfter > LongestSaving)
	if result.ComeBack != 0 {
		c.listen()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.usedAt, k.room, k.roomSoon, k.freeSlots = c.env.Local(), result.Room, result.RoomSoon, result.FreeSlots
	if result.Outcome == ledger.NoSlot {
		k.slotWantedUntil, k.slotsAreShared = k.usedAt+slotWantedFor, result.SlotsAreShared
	}
	k.noteSeenLocked(result.Snapshot, b)
	// A change that came during the call may be newer than its reply.
	if changesBefore == k.changes {
		k.refused = rememberedRefusal{}
		// The ledger keeps the next room only for an urgent call that it has refused itself.
		if result.ComeBack != 0 && (served < len(o.Costs) || !o.Party.IsUrgent()) {
			k.rememberLocked(next, o.Party)
		}
	}
	if served == len(o.Costs) {
		return limit.Refusal{}
	}
	return next
}
