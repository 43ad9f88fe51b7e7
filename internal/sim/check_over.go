package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

// checkWindows holds each key to each of its rates, and its calls that are not urgent to what the reserve leaves.
func checkWindows(e *evidence) (findings []finding) {
	for _, key := range e.keys {
		b := e.s.boundsAt(key.job, key.need, 0)
		for index := range b.rates {
			all := window{e: e, key: key, index: index, uses: key.uses, share: 1}
			findings = append(findings, all.check(b)...)
			if b.reserve > 0 {
				ordinary := window{e: e, key: key, index: index, uses: notUrgent(key.uses), share: 1 - b.reserve}
				findings = append(findings, ordinary.check(b)...)
			}
		}
	}
	return findings
}

func notUrgent(uses []use) []use {
	return slices.DeleteFunc(slices.Clone(uses), func(u use) bool { return u.Job.Type.Urgent })
}

// A window is one rate of one key, with the calls that count against a share of it.
type window struct {
	e     *evidence
	key   *keyRecord
	index int // among the key's rates
	uses  []use
	share float64
}

func (w window) check(b bounds) []finding {
	switch rate := b.rates[w.index]; rate.Window {
	case throttle.Bucket:
		return w.checkBucket()
	case throttle.Fixed:
		doubt := w.e.clockDoubt() // a call so near an edge may be on either side
		return w.checkCounts(func(at time.Duration) time.Duration { return (at + doubt).Truncate(rate.Per) - b.margin + doubt })
	default:
		return w.checkCounts(func(at time.Duration) time.Duration { return at - rate.Per - b.margin })
	}
}

// rateFor gives the rate by which a call may have been admitted.
func (w window) rateFor(u use) throttle.Rate {
	return w.e.s.loosestBounds(u.Job, u.need, u.Start).rates[w.index]
}

// checkCounts adds up, at each start, the calls since the moment at which its window opens.
func (w window) checkCounts(opens func(at time.Duration) time.Duration) (findings []finding) {
	for i, u := range w.uses {
		from := max(opens(u.Start), w.e.lastEmptied(u.Start))
		var tokens int64
		for j := i; j >= 0 && w.uses[j].Start > from; j-- {
			tokens += w.uses[j].need.cost()
			if refund, at := w.uses[j].refund(); j < i && at <= u.Start {
				tokens -= refund
			}
		}
		if rate := w.rateFor(u); tokens > partOf(rate.Count, w.share) {
			findings = append(findings, found(u.Start, "%s admitted %d tokens since %s, over %.0f%% of %s %s",
				w.key, tokens, seconds(from), 100*w.share, rate, rate.Window))
		}
	}
	return findings
}

// checkBucket holds every span to the burst, the refill and the refunds of that span.
func (w window) checkBucket() (findings []finding) {
	// A call's tokens leave the bucket up to this long before it starts, so a refund of that time can be used after it.
	tokenLife := 50*time.Millisecond + w.e.roundTrips(4)
	refunded := w.refundsUpTo()
	var spent, lowest float64
	var since time.Duration
	var rate throttle.Rate
	for i, u := range w.uses {
		previous := rate
		rate = w.rateFor(u)
		refill := w.share * float64(rate.Count) * float64(u.Start) / float64(rate.Per)
		anew := rate != previous || w.e.lastEmptied(u.Start) > w.uses[i-1].Start
		if before := spent - refill - refunded(u.Start-tokenLife); anew || before < lowest {
			lowest, since = before, u.Start
		}
		spent += float64(u.need.cost())
		const rounding = 0.01
		if excess := spent - refill - refunded(u.Start) - lowest - float64(max(rate.Burst, 1)); excess > rounding {
			findings = append(findings, found(u.Start, "%s admitted %.2f tokens too many since %s, for %.0f%% of a bucket of %s with a burst of %d",
				w.key, excess, seconds(since), 100*w.share, rate, rate.Burst))
		}
	}
	return findings
}

func (w window) refundsUpTo() func(time.Duration) float64 {
	refunds := slices.DeleteFunc(slices.Clone(w.uses), func(u use) bool { tokens, _ := u.refund(); return tokens == 0 })
	slices.SortFunc(refunds, func(a, b use) int { return cmp.Compare(a.Replied, b.Replied) })
	totals := []float64{0}
	for i, u := range refunds {
		totals = append(totals, totals[i]+float64(u.need.Refund))
	}
	return func(at time.Duration) float64 {
		count, _ := slices.BinarySearchFunc(refunds, at+1, func(u use, at time.Duration) int { return cmp.Compare(u.Replied, at) })
		return totals[count]
	}
}

// partOf rounds to the nearest whole token or slot.
func partOf(count int64, share float64) int64 { return int64(float64(count)*share + 0.5) }

// lastEmptied gives the latest moment so far at which Redis lost its counts. What was spent before may be admitted again.
func (e *evidence) lastEmptied(at time.Duration) time.Duration {
	last := -Never
	for _, fault := range e.s.Faults {
		if fault.Kind == EmptyRedis && fault.span().to <= at {
			last = max(last, fault.span().to)
		}
	}
	return last
}

// checkConcurrency counts the calls in progress at each start.
func checkConcurrency(e *evidence) (findings []finding) {
	for _, key := range e.keys {
		b := e.s.boundsAt(key.job, key.need, 0)
		if b.concurrency == 0 {
			continue
		}
		var running []use
		for _, u := range key.uses {
			running = append(slices.DeleteFunc(running, func(r use) bool { return e.slotHeldUntil(r.Call) <= u.Start }), u)
			if len(running) > b.concurrency {
				findings = append(findings, found(u.Start, "%s runs %d calls, over its concurrency of %d", key, len(running), b.concurrency))
			}
			if ordinary := len(notUrgent(running)); b.reserve > 0 && !u.Job.Type.Urgent && int64(ordinary) > partOf(int64(b.concurrency), 1-b.reserve) {
				findings = append(findings, found(u.Start, "%s runs %d calls that are not urgent, in slots of its reserve", key, ordinary))
			}
		}
	}
	return findings
}

// slotHeldUntil gives the end of a call, or the moment from which its slot may lapse since nobody can renew it.
func (e *evidence) slotHeldUntil(call *Call) time.Duration {
	const leaseLeft = 3 * time.Second // of 6 s, when the renewals stop
	end := call.End
	for _, f := range e.s.Faults {
		switch {
		case f.span().to < call.Start:
		case f.Kind == EmptyRedis:
			end = min(end, f.At)
		case f.Kind == RestartRedis, f.Worker == call.Worker && (f.Kind == Kill || f.Kind == Freeze):
			end = min(end, f.At+leaseLeft)
		}
	}
	return end
}

// checkOperatorPauses finds calls that started while an operator had paused their key.
func checkOperatorPauses(e *evidence) (findings []finding) {
	for _, key := range e.keys {
		for _, u := range key.uses {
			if e.s.loosestBounds(u.Job, u.need, u.Start).paused {
				findings = append(findings, found(u.Start, "%s started while %s was paused", u.Job.ID, key))
			}
		}
	}
	return findings
}
