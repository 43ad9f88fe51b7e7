package follow

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// longestRetryAfter bounds the wait that a reply can ask of a task with no limits, which has no MaxPause.
const longestRetryAfter = time.Hour

// Report reads the API's reply, and a nil resp as no reply. It feeds the breakers, caps keys at
// the room that the API reports, and for a pushback acts as Pushback does.
func (c Call) Report(ctx context.Context, resp *http.Response, options ReplyOptions) Outcome {
	if resp == nil {
		c.ReportNoReply(ctx, nil, nil, nil)
		return Outcome{Action: hint.Retry}
	}
	ctx = context.WithoutCancel(ctx) // the reply stands, whether or not its caller still waits
	now, longestWait, rules := time.Now(), longestRetryAfter, slices.Clip(options.Rules)
	if k := c.pausedKey(); k != nil {
		now, longestWait = c.Follower.env.Now(), k.Limit.Declared().MaxPause
	}
	for _, s := range c.Shares {
		rules = append(rules, s.Key().Limit.Declared().Replies...)
	}
	reply := hint.Read(resp, now, hint.Options{Rules: rules, Body: options.Body})
	outcome := outcomeOf(resp.StatusCode, reply)
	outcome.ByRule, outcome.RetryAfter = reply.ByRule, min(reply.Wait, longestWait)
	outcome.Words = wordsOf(resp.StatusCode, reply.Message, resp.Request, options.Hide)

	log, denied := replyLogOf(ctx), c.denialOf(reply)
	if len(c.Shares) > 0 {
		// A direct caller's denial may be its own, and nothing tries it again to tell. Nor does it show that the key works.
		saysNothing := c.Task == nil && reply.Denial != hint.NoDenial && !reply.OutOfCredit
		// A handler may report a reply that its Transport has reported already.
		if denied == nil && !saysNothing && (reply.OutOfCredit || !log.isLatest(resp, c.pausedKey())) {
			outcome.Refusal = c.ReportHealth(ctx, healthOf(resp.StatusCode, reply), outcome.Words)
		}
		if !outcome.Refusal.Refused() {
			outcome.Refusal = c.follow(ctx, resp, reply, outcome.Words)
		}
		if options.ViaTransport {
			c.Task.noteClientRefusal(ctx, hint.ClientRefusesFor(resp, reply))
		}
	}
	if outcome.Refusal.Refused() {
		outcome.Action, outcome.RetryAfter = hint.Wait, outcome.Refusal.RetryAfter
	}
	log.note(resp, c.pausedKey(), outcome, denied, options.ViaTransport && reply.ByRule && resp.StatusCode < http.StatusMultipleChoices)
	return outcome
}

// ReportOnlyCall is Report for a task that makes no other call. If its handler then returns any error, the worker
// follows the outcome: it defers the task for hint.Wait, delays its retry by RetryAfter, and archives it for an
// explicit hint.Fail. A 401 or a 402 is hint.Wait until it is known to be about this task alone.
func (c Call) ReportOnlyCall(ctx context.Context, resp *http.Response, options ReplyOptions) Outcome {
	outcome := c.Report(ctx, resp, options)
	if refusal := replyLogOf(ctx).HoldIfDenied(ctx, c.Task); refusal.Refused() {
		outcome.Action, outcome.RetryAfter, outcome.Refusal = hint.Wait, refusal.RetryAfter, refusal
	}
	return outcome
}

