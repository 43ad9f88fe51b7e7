package admit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// This file picks the member for calls that ask for a pool. All of them are offered to one member, which serves the
// first few, and the rest are offered to the next. So they keep their order, and each member is asked once.

const (
	// patienceAfterFailure is how long a task that has failed waits for a sound member, before it risks one in trouble.
	patienceAfterFailure = 5 * time.Second
	// mostLaterOffers bounds for how many more offers the tokens of one are made to last.
	mostLaterOffers = 3
)

// search is the way of one admit's calls through the members of one pool. They have the pool under the same limits.
type search struct {
	pool    *counter.Pool
	limits  []string
	untried []member
	// allDown means that every member's breaker is open.
	allDown bool
}

type member struct {
	name string
	// inTrouble means that its last call failed or was refused, and isDown that its breaker is open.
	inTrouble, isDown bool
}

// seeker is a call with the search that it is part of, if it asks for a pool.
type seeker struct {
	*call
	search *search
	// refusals are those of the members so far.
	refusals []limit.Refusal
	isOver   bool
}

// admit is the one way to an admission that needs Redis. A call gets all its needs or none.
func (l *Limiter) admit(ctx context.Context, calls []call, t terms) {
	for i := range calls {
		if limit.PoolOf(calls[i].needs) != "" {
			l.admitWithPools(ctx, calls, t)
			return
		}
	}
	l.admitAtKeys(ctx, calls, t)
}

func (l *Limiter) admitWithPools(ctx context.Context, calls []call, t terms) {
	seekers, searches := l.seekersOf(calls, t)
	for l.offer(ctx, seekers, searches, t) {
	}
	for i, s := range seekers {
		if s.search != nil && s.refusal.Refused() && s.err == nil {
			l.Key(s.refusal.KeyName()).Report(s.refusal)
		}
		// Members' tokens open at different times. Of two calls that ask the same, the earlier gets the earlier ones.
		for _, later := range seekers[i+1:] {
			if s.search != nil && !s.stopped() && !later.stopped() && later.opens < s.opens && later.hasFailed == s.hasFailed && slices.Equal(s.needs, later.needs) {
				s.admission, later.admission, s.opens, later.opens = later.admission, s.admission, later.opens, s.opens
			}
		}
	}
	for _, search := range searches {
		l.leaveMembers(search, seekers, t)
	}
}

func (l *Limiter) seekersOf(calls []call, t terms) (seekers []*seeker, searches []*search) {
	for i := range calls {
		s := &seeker{call: &calls[i]}
		if seekers = append(seekers, s); limit.PoolOf(s.needs) == "" {
			continue
		}
		if s.err = l.CheckForm(s.needs); s.err != nil {
			s.isOver = true
			continue
		}
		pool := l.Pool(s.needs, t.batch != nil)
		var limits []string
		for j, need := range s.needs {
			if s.keys[j] = l.Key(need.KeyName()); need.Key == pool.Name {
				s.keys[j].UseTier(need.Tier) // for those who wait in its line
				limits = append(limits, need.Limit)
			}
		}
		at := slices.IndexFunc(searches, func(other *search) bool { return other.pool == pool && slices.Equal(other.limits, limits) })
		if at < 0 {
			at, searches = len(searches), append(searches, l.newSearch(pool, limits))
		}
		s.search = searches[at]
	}
	return seekers, searches
}

func (l *Limiter) newSearch(pool *counter.Pool, limits []string) *search {
	stateOf := func(name string) member {
		m := member{name: name}
		for _, lim := range limits {
			if k := l.Key(limit.KeyName{Limit: lim, Key: name}); !k.Limit.Observes() {
				m.inTrouble, m.isDown = m.inTrouble || follow.InTrouble(k), m.isDown || k.Trouble.State.Load().IsDown()
			}
		}
		return m
	}
	s := &search{pool: pool, limits: limits}
	for _, name := range pool.InTurn(func(name string) bool { return stateOf(name).inTrouble }) {
		s.untried = append(s.untried, stateOf(name))
	}
	s.allDown = !slices.ContainsFunc(s.untried, func(m member) bool { return !m.isDown })
	return s
}

