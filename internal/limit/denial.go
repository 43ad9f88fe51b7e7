package limit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit/bucket"
	"github.com/sluice/sluice/internal/limit/hint"
)

// A denial is a 401 or a 402, which may be about one task or about all of its key. bucket/lua/denial.lua tells which.
type denial struct {
	health Health
	grant  *grant
}

// denialOf gives nil unless the reply is a denial that the call's limit can hold tasks for.
func (a *Admission) denialOf(reply hint.Reply) *denial {
	if a.count == 0 || reply.Denial == hint.NoDenial {
		return nil
	}
	d := &denial{health: bucket.Unauthorized, grant: a.shares[a.paused].grant}
	if reply.Denial == hint.Unpaid {
		d.health = bucket.Unpaid
	}
	if lim := d.grant.key.limit; !lim.declared().Breaker || lim.observes() {
		return nil
	}
	return d
}

// HoldIfDenied is for a task that is about to fail. If its latest call was denied, and others' may be too,
// it notes the refusal that the task is deferred with, and gives it. Else it gives none.
//
// A denial counts only from here, since a Go client may answer a 401 with new credentials and succeed.
func (r *ReplyLog) HoldIfDenied(ctx context.Context) Refusal {
	var d *denial
	var words Words
	r.update(func() { d, words, r.denial = r.denial, r.latest.Words, nil })
	task := FromContext(ctx)
	if d == nil || task == nil {
		return Refusal{}
	}
	task.noteHealthSeen()
	ctx = context.WithoutCancel(ctx)
	lim := d.grant.key.limit
	k := lim.key(d.grant.key.name)
	lim.lastStatus.Store(&words.Status)
	report := bucket.Report{Health: d.health, Stamp: d.grant.stamp, Words: words, TaskDigest: digestOf(r.taskID)}
	// If Redis is away the task counts as newly denied, and so it waits.
	var err error
	if report.FirstDenied, err = lim.limiter.buckets.FirstDenial(ctx, r.queue, r.taskID, report.Stamp); err != nil {
		report.FirstDenied = report.Stamp
	}
	wasDown := k.api.Load().IsDown()
	isOwn := k.reportHealth(ctx, report).TaskAtFault
	if k.name != "" {
		// A key that was held already does not count toward holding the others.
		report.KeyDigest, report.IsRetry = digestOf(k.name), wasDown
		isOwn = lim.whole.reportHealth(ctx, report).TaskAtFault && isOwn
	}
	if isOwn {
		return Refusal{}
	}
	// As after a pushback with no wait, a task that is denied again backs off alone, and so others get to probe.
	refusal := k.refusal(ReasonOutage, 0, time.Millisecond)
	refusal.Bare = true
	task.noteDeferral(refusal)
	return refusal
}
