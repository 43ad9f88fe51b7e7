package limit

import (
	"context"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/limit/bucket"
)

// Words are what an API last said of its trouble. The message is redacted, printable and short.
type Words = bucket.Words

// Health is what one call showed of the API.
type Health = bucket.Health

// The kinds of health.
const (
	Answered     = bucket.Answered
	Unauthorized = bucket.Unauthorized
	Failed       = bucket.Failed
	TimedOut     = bucket.TimedOut
	OutOfCredit  = bucket.OutOfCredit
)

// NoteHealth feeds the breakers of the call's key and limit. For OutOfCredit it
// gives the refusal that the call's task is deferred with, and else none.
func (a *Admission) NoteHealth(ctx context.Context, h Health, words Words) Refusal {
	a.noteHealthSeen()
	task := FromContext(ctx)
	task.noteHealthSeen()
	call := a.afterCall()
	if call.count == 0 {
		return Refusal{}
	}
	g := call.shares[call.paused].grant
	lim := g.key.limit
	k := lim.key(g.key.name)
	// The others must hear of it even if this call's time is up.
	ctx = context.WithoutCancel(ctx)
	report := bucket.Report{Health: h, Stamp: g.stamp, Words: words, Took: lim.limiter.local() - g.arrived, IsRetry: task.past().Failed}
	switch h {
	case Answered:
		// Success matters only to a breaker that has counted failures, so a healthy key makes no call.
		// Any of the call's keys may have let it through as a probe.
		for _, s := range call.ownShares() {
			own := s.grant.key
			report.Stamp = s.grant.stamp
			for _, k := range []*key{own.limit.key(own.name), own.limit.whole} {
				if k.watched.Load() {
					k.reportHealth(ctx, report)
				}
			}
		}
	case OutOfCredit:
		lim.lastStatus.Store(&words.Status)
		refusal := k.refusal(ReasonOutage, 0, max(k.until(k.reportHealth(ctx, report).NextProbe), time.Second))
		task.noteDeferral(refusal)
		return refusal
	default:
		lim.lastStatus.Store(&words.Status)
		if !lim.declared().Breaker {
			break
		}
		if h == Unauthorized { // the caller knows that no task is at fault, so each report is a new denial
			report.TaskDigest, report.FirstDenied = digestOf(strconv.FormatInt(g.stamp, 10)), g.stamp
		}
		// A key that was held already says nothing new about the others.
		wasDown := k.api.Load().IsDown()
		k.reportHealth(ctx, report)
		if k.name != "" && (!wasDown || lim.rules.Load().outage) {
			report.KeyDigest = digestOf(k.name)
			lim.whole.reportHealth(ctx, report)
		}
	}
	return Refusal{}
}

// digestOf is never 0.
func digestOf(name string) uint32 {
	digest := fnv.New32a()
	digest.Write([]byte(name))
	return max(digest.Sum32(), 1)
}

// noteHealthSeen allows a nil admission.
func (a *Admission) noteHealthSeen() {
	if a != nil {
		a.lock()
		defer a.unlock()
		a.healthNoted = true
	}
}

// HealthNoted tells whether NoteHealth was called for the admission or for one of its task's requests.
func (a *Admission) HealthNoted() bool {
	a.lock()
	defer a.unlock()
	return a.healthNoted
}

// past gives the task's history. a may be nil.
func (a *Admission) past() History {
	if a == nil || a.task == nil {
		return History{}
	}
	return a.task.history
}

// reportHealth may fail, which leaves the breaker as it was.
func (k *key) reportHealth(ctx context.Context, r bucket.Report) bucket.Verdict {
	l := k.limit.limiter
	if l.pipe.Down(k.redisKey) != nil {
		return bucket.Verdict{}
	}
	if r.Health != Answered {
		k.dropPrefetched()
	}
	verdict, err := l.buckets.ReportHealth(ctx, k.atNow(), r)
	if err != nil {
		return bucket.Verdict{}
	}
	state, event := verdict.APIState, verdict.Event
	k.sawAPI(state)
	k.publish(ctx, state, event, r.Words)
	if event == bucket.Recovered {
		k.forgetRefusal()
	} else if state.IsDown() {
		k.holdLocally(k.refusal(ReasonOutage, 0, k.until(state.NextProbe)))
	}
	return verdict
}