// offer asks the next member of each pool for the calls that are still going, along with those that have no pool. It tells false if there are none.
func (l *Limiter) offer(ctx context.Context, seekers []*seeker, searches []*search, t terms) bool {
	offered := map[*search]member{}
	for _, search := range searches {
		if m, found := l.nextMember(search, seekers, t); found {
			offered[search] = m
			t.laterOffers = max(t.laterOffers, min(len(search.untried), len(seekers)-1, mostLaterOffers))
			if search.has(t.line.at) {
				t.line.at.Key = m.name
			}
		}
	}
	var asking []*seeker
	var tries []call
	for _, s := range seekers {
		if s.isOver {
			continue
		}
		try := call{needs: s.needs, since: s.since, moreBehind: s.moreBehind, heldType: s.heldType}
		if m := offered[s.search]; s.search != nil {
			try.needs, try.isOffer = limit.WithMember(s.needs, m.name), true
			// A member is not probed until it has its place among those in trouble. While all are down, a worker picks the probe as for one key.
			if !m.isDown || s.search.allDown && t.probe == ledger.NoProbe {
				try.memberProbe = ledger.NoProbe
			}
		}
		asking, tries = append(asking, s), append(tries, try)
	}
	if tries == nil {
		return false
	}
	l.admitAtKeys(ctx, tries, t)
	heldLanes := map[callKeys]limit.Refusal{}
	for i, s := range asking {
		switch try := &tries[i]; {
		case s.search == nil:
			*s.call, s.isOver = *try, true
		case !try.stopped():
			s.admission, s.opens, s.err, s.isOver = try.admission, try.opens, nil, true
			s.admission.pool = s.search.pool.Name
			s.room, _ = try.roomAtKeys()
			s.search.pool.Served(offered[s.search].name)
		case heldLanes[s.keys].Refused(): // at the next member it would overtake
			s.refusal, s.err, s.isOver = heldLanes[s.keys], nil, true
		case try.refusal.Refused() && !s.search.isAbout(try.refusal, offered[s.search].name):
			if s.refusal, s.err, s.isOver = try.refusal, try.err, true; try.err == nil {
				heldLanes[s.keys] = try.refusal
			}
		default:
			if try.refusal.Refused() {
				s.refusals = append(s.refusals, try.refusal)
			}
			if s.err == nil || limit.IsFinal(s.err) {
				s.err = cmp.Or(try.err, s.err)
			}
		}
	}
	return true
}

// nextMember passes over those that are known to refuse. If none is left, it ends the search, and refuses its calls.
func (l *Limiter) nextMember(search *search, seekers []*seeker, t terms) (member, bool) {
	going := slices.DeleteFunc(slices.Clone(seekers), func(s *seeker) bool { return s.search != search || s.isOver })
	if len(going) == 0 {
		return member{}, false
	}
	first := going[0]
	for len(search.untried) > 0 {
		next := 0
		if first.hasFailed {
			next = slices.IndexFunc(search.untried, func(m member) bool { return !m.inTrouble })
			if next < 0 && l.hasSoundMemberSoon(first.refusals) {
				break
			}
			next = max(next, 0)
		}
		m := search.untried[next]
		search.untried = slices.Delete(search.untried, next, next+1)
		refusal := l.knownRefusalBy(m.name, first.needs, t)
		if !refusal.Refused() {
			return m, true
		}
		for _, s := range going {
			s.refusals = append(s.refusals, refusal)
		}
	}
	for _, s := range going {
		s.giveUp()
	}
	return member{}, false
}

// hasSoundMemberSoon tells whether a member that is not in trouble has promised room before long.
func (l *Limiter) hasSoundMemberSoon(refusals []limit.Refusal) bool {
	return slices.ContainsFunc(refusals, func(r limit.Refusal) bool {
		return r.RetryAfter <= patienceAfterFailure && r.Reason != limit.ReasonOutage && !follow.InTrouble(l.Key(r.KeyName()))
	})
}

