package follow

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// A denial is a 401 or a 402, which may be about one task or about all of its key. ledger/lua/denial.lua tells which.
type denial struct {
	follower *Follower
	health   ledger.Health
	share    *counter.Share
}

// denialOf gives nil unless the reply is a denial that the call's limit can hold its task for.
// Only a task can be held and tried again.
func (c Call) denialOf(reply hint.Reply) *denial {
	if c.Task == nil || len(c.Shares) == 0 || reply.Denial == hint.NoDenial {
		return nil
	}
	d := &denial{health: ledger.Unauthorized, follower: c.Follower, share: &c.Shares[c.Paused]}
	if reply.Denial == hint.Unpaid {
		d.health = ledger.Unpaid
	}
	if lim := d.share.Key().Limit; !lim.Declared().Breaker || lim.Observes() {
		return nil
	}
	return d
}

// HoldIfDenied is for a task that is about to fail. If its latest call was denied, and others' may be too,
// it notes the refusal that the task is deferred with, and gives it. Else it gives none.
//
// A denial counts only from here, since a Go client may answer a 401 with new credentials and succeed.
func (r *ReplyLog) HoldIfDenied(ctx context.Context, task *Task) limit.Refusal {
	var d *denial
	var words ledger.Words
	r.update(func() { d, words, r.denial = r.denial, r.latest.Words, nil })
	if d == nil || task == nil {
		return limit.Refusal{}
	}
	task.noteHealthReported()
	ctx = context.WithoutCancel(ctx)
	f, k, lim := d.follower, d.share.Key().Current(), d.share.Key().Limit
	f.noteStatus(lim, words)
	report := ledger.Report{Health: d.health, Stamp: d.share.Stamp(), Words: words, TaskDigest: digestOf(r.taskID)}
	// If Redis is away the task counts as newly denied, and so it waits.
	var err error
	if report.FirstDenied, err = f.ledgers.FirstDenial(ctx, r.queue, r.taskID, report.Stamp); err != nil {
		report.FirstDenied = report.Stamp
	}
	if (Call{Follower: f, Task: task}).blameFailure(ctx, k, report) {
		return limit.Refusal{}
	}
	// As after a pushback with no wait, a task that is denied again backs off alone, and so others get to probe.
	refusal := k.Refusal(limit.ReasonOutage, 0, time.Millisecond)
	refusal.Strike = limit.InDoubt
	task.NoteDeferral(refusal)
	return refusal
}
