package limit

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/bucket"
	"github.com/sluice/sluice/internal/limit/hint"
)

// longestRetryAfter bounds the wait that a reply can ask of a task with no limits, which has no MaxPause.
const longestRetryAfter = time.Hour

// Observe reads the API's reply, and a nil resp as no reply. It feeds the breakers, caps keys at
// the room that the API reports, and for a pushback acts as Pushback does. The admission may be empty.
func (a *Admission) Observe(ctx context.Context, resp *http.Response, options ReplyOptions) Outcome {
	if resp == nil {
		a.ObserveNoReply(ctx, nil, nil, nil)
		return Outcome{Action: hint.Retry}
	}
	call := a.afterCall()
	now, longestWait, rules := time.Now(), longestRetryAfter, slices.Clip(options.Rules)
	if call.count > 0 {
		lim := call.shares[call.paused].grant.key.limit
		now, longestWait = lim.limiter.Now(), lim.declared().MaxPause
	}
	for _, s := range call.ownShares() {
		rules = append(rules, s.grant.key.limit.declared().Replies...)
	}
	reply := hint.Read(resp, now, hint.Options{Rules: rules, Body: options.Body})
	outcome := outcomeOf(resp.StatusCode, reply)
	outcome.ByRule, outcome.RetryAfter = reply.ByRule, min(reply.Wait, longestWait)
	outcome.Words = wordsOf(resp.StatusCode, reply.Message, resp.Request, options.Hide)

	log := replyLogOf(ctx)
	var denied *denial
	if FromContext(ctx) != nil { // only a task can be held and tried again
		denied = call.denialOf(reply)
	}
	if call.count > 0 {
		// A handler may show Observe a reply that its Transport has shown already.
		if denied == nil && (reply.OutOfCredit || !log.isLatest(resp, &call)) {
			outcome.Refusal = a.NoteHealth(context.WithoutCancel(ctx), healthOf(resp.StatusCode, reply), outcome.Words)
		}
		if !outcome.Refusal.Refused() {
			outcome.Refusal = call.follow(ctx, resp, reply, outcome.Words)
		}
		if options.ViaTransport {
			noteClientRefusal(ctx, hint.ClientRefusesFor(resp, reply))
		}
	}
	if outcome.Refusal.Refused() {
		outcome.Action, outcome.RetryAfter = hint.Wait, outcome.Refusal.RetryAfter
	}
	log.note(resp, &call, outcome, denied, options.ViaTransport && reply.ByRule && resp.StatusCode < http.StatusMultipleChoices)
	return outcome
}

// outcomeOf gives what becomes of a call that no limit holds.
func outcomeOf(status int, reply hint.Reply) Outcome {
	byStatus := hint.Fail
	switch {
	case status/100 == 2:
		byStatus = hint.Done
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		byStatus = hint.Retry
	}
	switch reply.Action {
	case hint.Wait:
		return Outcome{Action: hint.Retry, Explicit: byStatus == hint.Done}
	case hint.Retry, hint.Fail:
		return Outcome{Action: reply.Action, Explicit: reply.ByRule || reply.Action != byStatus}
	}
	return Outcome{Action: cmp.Or(reply.Action, byStatus)}
}

func healthOf(status int, reply hint.Reply) Health {
	switch {
	case reply.OutOfCredit:
		return OutOfCredit
	case status >= http.StatusInternalServerError && reply.Action != hint.Wait && reply.Action != hint.Done,
		status < http.StatusBadRequest && reply.Action == hint.Retry && !reply.ByRule: // a 5xx inside a success
		return Failed
	}
	return Answered
}

// follow holds the call's keys to what the reply says of its limits, and gives the refusal for a pushback.
func (a *Admission) follow(ctx context.Context, resp *http.Response, reply hint.Reply, words Words) (refusal Refusal) {
	pushback := reply.Action == hint.Wait
	paused := &a.shares[a.paused]
	if reply.Unit != "" {
		paused = cmp.Or(a.shareIn(reply.Unit), paused)
	}
	if reply.SideQuota && reply.SpentFor > 0 {
		held := paused.grant.key.holdRoute(hint.Route(resp.Request), max(reply.SpentFor, reply.Wait))
		if !pushback {
			return Refusal{}
		}
		replyLogOf(ctx).noteHeld(held)
		return held
	}
	if pushback {
		refusal = paused.pause(ctx, reply.Wait, words)
	}
	if reply.SideQuota {
		return refusal
	}
	tightest := map[*share]hint.Quota{}
	for _, quota := range reply.Quotas {
		if s := a.shareIn(quota.Unit); s != nil {
			if other, seen := tightest[s]; !seen || quota.Remaining < other.Remaining {
				tightest[s] = quota
			}
		}
	}
	for s, quota := range tightest {
		// A pushback's own wait outranks the reset that comes with it.
		if !pushback || quota.Refills {
			s.tighten(ctx, quota)
		}
	}
	return refusal
}

// shareIn gives the share that headers in a unit describe, if there is one.
func (a *Admission) shareIn(unit string) *share {
	for i := range a.count {
		if s := &a.shares[(a.paused+i)%a.count]; s.grant.key.limit.declared().Unit == unit {
			return s
		}
	}
	return nil
}

// tighten may fail, which leaves the declared limit in force.
func (s *share) tighten(ctx context.Context, quota hint.Quota) {
	k := s.grant.key
	at := k.atNow()
	rate := at.Spec.SteadyRate()
	h := bucket.Hint{Remaining: min(quota.Remaining, MaxCost), SpentThen: s.grant.spentUpTo - s.leftAfter, Holds: quota.Reset}
	missing := float64(max(quota.Size-quota.Remaining, 1))
	switch {
	case quota.Reset == 0:
		h.Refill, h.Holds = rate, fromMicros(int64(min(missing/rate, 60e6)))
	case quota.Refills && quota.Size > 0:
		h.Refill = missing / float64(max(quota.Reset.Microseconds(), 1))
	case quota.Refills:
		h.Refill = rate
	}
	h.Holds = min(h.Holds, k.limit.declared().MaxPause)
	// Room that the declared limit could not use up before the reset is not worth a call.
	if float64(h.Remaining) >= at.Spec.MostWithin(h.Holds) && !k.capped.Load() {
		return
	}
	capped, err := k.limit.limiter.buckets.Cap(ctx, at, h)
	if err != nil {
		return
	}
	k.capped.Store(capped)
	if capped {
		k.dropPrefetched()
	}
	if capped && h.Remaining == 0 && h.Refill == 0 {
		k.listPause(ctx, at.Now+h.Holds.Microseconds())
	}
}