// knownRefusalBy gives a member's refusal, if that takes no call to Redis.
func (l *Limiter) knownRefusalBy(member string, needs []limit.Need, t terms) limit.Refusal {
	for _, need := range needs {
		k := l.Key(limit.KeyName{Limit: need.Limit, Key: member})
		if !limit.IsPool(need.Key) || k.Tier() != need.Tier {
			continue
		}
		// An operator's refusal is left to admitAtKeys, which first refreshes the live changes and checks the cost.
		if refusal := k.KnownRefusal(need.Tokens(), t.party, t.lender.slotOn(k) != nil); refusal.Refused() && refusal.Reason != limit.ReasonOperator {
			return refusal
		}
	}
	return limit.Refusal{}
}

// has tells whether a key is the pool, under one of the search's limits.
func (s *search) has(name limit.KeyName) bool {
	return name.Key == s.pool.Name && slices.Contains(s.limits, name.Limit)
}

// isAbout tells whether another member may escape a refusal. A whole limit's does not hold the key that passed last.
func (s *search) isAbout(refusal limit.Refusal, member string) bool {
	return slices.Contains(s.limits, refusal.Limit) && (refusal.Key == member || refusal.Key == "" && refusal.Reason == limit.ReasonOutage)
}

// giveUp gives a call that no member took the refusal that ends first, in the pool's name.
// An error stands only if no member has asked the call to wait.
func (s *seeker) giveUp() {
	s.isOver = true
	if len(s.refusals) == 0 {
		return
	}
	bySoonest := func(a, b limit.Refusal) int { return cmp.Compare(a.RetryAfter, b.RetryAfter) }
	slices.SortStableFunc(s.refusals, bySoonest)
	s.refusal = s.refusals[0]
	// The pool is neither down nor out of reach while a member is only full or paused.
	working := slices.IndexFunc(s.refusals, func(r limit.Refusal) bool {
		return r.Reason != limit.ReasonOutage && r.Reason != limit.ReasonUnavailable
	})
	if working > 0 {
		s.refusal = s.refusals[working]
		s.refusal.RetryAfter, s.refusal.Early = s.refusals[0].RetryAfter, 0
	}
	if s.refusal.Reason != limit.ReasonUnavailable {
		s.err = nil
	}
	if s.refusal.Key != "" {
		s.refusal.Key = s.search.pool.Name
	}
}

// leaveMembers is withdraw for a party that no longer waits for the pool. Each member that refused it may be holding room for it.
func (l *Limiter) leaveMembers(search *search, seekers []*seeker, t terms) {
	waited := search.has(t.line.at)
	if t.party.LongestAbsence == 0 || waited && (t.line.othersWait || t.line.moreWait) {
		return
	}
	for _, s := range seekers {
		if s.search != search {
			continue
		}
		if s.err != nil || search.has(s.refusal.KeyName()) || waited && s.moreBehind && !s.stopped() {
			return
		}
		waited = waited || len(s.refusals) > 0
	}
	if !waited {
		return
	}
	for _, name := range search.limits {
		for _, member := range search.pool.Members {
			if k := l.Key(limit.KeyName{Limit: name, Key: member}); t.party.IsUrgent() || k.Bounds().Spec.Slots > 0 {
				l.env.Go(func() { k.Withdraw(l.env.Context(), t.party) }) // the calls' tokens would not outlast a wait for it
			}
		}
	}
}

// prospectsOf gives those of a key, or of a pool's members together.
func (l *Limiter) prospectsOf(name limit.KeyName) (all counter.Prospects) {
	for _, member := range limit.Members(name.Key) {
		if k := l.Cached(limit.KeyName{Limit: name.Limit, Key: member}); k != nil {
			own := k.Prospects()
			all = counter.Prospects{Room: all.Room + own.Room, IsSpacing: all.IsSpacing || own.IsSpacing, SlotsAreShared: own.SlotsAreShared}
		}
	}
	return all
}
