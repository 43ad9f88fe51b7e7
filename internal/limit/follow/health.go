package follow

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// ReportHealth feeds the breakers. For OutOfCredit it gives the refusal that the call's task is deferred with, and else none.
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
	if h == ledger.Answered || h == ledger.Refused {
		c.creditAnswer(ctx, report)
		return limit.Refusal{}
	}
	f.noteStatus(lim, words)
	if h == ledger.OutOfCredit {
		refusal := k.Refusal(limit.ReasonOutage, 0, max(k.Until(f.reportHealth(ctx, k, report).NextProbe), time.Second))
		c.Task.NoteDeferral(refusal)
		return refusal
	}
	if h == ledger.Unauthorized { // the caller knows that no task is at fault, so each report is a new denial
		report.TaskDigest, report.FirstDenied = digestOf(strconv.FormatInt(paused.Stamp(), 10)), paused.Stamp()
	}
	if lim.Declared().Breaker {
		c.blameFailure(ctx, k, report)
	}
	return limit.Refusal{}
}

// reportHealth may fail, which leaves the breaker as it was.
func (f *Follower) reportHealth(ctx context.Context, k *counter.Key, r ledger.Report) ledger.Verdict {
	if f.env.Pipe.Down(k.RedisKey) != nil {
		return ledger.Verdict{}
	}
	if r.Health != ledger.Answered {
		k.DropPrefetched()
	}
	r.Passed = f.evidenceOf(k.Limit).latestSuccess()
	verdict, err := f.ledgers.ReportHealth(ctx, k.AtNow(), r)
	if err != nil {
		return ledger.Verdict{}
	}
	state, event := verdict.APIState, verdict.Event
	f.publish(ctx, k, state, event, r.Words)
	if event == ledger.Recovered || event == ledger.Narrowed {
		k.ForgetRefusal()
	} else if state.IsDown() {
		k.HoldLocally(k.Refusal(limit.ReasonOutage, 0, k.Until(state.NextProbe)))
	}
	return verdict
}
