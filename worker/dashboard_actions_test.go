package worker_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/worker"
)

// acting is a dashboard on which only the user "ops" may act.
type acting struct {
	*mending
	page http.Handler
	log  strings.Builder
}

func newActing(t *testing.T) *acting {
	a := &acting{mending: newMending(t, 1000)}
	cfg := a.cfg
	cfg.Logger = slog.New(slog.NewTextHandler(&a.log, nil))
	inspector, err := worker.NewInspector(a.rdb, cfg)
	a.check(err)
	a.page = inspector.DashboardWithActions(func(r *http.Request) (string, bool) { return r.Header.Get("User"), r.Header.Get("User") == "ops" })
	return a
}

// post sends what the page would, but for the headers, which come as pairs.
func (a *acting) post(body string, headers ...string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
	request.RemoteAddr = "127.0.0.1:4000"
	for pair := range slices.Chunk(append([]string{"User", "ops", "Content-Type", "application/json"}, headers...), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	a.page.ServeHTTP(reply, request)
	return reply
}

func (a *acting) does(body, wantInReply string) {
	a.t.Helper()
	if reply := a.post(body); reply.Code != http.StatusOK || !strings.Contains(reply.Body.String(), wantInReply) {
		a.t.Fatalf("%s: %d %s, want %s", body, reply.Code, reply.Body, wantInReply)
	}
}

func (a *acting) logged(want string) {
	a.t.Helper()
	if !strings.Contains(a.log.String(), want) {
		a.t.Errorf("the log lacks %s:\n%s", want, &a.log)
	}
}

func (a *acting) wantUnchanged() {
	a.t.Helper()
	if status := a.status(worker.StatusQuery{}); len(status.Pauses) > 0 || status.Limits[0].Keys[0].Live {
		a.t.Errorf("the limit was changed: %+v", status)
	}
}

func TestOnlyAnAuthorisedRequestFromThePageActs(t *testing.T) {
	a := newActing(t)
	const pause = `{"action":"pause","limit":"mail"}`
	refusals := [][]string{
		{"User", "guest"},
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Origin", "http://other.example"},
		{"Origin", "null"},
		{"Content-Type", "text/plain"},
	}
	for _, headers := range refusals {
		if reply := a.post(pause, headers...); reply.Code != http.StatusForbidden {
			t.Errorf("with %q: %d %s", headers, reply.Code, reply.Body)
		}
	}
	if got := strings.Count(a.log.String(), `msg="dashboard request refused" from=127.0.0.1:4000`); got != len(refusals) {
		t.Errorf("%d refusals were logged:\n%s", got, &a.log)
	}
	authorised := a.page
	for _, a.page = range []http.Handler{a.inspector.Dashboard(), a.inspector.DashboardWithActions(nil)} {
		if reply := a.post(pause); reply.Code != http.StatusMethodNotAllowed {
			t.Errorf("a read-only dashboard answers %d", reply.Code)
		}
	}
	a.wantUnchanged()

	a.page = authorised
	a.post(pause, "Origin", "http://example.com", "X-Forwarded-For", "192.0.2.7")
	a.logged(`from=127.0.0.1:4000 forwarded_for=192.0.2.7 user=ops action=pause limit=mail key="" for="" result=done`)
}

func TestStatusGivesAKeysRateWithoutItsUse(t *testing.T) {
	if got := newActing(t).status(worker.StatusQuery{}).Limits[0].Keys[0].Rates[0].Rate; got != "1000/1h" {
		t.Errorf("the rate is %q", got)
	}
}

func TestABadActionSaysWhyAndChangesNothing(t *testing.T) {
	a := newActing(t)
	for body, want := range map[string]string{
		`{"action":"pause","limit":"mail","tenant":"acme"}`:        `unknown field \"tenant\"`,
		`{"action":"pause","limit":"mail","for":"soon"}`:           "must be a duration",
		`{"action":"pause","limit":"mail","for":"0s"}`:             "more than zero",
		`{"action":"pause","limit":"mail","key":"a\ufffd"}`:        "not valid UTF-8",
		`{"action":"pause","limit":"post"}`:                        "no limit is named",
		`{"action":"set","limit":"mail"}`:                          "give a rate",
		`{"action":"set","limit":"mail","rates":["5/s","fast"]}`:   "is not a rate",
		`{"action":"set","limit":"mail","concurrency":-1}`:         "is not from 1",
		`{"action":"drop","limit":"mail","state":"failed"}`:        "name from 1 to",
		`{"action":"drop","state":"waiting","ids":["a-1"]}`:        "the state must be",
		`{"action":"retry","ids":["a-1"]}`:                         "the state must be",
		`{"action":"stop","limit":"mail"}`:                         "there is no action",
		`{"action":"pause","limit":"` + strings.Repeat("x", 9<<20): "too large",
	} {
		if reply := a.post(body); reply.Code/100 != 4 || !strings.Contains(reply.Body.String(), want) {
			t.Errorf("%.80s: %d %s", body, reply.Code, reply.Body)
		}
	}
	a.wantUnchanged()
	a.logged(`action=pause limit=post key="" for="" result=failed error=`)
}

func TestTheDashboardChangesOneKeyAndUndoesThat(t *testing.T) {
	a := newActing(t)
	const acme = `"limit":"mail","key":"ac\nme"}`
	a.does(`{"action":"set","rates":["5/s","2,000/day"],"concurrency":3,`+acme, `"allows":"5/1s, 2000/1d, 3 at once"`)
	a.does(`{"action":"pause","for":"10m",`+acme, `"cause":"operator","until":`)
	a.wantOtherKeysAsDeclared()
	a.logged(`action=set limit=mail key="ac\nme" rates="[5/s 2,000/day]" concurrency=3 result=done`)

	a.does(`{"action":"pause","limit":"mail"}`, `"cause":"operator"}`)
	a.does(`{"action":"resume",`+acme, `"limit_paused":true`)
	a.does(`{"action":"resume","limit":"mail"}`, `"observed":false,"limit_paused":false`)
	a.does(`{"action":"reset",`+acme, `"rates":["1000/1h"],"concurrency":0,"live":false,"observed":false,"limit_paused":false`)
	if got := strings.Count(a.log.String(), "\n"); got != 6 {
		t.Errorf("6 actions made %d lines:\n%s", got, &a.log)
	}
}

func (a *acting) wantOtherKeysAsDeclared() {
	a.t.Helper()
	usage, err := a.newLimiter().Usage(a.t.Context(), "mail", "globex")
	if err != nil || usage.Live || usage.Pause != nil {
		a.t.Errorf("another key has %+v; error %v", usage, err)
	}
}

func TestTheDashboardTouchesOnlyTheTasksThatItListed(t *testing.T) {
	a := newActing(t)
	a.work(func(_ context.Context, task *asynq.Task) error {
		if tenant, _ := watchedTenant(task); tenant == "lost" {
			return fmt.Errorf("%w: no answer", outcome.ErrUnknown)
		}
		return asynq.SkipRetry
	})
	a.enqueue(watchedPayload{Tenant: "a", Secret: "hunter2"}, 2, asynq.MaxRetry(0))
	a.enqueue(watchedPayload{Tenant: "b"}, 1, asynq.MaxRetry(0))
	a.enqueue(watchedPayload{Tenant: "lost"}, 1, asynq.MaxRetry(0))
	a.awaitCount("failed", 3)
	a.awaitCount("unknown", 1)
	listed := a.post(`{"action":"list","state":"failed","limit":"mail","key":"a"}`).Body.String()
	var reply struct{ Listing struct{ IDs json.RawMessage } }
	a.check(json.Unmarshal([]byte(listed), &reply))
	if strings.Contains(listed, "hunter2") || strings.Contains(listed, "payload") {
		t.Errorf("the list shows a payload: %s", listed)
	}

	a.enqueue(watchedPayload{Tenant: "a"}, 1, asynq.MaxRetry(0), asynq.TaskID("late"))
	a.awaitCount("failed", 4)
	a.does(`{"action":"drop","state":"failed","limit":"mail","key":"a","ids":`+string(reply.Listing.IDs)+`}`, `"changed":2`)
	a.logged(`action=drop limit=mail key=a state=failed type="" asked=2 changed=2 result=done`)
	if got := a.ids(worker.TaskFilter{}); got != "b-1 late" {
		t.Errorf("the failed tasks are now %s", got)
	}

	a.check(a.asynq.PauseQueue("default"))
	a.does(`{"action":"list","state":"unknown"}`, `"ids":["lost-1"],"more":false,"doubtful":1`)
	if got := a.post(`{"action":"retry","state":"failed","ids":["b-1","lost-1"]}`).Body.String(); !strings.Contains(got, `"changed":1`) || !strings.Contains(got, "lost-1") {
		t.Errorf("retrying a failed task and an unknown one as failed: %s", got)
	}
	a.does(`{"action":"retry","state":"unknown","ids":["lost-1"]}`, `"changed":1`)
	if got := a.ids(worker.TaskFilter{State: "waiting"}); got != "b-1 lost-1" {
		t.Errorf("the waiting tasks are %s", got)
	}
}
