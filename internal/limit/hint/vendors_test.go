package hint_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit/hint"
)

var (
	failure     = hint.Reply{Action: hint.Fail}
	outOfCredit = hint.Reply{Action: hint.Wait, OutOfCredit: true}
)

func TestGooglesRateReasonsArePushbacks(t *testing.T) {
	for _, reason := range []string{"userRateLimitExceeded", "rateLimitExceeded", "sharingRateLimitExceeded", "dailyLimitExceeded"} {
		check(t, example{status: 403, body: `{"error":{"errors":[{"reason":"other"},{"domain":"usageLimits","reason":"` + reason + `"}]}}`, want: pause(0)})
	}
	check(t,
		example{status: 403, body: `{"error":{"details":[{"reason":"RATE_LIMIT_EXCEEDED"}]}}`, want: pause(0)},
		example{status: 403, body: `{"error":{"errors":[{"domain":"usageLimits","reason":"accessNotConfigured"}]}}`},
		example{status: 403, body: `{"error":{"errors":[{"reason":"storageQuotaExceeded"}]}}`},
	)
}

func TestSalesforcesAndAmazonsThrottlesArePushbacks(t *testing.T) {
	check(t,
		example{status: 403, body: `[{"message":"Too many","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, want: pause(0)},
		example{status: 403, body: `{"errorCode":"REQUEST_LIMIT_EXCEEDED"}`, want: pause(0)},
		example{status: 403, body: `[{"errorCode":"INSUFFICIENT_ACCESS"}]`},
		example{status: 400, body: `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`, want: pause(0)},
		example{status: 400, body: `{"__type":"ThrottlingException"}`, headers: "x-amz-retry-after: 1500", want: pause(1500 * time.Millisecond)},
		example{status: 400, headers: "x-amzn-ErrorType: ThrottlingException:http://example.com/", want: pause(0)},
		example{status: 400, body: `{"Error":{"Code":"Throttling"}}`, want: pause(0)},
		example{status: 503, body: `<Error><Code>SlowDown</Code></Error>`, want: pause(0)},
		example{status: 400, body: `{"__type":"ValidationException","message":"ThrottlingException"}`},
		example{status: 400, body: `{"__type":"TagLimitExceededException"}`},
		example{status: 200, body: `{"__type":"ThrottlingException"}`},
	)
}

func TestAGraphQLThrottleIsAPushbackOnlyWithNoData(t *testing.T) {
	const throttled = `"errors":[{"extensions":{"code":"THROTTLED"}}]`
	check(t,
		example{status: 200, body: `{` + throttled + `}`, want: pause(0)},
		example{status: 200, body: `{"data":null,"errors":[{"type":"RATE_LIMITED"}]}`, want: pause(0)},
		example{status: 400, body: `{"errors":[{"extensions":{"code":"RATELIMITED"}}]}`, want: pause(0)},
		example{status: 400, body: `{"errors":[{"extensions":{"type":"ratelimited"}}]}`, want: pause(0)},
		example{
			status: 200, want: pause(2 * time.Second),
			body: `{` + throttled + `,"extensions":{"cost":{"requestedQueryCost":300,"throttleStatus":{"currentlyAvailable":100,"restoreRate":100}}}}`,
		},
		example{status: 200, body: `{"errors":[{"extensions":{"code":"MAX_COST_EXCEEDED"}}]}`, want: failure},
		example{status: 200, body: `{` + throttled + `,"data":{"order":1}}`},
		example{status: 200, body: `{` + throttled + `,"dat`},
		example{status: 200, body: `{"errors":[{"extensions":{"code":"ACCESS_DENIED"}}]}`},
	)
}

func TestAWaitIsReadInEachForm(t *testing.T) {
	const wait = 3500 * time.Millisecond
	check(t,
		example{status: 429, body: `{"ok":false,"parameters":{"retry_after":4}}`, want: pause(4 * time.Second)},
		example{status: 429, body: `{"retry_after":3.5,"global":false}`, want: pause(wait)},
		example{status: 429, body: `{"error":{"details":[{"links":[]},{"retryDelay":"3.500s"}]}}`, want: pause(wait)},
		example{status: 429, body: `[{ "error":{"details":[{"retryDelay":"3.500s"}]}} ]`, want: pause(wait)},
		example{status: 429, headers: "retry-after-ms: 3500\nRetry-After: 4", want: pause(wait)},
		example{status: 503, headers: "Retry-After: 2026-12-25T17:59:03.5Z", want: pause(wait)},
		example{status: 429, headers: "Retry-After: 2026-12-25T18:59:03.500+0100", want: pause(wait)},
		example{status: 429, body: `{"retry_after":-4}`, want: pause(0)},
		example{status: 429, body: `see {"retry_after":4}`, want: pause(0)},
		example{
			status: 429, headers: "X-Rate-Limit-Limit: 9\nX-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 1798221600",
			want: pause(time.Minute, hint.Quota{Size: 9, Reset: time.Minute}),
		},
		example{
			status: 429,
			headers: "X-HubSpot-RateLimit-Max: 100\nX-HubSpot-RateLimit-Remaining: 0\nX-HubSpot-RateLimit-Interval-Milliseconds: 10000\n" +
				"X-HubSpot-RateLimit-Daily: 900\nX-HubSpot-RateLimit-Daily-Remaining: 7",
			want: pause(10*time.Second, hint.Quota{Size: 100, Reset: 10 * time.Second}, hint.Quota{Size: 900, Remaining: 7}),
		},
	)
}

func TestA429ThatNoWaitCuresIsToldApart(t *testing.T) {
	check(t,
		example{status: 429, body: `{"error":{"message":"Request too large for m: Limit 30000, Requested 41000."}}`, want: failure},
		example{status: 429, body: `{"message":"Request rate is too large"}`, want: pause(0)},
		example{status: 429, body: `{"error":{"code":"insufficient_quota"}}`, headers: "x-should-retry: false", want: outOfCredit},
		example{status: 429, body: `{"error":{"type":"insufficient_quota","code":null}}`, want: outOfCredit},
		example{status: 400, body: `{"error":{"message":"Your credit balance is too low."}}`, want: outOfCredit},
		example{status: 400, body: `{"error":{"message":"You have reached your specified API usage limits. You will regain access"}}`, want: outOfCredit},
		example{status: 429, body: `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, want: outOfCredit},
		example{status: 429, body: `[{"error":{"message":"Quota exceeded for metric: requests, limit: 0, model: m"}}]`, want: outOfCredit},
		example{status: 429, body: `{"error":{"message":"Quota exceeded for metric: requests, limit: 0"}}`, want: outOfCredit},
		example{status: 429, body: `{"error":{"message":"Quota exceeded for metric: requests, limit: 0.5, model: m"}}`, want: pause(0)},
	)
}

func TestAnUnauthenticatedCallsQuotaIsNotOurs(t *testing.T) {
	check(t, example{status: 401, headers: "x-ratelimit-remaining: 0\nx-ratelimit-reset: 3600", want: hint.Reply{Denial: hint.Unauthorized}})
}

func TestADeclinedPaymentIsNotTakenForAnUnpaidAccount(t *testing.T) {
	check(t,
		example{status: 402, want: hint.Reply{Denial: hint.Unpaid}},
		example{status: 402, headers: "x-should-retry: false", want: hint.Reply{Action: hint.Fail, Denial: hint.Unpaid}},
		example{status: 402, body: `{"error":{"code":"card_declined"}}`, want: failure},
		example{status: 402, headers: "Stripe-Version: 2026-01-01\nStripe-Should-Retry: false", want: failure},
	)
}

func TestGitHubsAndGooglesThrottlesInASuccessArePushbacks(t *testing.T) {
	const tooQuickly = `"errors":[{"type":"UNPROCESSABLE","message":"was submitted too quickly"}]`
	for _, whole := range []bool{false, true} {
		check(t,
			example{whole: whole, status: 200, body: `{"errors":[{"type":"RATE_LIMIT","code":"graphql_rate_limit"}]}`, want: pause(0)},
			example{whole: whole, status: 200, body: `{"data":{"createIssue":null},` + tooQuickly + `}`, want: pause(time.Minute)},
			example{whole: whole, status: 200, body: `{"data":{"a":null,"b":{"id":1}},` + tooQuickly + `}`},
			example{whole: whole, status: 200, body: `{"results":[],"status":"OVER_QUERY_LIMIT"}`, want: pause(0)},
			example{whole: whole, status: 200, body: `{"error_message":"Too many","routes":[],"status":"OVER_QUERY_LIMIT"}`, want: pause(0)},
			example{whole: whole, status: 200, body: `{"results":[],"status":"ZERO_RESULTS"}`},
		)
	}
}

func TestMetasCodesCountOnlyInItsOwnReplies(t *testing.T) {
	for _, code := range []string{"4", "17", "32", "613", "80004", "80014", "130429"} {
		check(t,
			example{status: 400, body: `{"error":{"type":"OAuthException","code":` + code + `}}`, want: pause(0)},
			example{status: 400, body: `{"error":{"code":` + code + `}}`},
		)
	}
	check(t,
		example{status: 400, body: `{"error":{"code":100,"fbtrace_id":"x"}}`},
		example{status: 400, body: `{"error":{"code":190,"fbtrace_id":"x"}}`, want: hint.Reply{Action: hint.Fail, Denial: hint.Unauthorized}},
	)
}

func TestALockIsAPushback(t *testing.T) {
	check(t,
		example{status: 423, body: `{"status":"error","correlationId":"c"}`, want: pause(2 * time.Second)},
		example{status: 423, want: pause(0)},
	)
}

func TestDiscordsRetryAfterIsInMillisecondsOnlyInItsOldVersions(t *testing.T) {
	for _, c := range []struct {
		path, retryAfter string
		want             time.Duration
	}{
		{"/api/webhooks/1/a", "1900", 2 * time.Second},
		{"/api/webhooks/1/a", "2", 2 * time.Second},
		{"/api/webhooks/1/a", "45", 45 * time.Second},
		{"/api/webhooks/1/a", "43000", 43 * time.Second},
		{"/another/api", "43000", 43000 * time.Second},
		{"/api/v10/webhooks/1/a", "1900", 1900 * time.Second},
	} {
		resp := example{status: 429, headers: "X-RateLimit-Remaining: 0\nX-RateLimit-Reset-After: 2\nRetry-After: " + c.retryAfter}.response()
		resp.Request = httptest.NewRequest(http.MethodPost, c.path, nil)
		if got := hint.Read(resp, now, hint.Options{}).Wait; got != c.want {
			t.Errorf("%+v: waits %v", c, got)
		}
	}
}

func TestAProjectsTokensAreAQuota(t *testing.T) {
	check(t, example{
		status: 200, headers: "x-ratelimit-limit-project-tokens: 600\nx-ratelimit-remaining-project-tokens: 30\nx-ratelimit-reset-project-tokens: 3s",
		want: room(hint.Quota{Unit: "tokens", Remaining: 30, Size: 600, Reset: 3 * time.Second, Refills: true}),
	})
}

func TestASecondaryLimitWithNoHintWaitsAMinute(t *testing.T) {
	const body = `{"message":"You have exceeded a secondary rate limit."}`
	check(t,
		example{status: 429, body: body, want: pause(time.Minute)},
		example{status: 429, body: body, headers: "Retry-After: 5", want: pause(5 * time.Second)},
	)
}

func TestAdviceOnRetriesIsObeyedUnlessTheCallIsOnlyLimited(t *testing.T) {
	for _, name := range []string{"Stripe-Should-Retry", "x-should-retry"} {
		check(t,
			example{status: 409, headers: name + ": true", want: hint.Reply{Action: hint.Retry}},
			example{status: 500, headers: name + ": false", want: failure},
			example{status: 429, headers: name + ": true", want: pause(0)},
			example{status: 429, headers: name + ": false", want: pause(0)},
			example{status: 200, headers: name + ": false"},
		)
	}
}

func TestTheAPIsOwnWordsAreFound(t *testing.T) {
	for _, body := range []string{
		`{"error":{"message":"the words"}}`, `[{"message":"the words"}]`, `{"message":"the words"}`, `{"errors":[{"message":"the words"}]}`,
		`[{"error":{"message":"the words"}}]`, `{"description":"the words"}`, `{"title":"Oops","detail":"the words"}`, `{"error":"the words"}`,
		`<Error><Message>the words</Message></Error>`, `<html><title>the words</title></html>`, `the words`,
	} {
		if got := (example{status: 502, body: body}).read(t).Message; got != "the words" {
			t.Errorf("got %q from %s", got, body)
		}
	}
}

func TestRequestsShareARouteOnlyIfTheyShareAResource(t *testing.T) {
	route := func(path string) string { return hint.Route(httptest.NewRequest(http.MethodGet, path, nil)) }
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"/search/issues?q=a", "/search/users?q=b", true},
		{"/api/v3/search/issues", "/api/v3/search/users", true},
		{"/search/code", "/search/issues", false},
		{"/repos/a/b/code-scanning/sarifs", "/repos/a/b", false},
	} {
		if same := route(c.a) == route(c.b); same != c.same {
			t.Errorf("%s and %s share a route: %t", c.a, c.b, same)
		}
	}
}

func TestTheFirstMatchingRuleOutranksTheBuiltInOnes(t *testing.T) {
	rules := []hint.Rule{
		{Status: 200, Field: "error", Equals: "ratelimited", Then: hint.Wait, For: "retry_in"},
		{Status: 200, Field: "ok", Equals: "false", Then: hint.Fail},
		{Header: "x-state", Contains: "busy", Then: hint.Retry, For: "9s"},
		{Field: "duplicate_of", Then: hint.Done},
	}
	for _, e := range []example{
		{status: 200, body: `{"ok":false,"error":"ratelimited","retry_in":2.5}`, want: pause(2500 * time.Millisecond)},
		{status: 200, body: `{"error":"ratelimited"}`, headers: "Retry-After: 3", want: pause(3 * time.Second)},
		{status: 200, body: `{"ok":false,"error":"other"}`, want: failure},
		{status: 429, headers: "X-State: very busy", want: hint.Reply{Action: hint.Retry, Wait: 9 * time.Second}},
		{status: 429, body: `{"duplicate_of":7}`, want: hint.Reply{Action: hint.Done}},
		{status: 200, body: `{"ok":true,"duplicate_of":null}`},
		{status: 201, body: `{"ok":false}`},
	} {
		e.rules, e.want.ByRule = rules, e.want.Action != ""
		check(t, e)
	}
}
