package hint_test

import (
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sluice/sluice/internal/limit/hint"
)

// now is Unix time 1798221540.
var now = time.Date(2026, 12, 25, 17, 59, 0, 0, time.UTC)

const (
	longestWait = 366 * 24 * time.Hour
	largestSize = 1e15
)

type example struct {
	status  int
	headers string // one a line
	body    string
	rules   []hint.Rule
	// whole has the body read as the HTTP task reads it.
	whole bool
	want  hint.Reply
}

func (e example) response() *http.Response {
	resp := &http.Response{StatusCode: e.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(e.body))}
	for line := range strings.SplitSeq(e.headers, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Add(name, value)
	}
	return resp
}

// read also checks that the body is left whole.
func (e example) read(t *testing.T) hint.Reply {
	t.Helper()
	resp := e.response()
	options := hint.Options{Rules: e.rules}
	if e.whole {
		options.Body = []byte(e.body)
	}
	reply := hint.Read(resp, now, options)
	if body, err := io.ReadAll(resp.Body); string(body) != e.body || err != nil {
		t.Errorf("the body has %d bytes left of %d, and error %v", len(body), len(e.body), err)
	}
	return reply
}

// check leaves the message and the reset of a spent quota to tests of their own.
func check(t *testing.T, examples ...example) {
	t.Helper()
	for _, e := range examples {
		got := e.read(t)
		got.Message, got.SpentFor = "", 0
		if !reflect.DeepEqual(got, e.want) {
			t.Errorf("%d %.200q %.200s\n got %+v\nwant %+v", e.status, e.headers, e.body, got, e.want)
		}
	}
}

func pause(wait time.Duration, quotas ...hint.Quota) hint.Reply {
	return hint.Reply{Action: hint.Wait, Wait: wait, Quotas: quotas}
}

func room(quotas ...hint.Quota) hint.Reply { return hint.Reply{Quotas: quotas} }

func TestRetryAfterSetsThePause(t *testing.T) {
	for _, status := range []int{400, 402, 429, 477, 500, 503} {
		check(t,
			example{status: status, headers: "Retry-After: 3", want: pause(3 * time.Second)},
			example{status: status, headers: "Retry-After: 2.0", want: pause(2 * time.Second)},
			example{status: status, headers: "Retry-After: Fri, 25 Dec 2026 17:59:07 GMT", want: pause(7 * time.Second)},
			example{status: status, headers: "Retry-After: Friday, 25-Dec-26 17:59:07 GMT", want: pause(7 * time.Second)},
			example{
				status:  status,
				headers: "Date: Fri, 25 Dec 2026 09:00:00 GMT\nRetry-After: Fri, 25 Dec 2026 09:00:04 GMT",
				want:    pause(4 * time.Second),
			},
		)
	}
}

func TestOtherStatusesAreNoPushback(t *testing.T) {
	check(t,
		example{status: 503},
		example{status: 503, headers: "Retry-After: soon"},
		example{status: 202, headers: "Retry-After: 3"},
		example{status: 302, headers: "Retry-After: 3"},
		example{status: 504, headers: "Retry-After: 3", want: hint.Reply{Wait: 3 * time.Second}},
		example{status: 504, body: `{"__type":"ThrottlingException"}`},
		example{status: 524, headers: "Retry-After: 3", want: hint.Reply{Wait: 3 * time.Second}},
	)
}

func TestTheLongestResetOfTheSpentQuotasSetsThePause(t *testing.T) {
	check(t, example{
		status:  429,
		headers: `RateLimit: "a";r=0;t=3, "b";r=0;t=1, "c";r=5;t=60`,
		want:    pause(3*time.Second, hint.Quota{Reset: 3 * time.Second}, hint.Quota{Reset: time.Second}, hint.Quota{Remaining: 5, Reset: time.Minute}),
	})
}

func TestRetryAfterOutranksAQuotasReset(t *testing.T) {
	check(t,
		example{
			status:  429,
			headers: "Retry-After: 1337\nX-RateLimit-Remaining: 9\nX-RateLimit-Reset-After: 5",
			want:    pause(1337*time.Second, hint.Quota{Remaining: 9, Reset: 5 * time.Second}),
		},
		example{
			status:  429,
			headers: "Retry-After: 2\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset-After: 5",
			want:    pause(2*time.Second, hint.Quota{Reset: 5 * time.Second}),
		},
	)
}

