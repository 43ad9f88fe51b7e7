package follow

import (
	"context"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// ReportHealth feeds the breakers of the call's key and limit. For OutOfCredit it
// gives the refusal that the call's task is deferred with, and else none.
func (c Call) ReportHealth(ctx context.Context, h ledger.Health, words ledger.Words) limit.Refusal {
	c.Task.noteHealthReported()
	if len(c.Shares) == 0 {
		return limit.Refusal{}
	}
	paused := &c.Shares[c.Paused]
	f, k, lim := c.Follower, paused.Key().Current(), paused.Key().Limit
	// The others must hear of it even if this call's time is up.
	ctx = context.WithoutCancel(ctx)
	report := ledger.Report{Health: h, Stamp: paused.Stamp(), Words: words, Took: paused.Age(), IsRetry: c.Task.past().Failed}
	switch h {
	case ledger.Answered:
		// Success matters only to a breaker that has counted failures, so a healthy key makes no call.
		// Any of the call's keys may have let it through as a probe.
		for _, s := range c.Shares {
			report.Stamp = s.Stamp()
			for _, k := range []*counter.Key{s.Key().Current(), s.Key().Limit.Whole} {
				if isWatched(k) {
					f.reportHealth(ctx, k, report)
				}
			}
		}
	case ledger.OutOfCredit:
		f.stateOf(lim).lastStatus.Store(&words.Status)
		refusal := k.Refusal(limit.ReasonOutage, 0, max(k.Until(f.reportHealth(ctx, k, report).NextProbe), time.Second))
		c.Task.NoteDeferral(refusal)
		return refusal
	default:
		f.stateOf(lim).lastStatus.Store(&words.Status)
		if !lim.Declared().Breaker {
			break
		}
		if h == ledger.Unauthorized { // the caller knows that no task is at fault, so each report is a new denial
			report.TaskDigest, report.FirstDenied = digestOf(strconv.FormatInt(paused.Stamp(), 10)), paused.Stamp()
		}
		// A key that was held already says nothing new about the others.
		wasDown := k.Trouble.State.Load().IsDown()
		f.reportHealth(ctx, k, report)
		if k.Name != "" && (!wasDown || lim.Rules().Outage) {
			report.KeyDigest = digestOf(k.Name)
			f.reportHealth(ctx, lim.Whole, report)
		}
	}
	return limit.Refusal{}
}

// digestOf is never 0.
func digestOf(name string) uint32 {
	digest := fnv.New32a()
	digest.Write([]byte(name))
	return max(digest.Sum32(), 1)
}

// reportHealth may fail, which leaves the breaker as it was.
func (f *Follower) reportHealth(ctx context.Context, k *counter.Key, r ledger.Report) ledger.Verdict {
	if f.env.Pipe.Down(k.RedisKey) != nil {
		return ledger.Verdict{}
	}
	if r.Health != ledger.Answered {
		k.DropPrefetched()
	}
	verdict, err := f.ledgers.ReportHealth(ctx, k.AtNow(), r)
	if err != nil {
		return ledger.Verdict{}
	}
	state, event := verdict.APIState, verdict.Event
	f.publish(ctx, k, state, event, r.Words)
	if event == ledger.Recovered {
		k.ForgetRefusal()
	} else if state.IsDown() {
		k.HoldLocally(k.Refusal(limit.ReasonOutage, 0, k.Until(state.NextProbe)))
	}
	return verdict
}