// ReportNoReply tells the breakers of a call that got no reply, unless the caller itself
// cancelled it. Each of req, cause and hide may be nil.
func (c Call) ReportNoReply(ctx context.Context, req *http.Request, cause error, hide func(string) string) {
	replyLogOf(ctx).note(nil, c.pausedKey(), Outcome{Action: hint.Retry}, nil, false)
	if len(c.Shares) == 0 || errors.Is(ctx.Err(), context.Canceled) || errors.Is(cause, context.Canceled) && ctx.Err() == nil {
		return
	}
	health, message := ledger.Failed, "no reply"
	if netErr, ok := errors.AsType[net.Error](cause); ok && netErr.Timeout() || ctx.Err() != nil {
		health, message = ledger.TimedOut, "no reply in time"
	}
	if urlErr, ok := errors.AsType[*url.Error](cause); ok {
		cause = urlErr.Err // the URL may be a secret
	}
	if cause != nil {
		message += ": " + cause.Error()
	}
	c.ReportHealth(ctx, health, wordsOf(0, message, req, hide))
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

func healthOf(status int, reply hint.Reply) ledger.Health {
	switch {
	case reply.OutOfCredit:
		return ledger.OutOfCredit
	case reply.Action == hint.Wait:
		return ledger.Refused
	case status >= http.StatusInternalServerError && reply.Action != hint.Done,
		status < http.StatusBadRequest && reply.Action == hint.Retry && !reply.ByRule: // a 5xx inside a success
		return ledger.Failed
	}
	return ledger.Answered
}

// follow holds the call's keys to what the reply says of its limits, and gives the refusal for a pushback.
func (c Call) follow(ctx context.Context, resp *http.Response, reply hint.Reply, words ledger.Words) (refusal limit.Refusal) {
	pushback := reply.Action == hint.Wait
	paused, isNamed := &c.Shares[c.Paused], c.IsNamed
	if i, err := c.Shares.IndexOfLimit(reply.Limit, c.Paused); reply.Limit != "" && err == nil {
		paused, isNamed = &c.Shares[i], true
	} else if reply.Unit != "" {
		paused = cmp.Or(c.shareIn(reply.Unit), paused)
	}
	if reply.SideQuota && reply.SpentFor > 0 {
		held := c.Follower.holdRoute(ctx, paused.Key().Current(), hint.Route(resp.Request), max(reply.SpentFor, reply.Wait))
		if !pushback {
			return limit.Refusal{}
		}
		replyLogOf(ctx).noteHeld(held)
		return held
	}
	if pushback && reply.Alone {
		return c.waitAlone(reply.Wait)
	}
	if pushback {
		refusal = c.pushBack(ctx, paused, isNamed, reply.Wait, words)
	}
	if reply.SideQuota || refusal.Strike == limit.TaskAtFault {
		return refusal
	}
	tightest := map[*counter.Share]hint.Quota{}
	for _, quota := range reply.Quotas {
		if s := c.shareIn(quota.Unit); s != nil {
			if other, seen := tightest[s]; !seen || quota.Remaining < other.Remaining {
				tightest[s] = quota
			}
		}
	}
	for s, quota := range tightest {
		// A pushback's own wait outranks the reset that comes with it.
		if !pushback || quota.Refills {
			c.Follower.tighten(ctx, s, quota)
		}
	}
	return refusal
}

// shareIn gives the share that headers in a unit describe, if there is one.
func (c Call) shareIn(unit string) *counter.Share {
	for i := range c.Shares {
		if s := &c.Shares[(c.Paused+i)%len(c.Shares)]; s.Key().Limit.Declared().Unit == unit {
			return s
		}
	}
	return nil
}

// tighten may fail, which leaves the declared limit in force.
func (f *Follower) tighten(ctx context.Context, s *counter.Share, quota hint.Quota) {
	k := s.Key()
	at := k.AtNow()
	rate := at.Spec.SteadyRate()
	h := ledger.Hint{Remaining: min(quota.Remaining, limit.MaxCost), SpentThen: s.Position(), Holds: quota.Reset}
	missing := float64(max(quota.Size-quota.Remaining, 1))
	switch {
	case quota.Reset == 0:
		h.Refill, h.Holds = rate, clock.Micros(int64(min(missing/rate, 60e6)))
	case quota.Refills && quota.Size > 0:
		h.Refill = missing / float64(max(quota.Reset.Microseconds(), 1))
	case quota.Refills:
		h.Refill = rate
	}
	h.Holds = min(h.Holds, k.Limit.Declared().MaxPause)
	// Room that the declared limit could not use up before the reset is not worth a call.
	if float64(h.Remaining) >= at.Spec.MostWithin(h.Holds) && !k.Trouble.Capped.Load() {
		return
	}
	capped, err := f.ledgers.Cap(ctx, at, h)
	if err != nil {
		return
	}
	k.Trouble.Capped.Store(capped)
	if capped {
		k.DropPrefetched()
	}
	if capped && h.Remaining == 0 && h.Refill == 0 {
		f.listPause(ctx, k, at.Now+h.Holds.Microseconds())
	}
}
