package hint_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/limit/hint"
)

var failNotOK = hint.Options{Rules: []hint.Rule{{Field: "ok", Equals: "false", Then: hint.Fail}}}

func TestTheBodyOfAStreamOrALongSuccessIsNotTouched(t *testing.T) {
	for _, c := range []struct {
		method, path, kind string
		length             int64
		options            hint.Options
	}{
		{"POST", "/graphql", "text/event-stream", -1, failNotOK},
		{"POST", "/graphql", "application/x-ndjson", -1, failNotOK},
		{"GET", "/file", "application/zip", 100, failNotOK},
		{"POST", "/watch", "application/json", -1, hint.Options{}},
		{"POST", "/graphql", "application/json", 1 << 20, hint.Options{}},
		{"GET", "/user", "application/json", 100, hint.Options{}},
	} {
		body := strings.NewReader(`{"ok":false}`)
		hint.Read(&http.Response{
			StatusCode: 200, Header: http.Header{"Content-Type": {c.kind}}, ContentLength: c.length,
			Body: io.NopCloser(body), Request: httptest.NewRequest(c.method, c.path, nil),
		}, now, c.options)
		if body.Len() != int(body.Size()) {
			t.Errorf("the body was read: %+v", c)
		}
	}
}

func TestASlowBodyIsWaitedForBrieflyAndLeftWhole(t *testing.T) {
	for _, c := range []struct {
		status int
		waited time.Duration
	}{{200, 100 * time.Millisecond}, {500, time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			go func() {
				_, _ = io.WriteString(w, `{"a":1,`)
				time.Sleep(time.Minute)
				_, _ = io.WriteString(w, `"ok":false}`)
				_ = w.Close()
			}()
			resp, start := &http.Response{StatusCode: c.status, ContentLength: -1, Body: r}, time.Now()
			reply := hint.Read(resp, now, failNotOK)
			first := make([]byte, 7)
			if _, err := io.ReadFull(resp.Body, first); err != nil || time.Since(start) != c.waited || reply.Action != "" {
				t.Errorf("%+v: got %q and %q (%v) after %s", c, reply.Action, first, err, time.Since(start))
			}
			if rest, err := io.ReadAll(resp.Body); string(first)+string(rest) != `{"a":1,"ok":false}` || err != nil {
				t.Errorf("%+v: got %s%s, %v", c, first, rest, err)
			}
		})
	}
}

func TestOnlyTheStartOfALongBodyIsRead(t *testing.T) {
	body := strings.NewReader(strings.Repeat("x", 1<<20))
	hint.Read(&http.Response{StatusCode: 500, Body: io.NopCloser(body)}, now, hint.Options{})
	if read := int(body.Size()) - body.Len(); read != 64<<10 {
		t.Errorf("read %d bytes", read)
	}
}

func BenchmarkReadASuccess(b *testing.B) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		b.Run(method, func(b *testing.B) {
			const text = `{"id":"abc","ok":true}`
			resp := example{status: 200, headers: "Content-Type: application/json\nDate: Fri, 25 Dec 2026 17:59:00 GMT"}.response()
			resp.Request, resp.ContentLength = httptest.NewRequest(method, "/send", nil), int64(len(text))
			for b.Loop() {
				resp.Body = io.NopCloser(strings.NewReader(text))
				hint.Read(resp, now, hint.Options{})
			}
		})
	}
}
