package hint_test

import (
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/limit/hint"
)

var retry = hint.Reply{Action: hint.Retry}

func TestASuccessThatHoldsOnlyAnErrorMeansWhatTheErrorSays(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for body, want := range map[string]hint.Reply{
		`{"data":null,"errors":[{"message":"no such field"}]}`:                       failure,
		`{"errors":[{"type":"NOT_FOUND"}],"data":{"user":null}}`:                     failure,
		`{"errors":[{"message":"` + long + `"}],"data":null}`:                        failure,
		`{"error":{"message":"bad prompt"}}`:                                         failure,
		`{"ok":false,"error":"channel_not_found"}`:                                   failure,
		`{"ok":false,"error":"missing_scope","needed":"chat:write"}`:                 failure,
		`{"ok":false,"error":"token_revoked"}`:                                       {Action: hint.Fail, Denial: hint.Unauthorized},
		`{"jsonrpc":"2.0","id":1,"error":{"code":-32601}}`:                           failure,
		`{"error":{"code":504}}`:                                                     failure,
		`{"error":{"code":401}}`:                                                     {Action: hint.Fail, Denial: hint.Unauthorized},
		strings.Repeat("\n ", 1<<16) + `{"error":{"code":502},"user_id":"u"}`:        retry,
		`{"type":"error","error":{"type":"overloaded_error"},"request_id":"r"}`:      retry,
		`{"error":{"code":429}}`:                                                     pause(0),
		`[{"error":{"code":429}}]`:                                                   pause(0),
		`{"data":null,"errors":[{"message":"slow","extensions":{"code":"429"}}]}`:    pause(0),
		`{"error":{"message":"No credit","code":"insufficient_quota","param":null}}`: outOfCredit,
	} {
		check(t, example{whole: true, status: 200, body: body, want: want})
	}
}

func TestAnAnswerThatMentionsAnErrorIsDone(t *testing.T) {
	for _, body := range []string{
		`{"error":null}`, `{"error":false}`, `{"error":""}`, `{"error":{ }}`, `{"error":0.03}`, `{"errors":[]}`, `{"errors":["a typo"]}`, `{}`, ``,
		`{"data":{},"error":{"code":"ok","message":""}}`, `{"error":"0","message":"sent"}`,
		`{"id":"job-1","error":{"code":500}}`,
		`{"status":"failed","error":{"code":500}}`,
		`{"valid":false,"error":"no such address"}`,
		`{"ok":true,"error":"a warning"}`,
		`{"errors":[{"message":"partly"}],"data":{"a":null,"b":"` + strings.Repeat("x", 1<<20) + `"}}`,
		`[{"error":{"code":404}},{"id":2}]`,
		`{"error":{"code":500}}` + "\n" + `{"id":2}`,
		`the log says {"error":{"code":500}}`,
	} {
		check(t, example{whole: true, status: 200, body: body})
	}
}

func TestAGoHandlerIsToldOnlyOfAThrottleInASuccess(t *testing.T) {
	check(t,
		example{status: 200, body: `{"error":{"code":500}}`},
		example{status: 200, body: `{"error":{"code":429}}`, want: pause(0)},
	)
}

func TestAStreamThatEndsInAnErrorIsSentAgainOnlyIfItGaveNoOutput(t *testing.T) {
	const (
		opening    = ": hello\n\nevent: message_start\ndata: {}\n\nevent: ping\ndata: {}\n\n"
		output     = "event: content_block_delta\ndata: {\"text\":\"event: error\"}\n\n"
		overloaded = "event: error\ndata: {\"type\":\"error\",\ndata: \"error\":{\"type\":\"overloaded_error\"}}\n\n"
		throttled  = "data: {\"id\":\"a\",\"error\":{\"code\":429,\"message\":\"slow\"}}\n\ndata: [DONE]\n\n"
	)
	for stream, want := range map[string]hint.Reply{
		overloaded:                     retry,
		opening + overloaded:           retry,
		throttled:                      pause(0),
		"event: error\ndata: it broke": failure,
		"event: response.failed\ndata: {\"response\":{\"error\":{\"code\":\"server_error\"}}}\n\n": retry,
		opening + strings.Repeat(output, 5000) + overloaded:                                        failure,
		"data: {\"text\":\"a\"}\n\n" + throttled:                                                   failure,
		opening + output + "data: [DONE]\n\n":                                                      {},
		overloaded + output:                                                                        {},
		"\n\n":                                                                                     {},
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			body := strings.ReplaceAll(stream, "\n", lineEnd)
			check(t, example{whole: true, status: 200, headers: "Content-Type: text/event-stream; charset=utf-8", body: body, want: want})
		}
	}
	const lines = "Content-Type: application/x-ndjson"
	check(t,
		example{whole: true, status: 200, headers: lines, body: "{\"text\":\"a\"}\n{\"error\":{\"code\":500}}\n", want: failure},
		example{whole: true, status: 200, headers: lines, body: "{\"text\":\"a\"}\n{\"done\":true}\n"},
	)
}

func TestARuleThatFailsALongAnswerSaysWhyAndCopiesLittle(t *testing.T) {
	options := hint.Options{
		Body:  []byte(`{"choices":[{"text":"` + strings.Repeat("x", 32<<20) + `","finish_reason":"length"}]}`),
		Rules: []hint.Rule{{Field: "choices.0.finish_reason", Equals: "length", Then: hint.Fail}},
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	reply := hint.Read(&http.Response{StatusCode: 200, Body: http.NoBody}, now, options)
	runtime.ReadMemStats(&after)
	if reply.Action != hint.Fail || reply.Message != `choices.0.finish_reason is "length"` {
		t.Errorf("got %s with %.100q", reply.Action, reply.Message)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
		t.Errorf("allocated %d bytes", allocated)
	}
}