func TestA429WithNoUsableHintIsAPushbackWithNoWait(t *testing.T) {
	for _, value := range []string{"", "soon", "0", "-3", "NaN", "Inf", "0x10", "1.2.3", ".", "Thu, 01 Jan 1970 00:00:00 GMT"} {
		check(t, example{status: 429, headers: "Retry-After: " + value, want: pause(0)})
	}
	for _, header := range []string{
		"x-ratelimit-remaining-tokens: -1",
		"X-RateLimit-Remaining: none",
		`RateLimit: "default";r=-1;t=30`,
		`RateLimit: "default";r="0";t=30`,
		`RateLimit: ("a" "b");r=0`,
		`RateLimit: "default;r=0`,
		"RateLimit: limit=100, reset=5",
		"RateLimit: a;r=@",
		"RateLimit: a;r=%",
		`RateLimit: a;r=%"%`,
		`RateLimit: a;r=%"%a`,
		"RateLimit: a;r=-",
		"X-Shopify-Shop-Api-Call-Limit: 32",
		"X-Shopify-Shop-Api-Call-Limit: 0/0",
	} {
		check(t, example{status: 429, headers: header, want: pause(0)})
	}
}

func TestGitHubsLimitsAreRead(t *testing.T) {
	const (
		spent     = "x-ratelimit-limit: 5000\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1798221600"
		secondary = `{"message":"Secondary rate limit reached"}`
	)
	check(t,
		example{status: 403, headers: spent, want: pause(time.Minute, hint.Quota{Size: 5000, Reset: time.Minute})},
		example{
			status:  403,
			headers: spent + "\nDate: Fri, 25 Dec 2026 17:30:00 GMT",
			want:    pause(30*time.Minute, hint.Quota{Size: 5000, Reset: 30 * time.Minute}),
		},
		example{status: 403, headers: spent + "\nDate: Fri, 25 Dec 2026 18:00:01 GMT", want: pause(0, hint.Quota{Size: 5000})},
		example{status: 403, headers: "Retry-After: 9", body: secondary, want: pause(9 * time.Second)},
		example{status: 403, body: secondary + strings.Repeat(" ", 10000), want: pause(time.Minute)},
		example{status: 403, headers: "x-ratelimit-remaining: 41", body: "no access", want: room(hint.Quota{Remaining: 41})},
		example{status: 403},
	)
}

func TestDiscordsLimitsAreRead(t *testing.T) {
	const absolute = "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1798221600.123"
	const relative = 64570 * time.Millisecond
	check(t,
		example{status: 200, headers: absolute, want: room(hint.Quota{Reset: 60123 * time.Millisecond})},
		example{status: 429, headers: absolute + "\nX-RateLimit-Reset-After: 64.57", want: pause(relative, hint.Quota{Reset: relative})},
	)
}

func TestResetInOtherForms(t *testing.T) {
	for _, value := range []string{"60", "1798221600000", "2026-12-25T19:00:00+01:00", "Fri, 25 Dec 2026 18:00:00 GMT"} {
		check(t, example{
			status:  200,
			headers: "X-RateLimit-Remaining: 7.0\nX-RateLimit-Reset: " + value,
			want:    room(hint.Quota{Remaining: 7, Reset: time.Minute}),
		})
	}
}

func TestOpenAIsLimitsAreRead(t *testing.T) {
	check(t, example{
		status: 429,
		headers: "x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 59\nx-ratelimit-reset-requests: 12ms\n" +
			"x-ratelimit-limit-tokens: 150000\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s",
		want: hint.Reply{Action: hint.Wait, Unit: "tokens", Quotas: []hint.Quota{
			{Remaining: 59, Size: 60, Reset: 12 * time.Millisecond, Refills: true},
			{Unit: "tokens", Size: 150000, Reset: 6 * time.Minute, Refills: true},
		}},
	})
}

func TestAnthropicsLimitsAreRead(t *testing.T) {
	check(t,
		example{
			status:  200,
			headers: "anthropic-ratelimit-requests-remaining: 0\nanthropic-ratelimit-requests-reset: 2026-12-25T18:00:00Z",
			want:    room(hint.Quota{Reset: time.Minute, Refills: true}),
		},
		example{
			status: 429,
			headers: "retry-after: 4\nanthropic-ratelimit-input-tokens-remaining: 9000\n" +
				"anthropic-ratelimit-output-tokens-limit: 8000\nanthropic-ratelimit-output-tokens-remaining: 0",
			want: hint.Reply{Action: hint.Wait, Wait: 4 * time.Second, Unit: "output-tokens", Quotas: []hint.Quota{
				{Unit: "input-tokens", Remaining: 9000, Refills: true},
				{Unit: "output-tokens", Size: 8000, Refills: true},
			}},
		},
	)
}

