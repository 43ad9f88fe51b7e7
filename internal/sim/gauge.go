package sim

import (
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

// tick is the time between two samples of a gauge. No period is a multiple of it.
const tick = 4700 * time.Microsecond

// A gauge tells how full something was at each tick: 1 if it had no room, and else the share in use.
// It is worked out from the history's starts alone, so time that Sluice spends on round trips shows as room.
// The exception is the one round trip that any limiter must lose when a token or a slot can change hands; see handOver.
type gauge []float32

// gauges keeps those that have been worked out.
type gauges struct {
	keys  map[gaugeID]gauge
	slots gauge
	api   map[int]gauge
}

type gaugeID struct {
	limitKey
	urgent, direct bool
}

// handOver is how long room stays unused between two processes. The news of a free slot has to go to Redis and back.
// A token's time is known only by the shared clock, and that is in doubt by as much.
func (e *evidence) handOver() time.Duration { return e.s.RoundTrip }

// slotHandOver is handOver for a concurrency slot that goes from task to task of one lane, or from caller to caller.
// Where lanes, parties or rates must take turns too, it takes a whole round, as a worker's slot does; see slotsGauge.
func (e *evidence) slotHandOver(key *keyRecord) time.Duration {
	isOther := func(u use) bool { return e.laneOf[u.Job] != e.laneOf[key.job] }
	if len(key.job.Type.Needs) > 1 || len(e.s.Limits[key.limit].Rates) > 0 || slices.ContainsFunc(key.uses, isOther) {
		return 4 * e.s.RoundTrip
	}
	return e.handOver()
}

func (e *evidence) newGauge() gauge { return make(gauge, tickAt(e.s.Length)) }

// tickAt gives the number of the first tick that is not before a moment.
func tickAt(at time.Duration) int { return int((max(at, 0) + tick - 1) / tick) }

func timeOf(tickNumber int) time.Duration { return time.Duration(tickNumber) * tick }

func (g gauge) during(s span) gauge {
	to := min(tickAt(s.to), len(g))
	return g[min(tickAt(s.from), to):to]
}

func (g gauge) add(s span, amount float32) {
	part := g.during(s)
	for i := range part {
		part[i] += amount
	}
}

// raiseTo makes g the fuller of the two at each tick.
func (g gauge) raiseTo(other gauge) {
	for i := range g {
		g[i] = max(g[i], min(other[i], 1))
	}
}

func (g gauge) scaled(by float32) gauge {
	for i := range g {
		g[i] *= by
	}
	return g
}

// keyGauge is for the tightest of a key's rates, its concurrency and an operator's pause, as a job meets them.
func (e *evidence) keyGauge(job *Job, need Need) gauge {
	id := gaugeID{need.keyOf(job), job.Type.Urgent, job.Direct}
	if g, known := e.gauges.keys[id]; known {
		return g
	}
	key, g := e.byKey[id.limitKey], e.newGauge()
	for _, steady := range e.steadySpans() {
		b := e.s.boundsAt(job, need, steady.from)
		part := g.during(steady)
		part.raiseTo(e.boundsGauge(key, key.uses, b, 1).during(steady))
		if b.reserve > 0 && !id.urgent {
			part.raiseTo(e.boundsGauge(key, notUrgent(key.uses), b, 1-b.reserve).during(steady))
		}
	}
	e.gauges.keys[id] = g
	return g
}

// steadySpans cuts the run at each change.
func (e *evidence) steadySpans() (spans []span) {
	from := time.Duration(0)
	for _, change := range e.s.Changes {
		spans, from = append(spans, span{from, change.At}), change.At
	}
	return append(spans, span{from, e.s.Length})
}

func (e *evidence) boundsGauge(key *keyRecord, uses []use, b bounds, share float64) gauge {
	g := e.newGauge()
	if b.paused {
		g.add(span{0, Never}, 1)
		return g
	}
	for _, rate := range b.rates {
		if rate.Window == throttle.Bucket {
			g.raiseTo(e.bucketGauge(uses, rate, b.margin, share))
			continue
		}
		counted := e.newGauge()
		counted.add(span{0, Never}, float32(key.heaviest-1)) // room is saved up for the heaviest
		for _, u := range uses {
			counts := span{u.Start, u.Start + rate.Per + b.margin + e.handOver()}
			if rate.Window == throttle.Fixed { // it does not matter when in its window a token is spent
				counts = span{(u.Start + e.clockDoubt()).Truncate(rate.Per), (u.Start + e.clockDoubt() + b.margin).Truncate(rate.Per) + rate.Per}
			}
			counted.add(counts, float32(u.need.cost()))
			if refund, at := u.refund(); refund > 0 {
				counted.add(span{at, counts.to}, -float32(refund))
			}
		}
		g.raiseTo(counted.scaled(1 / float32(partOf(rate.Count, share))))
		if rate.Per >= time.Second && b.reserve == 0 && len(notUrgent(uses)) < len(uses) {
			// The backlog may be spread for the urgent calls' sake, and the even pace is then all that it can use.
			g.raiseTo(e.bucketGauge(uses, rate, b.margin, share))
		}
	}
	if b.concurrency > 0 {
		running := e.newGauge()
		for _, u := range uses {
			running.add(span{u.Start, u.End + e.slotHandOver(key)}, 1)
		}
		g.raiseTo(running.scaled(1 / float32(partOf(int64(b.concurrency), share))))
	}
	return g
}

// bucketGauge is 1 while a token bucket refills, and 0 while it is full and its refill is wasted.
func (e *evidence) bucketGauge(uses []use, rate throttle.Rate, margin time.Duration, share float64) gauge {
	g := e.newGauge()
	perToken := time.Duration(float64(rate.Per) / (float64(rate.Count) * share))
	var fullAt time.Duration
	for i, u := range uses {
		refund, _ := u.refund()
		from, drainsFrom := max(fullAt, u.Start), u.Start+margin
		if i+1 < len(uses) && !u.isFromProcessOf(uses[i+1].Call) || perToken >= time.Second {
			drainsFrom += e.handOver()
		}
		fullAt = max(fullAt, drainsFrom) + time.Duration(u.need.cost()-refund)*perToken
		g.add(span{from, fullAt}, 1)
	}
	return g
}

func (c *Call) isFromProcessOf(other *Call) bool {
	return c.Worker == other.Worker && (!c.Job.Direct || c.Job.Load == other.Job.Load)
}

// slotsGauge is for the workers' slots, each of which takes about four round trips to start its next task.
func (e *evidence) slotsGauge() gauge {
	if e.gauges.slots == nil {
		g := e.newGauge()
		for _, call := range e.Calls {
			if !call.Job.Direct {
				g.add(span{call.Start, call.End}.widened(e.roundTrips(3), e.roundTrips(1)), 1)
			}
		}
		e.gauges.slots = g.scaled(1 / float32(e.s.Workers*e.s.Slots))
	}
	return e.gauges.slots
}

// apiGauge is for the limit that the API keeps to itself.
func (e *evidence) apiGauge(job *Job) gauge {
	if len(e.gauges.api) == 0 {
		for _, call := range e.Calls {
			account := e.s.API.accountOf(call.Job)
			if e.gauges.api[account] == nil {
				e.gauges.api[account] = e.newGauge()
			}
			if call.Reply == Accepted && len(call.Job.Type.Needs) > 0 {
				e.gauges.api[account].add(span{call.Start, call.Start + time.Second}, 1/float32(e.s.API.Allows))
			}
		}
	}
	if g := e.gauges.api[e.s.API.accountOf(job)]; g != nil {
		return g
	}
	return e.newGauge()
}

// hindrance is the fullest of all that a job needs, leaving out some keys.
func (e *evidence) hindrance(job *Job, but ...limitKey) gauge {
	g := e.newGauge()
	for _, need := range job.Type.Needs {
		if !need.AnyOf && !slices.Contains(but, need.keyOf(job)) {
			g.raiseTo(e.keyGauge(job, need))
		}
	}
	if job.Type.hasPool() {
		g.raiseTo(e.poolGauge(job, but))
	}
	if !job.Direct {
		g.raiseTo(e.slotsGauge())
	}
	return g
}
