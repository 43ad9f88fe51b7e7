package forecast

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
)

// This file makes one key of a pool's members, so that the formula need not know of them.

const noteSharedMember = "a pool's member also has other tasks waiting"

// withMembers puts its members in place of each pool.
func withMembers(needs []limit.Need) (all []limit.Need) {
	for _, need := range needs {
		for _, need.Key = range limit.Members(need.Key) {
			all = append(all, need)
		}
	}
	return all
}

// addPools is for keys that have the members of the needs' pools.
func (keys keyStates) addPools(needs []limit.Need) {
	limitsOf := map[string][]string{} // by pool
	for _, need := range needs {
		if limit.IsPool(need.Key) && !slices.Contains(limitsOf[need.Key], need.Limit) {
			limitsOf[need.Key] = append(limitsOf[need.Key], need.Limit)
		}
	}
	if len(limitsOf) == 0 {
		return
	}
	for name, limits := range limitsOf {
		for _, lim := range limits {
			var members []keyState
			for _, member := range limit.Members(name) {
				m := *keys.byGate[queue.GateOf(lim, member)]
				for _, other := range limits { // what holds a member under one limit keeps its tasks from the rest
					held := keys.byGate[queue.GateOf(other, member)]
					if m.stop = cmp.Or(m.stop, held.stop); held.pausedFor > m.pausedFor {
						m.pausedFor, m.pausedBy = held.pausedFor, held.pausedBy
					}
				}
				members = append(members, m)
			}
			keys.byGate[queue.GateOf(lim, name)] = anyOf(cause{limit: lim, key: name}, members)
		}
	}
	keys.doubtSharedMembers(needs)
}

// doubtSharedMembers makes the times lower bounds where a member serves two pools, or a pool and tasks that name it.
func (keys keyStates) doubtSharedMembers(needs []limit.Need) {
	askedAs := map[queue.Gate]queue.Gate{}
	for _, need := range needs {
		gate := queue.GateOf(need.Limit, need.Key)
		for _, key := range limit.Members(need.Key) {
			member := queue.GateOf(need.Limit, key)
			if askedAs[member] = cmp.Or(askedAs[member], gate); askedAs[member] != gate {
				for _, k := range []*keyState{keys.byGate[gate], keys.byGate[askedAs[member]]} {
					k.doubt.note = cmp.Or(k.doubt.note, noteSharedMember)
				}
			}
		}
	}
}

// anyOf gives the state of a pool, which c names.
func anyOf(c cause, members []keyState) *keyState {
	because := func(reason string) cause { return cause{reason: reason, limit: c.limit, key: c.key} }
	k := &keyState{doubt: members[0].doubt}
	working := slices.DeleteFunc(slices.Clone(members), func(m keyState) bool { return m.stop.note != "" })
	switch {
	case len(working) > 0:
	case members[0].stop.allKeys:
		k.stop = members[0].stop
		return k
	case slices.ContainsFunc(members, func(m keyState) bool { return m.stop.reason == Outage }):
		k.stop = obstacle{because(Outage), "each member of " + c.subject() + " is down or paused"}
		return k
	default:
		k.stop = obstacle{because(Pause), "each member of " + c.subject() + " is paused until resumed"}
		return k
	}
	first := slices.MinFunc(working, func(a, b keyState) int { return cmp.Compare(a.pausedFor, b.pausedFor) })
	if k.pausedFor, k.pausedBy = first.pausedFor, because(Pause); first.pausedBy.allKeys {
		k.pausedBy = first.pausedBy
	}
	k.tight = !slices.ContainsFunc(working, func(m keyState) bool { return !demand{keyState: &m}.isTight() })
	if !slices.ContainsFunc(working, func(m keyState) bool { return len(m.rates) == 0 }) {
		k.rates = []*resource{{cause: because(Rate), supply: together(working, true)}}
		if slices.ContainsFunc(working, func(m keyState) bool { return len(m.ordinaryRates) > 0 }) {
			k.ordinaryRates = []*resource{{cause: because(Rate), supply: together(working, false)}}
		}
	}
	if !slices.ContainsFunc(working, func(m keyState) bool { return m.concurrency == nil }) {
		for i := range first.concurrency {
			var count, busy int64
			for _, m := range working {
				if m.pausedFor == first.pausedFor {
					count, busy = count+m.concurrency[i].count, busy+m.concurrency[i].busy
				}
			}
			k.concurrency = append(k.concurrency, newPool(because(Concurrency), count, busy))
		}
	}
	return k
}

// together is the supply of members that each take the next piece of work as soon as they can.
func together(members []keyState, urgent bool) (all supply) {
	rates := make([][]*resource, len(members))
	for i := range members {
		rates[i] = demand{keyState: &members[i]}.ratesFor(urgent)
		rate, burst := never, never
		for _, r := range rates[i] {
			rate, burst = min(rate, r.rate), min(burst, r.burst)
		}
		all.rate, all.burst = all.rate+rate, all.burst+burst
	}
	all.secondsFor = func(work, least, from float64) (seconds float64) {
		taken := make([]float64, len(members))
		// Whichever member is first to take an even share of the pieces that are left will surely get that many.
		for left := max(math.Ceil(work/least-1e-6), 1); left > 0; {
			share, soonest, taker := max(math.Floor(left/float64(len(members))), 1), never, 0
			for i, m := range members {
				var done float64
				for _, r := range rates[i] {
					done = max(done, r.secondsFor((taken[i]+share)*least, least, max(from, m.pausedFor)))
				}
				if done < soonest {
					soonest, taker = done, i
				}
			}
			taken[taker], left, seconds = taken[taker]+share, left-share, max(seconds, soonest)
		}
		return seconds
	}
	return all
}