func TestTheHeadersOfTheIETFDraftsAreRead(t *testing.T) {
	check(t,
		example{status: 429, headers: `RateLimit: "default";r=0;t=30`, want: pause(30*time.Second, hint.Quota{Reset: 30 * time.Second})},
		example{status: 200, headers: `RateLimit: default;a=50;w=30`, want: room(hint.Quota{Remaining: 50, Reset: 30 * time.Second})},
		example{
			status: 200,
			headers: "RateLimit: \"hour\";r=40;t=90\nRateLimit: \"upload\";r=0;t=5\n" +
				`RateLimit-Policy: "upload";q=65535;qu="content-bytes", "hour";q=100;w=3600`,
			want: room(hint.Quota{Remaining: 40, Size: 100, Reset: 90 * time.Second}),
		},
		example{
			status:  429,
			headers: "RateLimit: limit=100, remaining=0, reset=5",
			want:    pause(5*time.Second, hint.Quota{Size: 100, Reset: 5 * time.Second}),
		},
		example{
			status:  503,
			headers: "RateLimit-Limit: 10, 10;w=60\nRateLimit-Remaining: 0\nRateLimit-Reset: 5",
			want:    pause(5*time.Second, hint.Quota{Size: 10, Reset: 5 * time.Second}),
		},
	)
}

func TestShopifysLimitsAreRead(t *testing.T) {
	check(t,
		example{status: 200, headers: "X-Shopify-Shop-Api-Call-Limit: 32/40", want: room(hint.Quota{Remaining: 8, Size: 40, Refills: true})},
		example{
			status:  429,
			headers: "X-Shopify-Shop-Api-Call-Limit: 41/40\nRetry-After: 2.0",
			want:    pause(2*time.Second, hint.Quota{Size: 40, Refills: true}),
		},
	)
}

func TestHugeValuesAreBounded(t *testing.T) {
	huge := strings.Repeat("9", 400)
	check(t,
		example{status: 429, headers: "Retry-After: " + huge, want: pause(longestWait)},
		example{status: 429, headers: "Retry-After: Fri, 31 Dec 9999 23:59:59 GMT", want: pause(longestWait)},
		example{status: 429, headers: "Retry-After: " + strings.Repeat("9", 1<<20), want: pause(0)},
		example{status: 429, headers: `RateLimit: "a";r=0;t=999999999999999`, want: pause(longestWait, hint.Quota{Reset: longestWait})},
		example{
			status:  200,
			headers: "X-RateLimit-Remaining: " + huge + "\nX-RateLimit-Reset: " + huge,
			want:    room(hint.Quota{Remaining: largestSize, Reset: longestWait}),
		},
	)
}

func TestPeekingKeepsTheBodysError(t *testing.T) {
	resp := example{status: 403}.response()
	resp.Body = io.NopCloser(iotest.TimeoutReader(strings.NewReader("cut short")))
	hint.Read(resp, now, hint.Options{})
	if body, err := io.ReadAll(resp.Body); string(body) != "cut short" || !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %q, %v; want the text and then the timeout", body, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, headers := range []string{
		"Date: Fri, 25 Dec 2026 09:00:00 GMT\nRetry-After: Fri, 25 Dec 2026 09:00:04 GMT",
		"Retry-After: 9223372036854775808",
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1798221600.123\nX-RateLimit-Reset-After: 1e400",
		"x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 2562047h47m",
		"anthropic-ratelimit-tokens-remaining: 1e-9\nanthropic-ratelimit-tokens-reset: 0000-01-01T00:00:00Z",
		"RateLimit: \"a\";r=0;t=30;pk=:YQ==:, b;r=1;d=@1;s=%\"%c3%a9\"\nRateLimit-Policy: \"a\";q=5;qu=\"tokens\"",
		"RateLimit: limit=-1, remaining=0, reset=(5)",
		"X-Shopify-Shop-Api-Call-Limit: 99999999999999999999/40",
	} {
		f.Add(429, headers, "")
		f.Add(403, headers, "secondary rate limit")
		f.Add(200, headers, `{"errors":[{"message":"Throttled"}],"extensions":{"cost":{"requestedQueryCost":1e999}}}`)
	}
	f.Add(200, "Content-Type: text/event-stream", "data: 1\r\n\r\nevent: error\r\ndata: {\r\n\r\n: bye")
	f.Fuzz(func(t *testing.T, status int, headers, body string) {
		example{status: status, headers: headers, body: body, whole: true}.read(t)
		reply := example{status: status, headers: headers, body: body}.read(t)
		if reply.Wait < 0 || reply.Wait > longestWait {
			t.Errorf("wait out of range: %+v", reply)
		}
		if status < 400 && status != 200 && reply.Action != "" {
			t.Errorf("status %d means %s", status, reply.Action)
		}
		for _, q := range reply.Quotas {
			if min(q.Remaining, q.Size) < 0 || max(q.Remaining, q.Size) > largestSize || q.Reset < 0 || q.Reset > longestWait {
				t.Errorf("quota out of range: %+v", q)
			}
		}
	})
}
