// Package hint reads what an API's reply says about its limits, and what
// it means for the call. What is known of particular APIs is in vendors.go.
//
// Replies are not trusted: a malformed field is ignored, and counts, durations
// and the bytes read are all bounded.
package hint

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Quota is the API's own count of one limit.
type Quota struct {
	// Unit is "tokens", "input-tokens", "output-tokens", or empty for requests.
	Unit string
	// Size is zero when the reply does not tell it.
	Remaining, Size int64
	// Reset counts from now. It is zero when the reply does not tell it, or it has passed.
	Reset time.Duration
	// Refills means that room opens steadily, and Reset is when all of it is back.
	Refills bool
}

// A Denial is a refusal that may be about one call, or about every call of its account. Only other calls can tell which.
type Denial int

// The kinds of denial.
const (
	NoDenial     Denial = iota
	Unauthorized        // a 401
	Unpaid              // a 402 that does not say what has to be paid
)

// Reply is the meaning of one HTTP reply.
type Reply struct {
	// Action is Wait for a pushback, and empty if the status says all there is to say.
	Action Action
	// ByRule means that a user's rule gave the action.
	ByRule bool
	// OutOfCredit marks a pushback that lasts until somebody pays.
	OutOfCredit bool
	// Alone marks a pushback that is about this call and no other. Limit is the one that a rule says to pause.
	Alone bool
	Limit string
	// Denial comes only with a reply that fails its call.
	Denial Denial
	// Wait is how long a pushback or a failure asks for. Zero leaves the caller to back off.
	Wait time.Duration
	// Unit is that of the quota which ran out, if a pushback shows one.
	Unit string
	// Message is the API's own, with no secret taken out. A success has none.
	Message string

	// Quotas come with replies of any status.
	Quotas []Quota
	// SpentFor is the time until a quota with nothing left is reset.
	SpentFor time.Duration
	// SideQuota means that the quotas count only one kind of request, such as searches. See [Route].
	SideQuota bool
}

// Options add to the built-in knowledge.
type Options struct {
	// Rules come first, and the first that matches wins.
	Rules []Rule
	// Body is the reply's body, if the caller has read it. Without it, only a short
	// wait is spent on the body of a success, and none on a stream.
	Body []byte
}

// Read interprets resp. Points in time are judged against its Date header, or
// against now if it has none. Read may look at the start of the body, and
// leaves resp.Body yielding all of it.
func Read(resp *http.Response, now time.Time, options Options) Reply {
	if date, err := http.ParseTime(field(resp.Header, "Date")); err == nil {
		now = date
	}
	var reply Reply
	// A call that was not authenticated is counted against somebody else, such as all callers from its address.
	if resp.StatusCode != http.StatusUnauthorized {
		reply.Quotas = readQuotas(resp.Header, now)
	}
	spent, isSpent := lastToReset(reply.Quotas)
	if !spent.Refills { // waiting for a full refill would waste most of such a quota
		reply.SpentFor = spent.Reset
	}
	resource := field(resp.Header, resourceHeader)
	reply.SideQuota = resource != "" && resource != defaultResource

	b := newBody(resp, options.Body)
	rule, byRule := firstMatch(options.Rules, b)
	if rule.Then == Done {
		reply.Action, reply.ByRule = Done, true
		return reply
	}
	f := findFailure(b)
	var meaning sign
	switch {
	case byRule:
		reply.ByRule, reply.Wait, meaning.means = true, rule.wait(b, now), rule.Then
		f = cmp.Or(f, &failure{resp: resp, status: resp.StatusCode, text: b.start()})
	case f == nil:
		return reply
	default:
		meaning = builtInMeaning(f, now, isSpent, reply.SpentFor)
	}
	if !byRule && resp.StatusCode < http.StatusBadRequest {
		// A Go handler reads its own successes, so it is told only of what it could not act on alone.
		if !b.isGiven && meaning.means != Wait && !meaning.graphQL {
			return reply
		}
		meaning = meaningInSuccess(f, meaning)
	}
	reply.Action, reply.OutOfCredit, reply.Denial = meaning.means, meaning.outOfCredit, meaning.denial
	reply.Alone, reply.Limit = meaning.alone, rule.Limit
	message := cmp.Or(findMessage(f), rule.describe(b), f.text)
	reply.Message = strings.Clone(message[:min(len(message), maxBodyBytes)])
	reply.Wait = cmp.Or(reply.Wait, findWait(f, now))
	if reply.Action == Wait {
		reply.Unit, reply.Wait = spent.Unit, cmp.Or(reply.Wait, reply.SpentFor, meaning.defaultWait)
	}
	return reply
}

// gatewayTimeouts come from a proxy that gave up on the API, which may have carried out the call. 524 is Cloudflare's.
var gatewayTimeouts = []int{http.StatusGatewayTimeout, 524}

// builtInMeaning gives the failure's sign, or one that stands for its status and headers.
func builtInMeaning(f *failure, now time.Time, isSpent bool, spentFor time.Duration) sign {
	if slices.Contains(gatewayTimeouts, f.status) { // never a pushback, which would repeat the call
		if s := findSign(f, false); s.means != Wait {
			return s
		}
		return sign{}
	}
	var byStatus sign
	switch retryAfter := field(f.resp.Header, "Retry-After"); {
	case f.status == http.StatusTooManyRequests,
		f.status == http.StatusLocked,
		f.status == http.StatusForbidden && isSpent,
		f.status == http.StatusServiceUnavailable && (spentFor > 0 || findWait(f, now) > 0),
		parseWait(retryAfter, now) > 0:
		byStatus.means = Wait
	case f.status == http.StatusForbidden && retryAfter != "":
		byStatus.means, byStatus.defaultWait = Wait, secondaryWait
	case f.status == http.StatusUnauthorized:
		byStatus.denial = Unauthorized
	case f.status == http.StatusPaymentRequired:
		byStatus.denial = Unpaid
	}
	s := findSign(f, byStatus.means == Wait)
	if s.yieldsToPushback && s.means == Fail { // that a retry is no use says nothing of the other calls
		s.denial = byStatus.denial
	}
	if s.means != "" {
		return s
	}
	return byStatus
}

// meaningInSuccess gives an action to every error inside a success, since its status would make it done.
func meaningInSuccess(f *failure, s sign) sign {
	switch {
	case f.afterOutput, slices.Contains(gatewayTimeouts, f.status): // a second call could be paid for as well
		return sign{means: Fail}
	case s.means != "":
	case f.status == http.StatusRequestTimeout || f.status >= http.StatusInternalServerError:
		s.means = Retry
	default:
		s.means = Fail
	}
	return s
}

// lastToReset picks, among the quotas with nothing left, the one that stays so longest.
func lastToReset(quotas []Quota) (spent Quota, found bool) {
	for _, quota := range quotas {
		if quota.Remaining == 0 && (!found || quota.Reset > spent.Reset) {
			spent, found = quota, true
		}
	}
	return spent, found
}
