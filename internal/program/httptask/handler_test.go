package httptask

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/throttle"
)

func newTask(t *testing.T, template string) *Task {
	t.Helper()
	u, err := ParseURL(template)
	if err != nil {
		t.Fatal(err)
	}
	return &Task{URL: u, Method: http.MethodPost, Timeout: time.Minute, MaxReply: 1 << 10}
}

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func call(t *testing.T, task *Task, payload string) (string, error) {
	handler := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
	defer handler.Close()
	reply, err := handler.call(t.Context(), task, "id-1", []byte(payload))
	return string(reply), err
}

func TestRequest(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s|%s|%s|%s", r.Method, r.RequestURI, r.Header.Get("Content-Type"), r.Header.Get("Idempotency-Key"), body)
	})
	const payload = `{"id":"a/b", "mail":{"n": 1.50}, "form":"a=1&b=\"2\""}`
	for _, c := range []struct {
		method, body string
		headers      map[string]string
		want         string
	}{
		{"POST", "", nil, "POST /a%2Fb|application/json||" + payload},
		{"GET", "", nil, "GET /a%2Fb|||"},
		{"PUT", "mail", map[string]string{"Idempotency-Key": "k-{{task.id}}"}, `PUT /a%2Fb|application/json|k-id-1|{"n": 1.50}`},
		{"POST", "form", map[string]string{"Content-Type": "a/form"}, `POST /a%2Fb|a/form||a=1&b="2"`},
	} {
		task := newTask(t, api+"/{{id}}")
		task.Method, task.Body, task.Headers = c.method, c.body, c.headers
		if got, err := call(t, task, payload); got != c.want {
			t.Errorf("got %s (%v), want %s", got, err, c.want)
		}
	}
}

func TestWhichStatusesAreRetried(t *testing.T) {
	for status, retried := range map[int]bool{304: false, 400: false, 403: false, 404: false, 422: false, 408: true, 429: true, 500: true, 503: true} {
		_, err := call(t, newTask(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })), "{}")
		if err == nil || errors.Is(err, asynq.SkipRetry) == retried || !strings.HasPrefix(err.Error(), fmt.Sprint("HTTP ", status)) {
			t.Errorf("%d: got %v, want retried=%v", status, err, retried)
		}
	}
}

func TestFailureShowsTheStartOfTheBodyWithoutSecrets(t *testing.T) {
	task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, "bad\n\x1bkey tok-12345 at %s %s", r.RequestURI, strings.Repeat("tok-12345", 500))
	})+"/?key=url-secret")
	task.Headers = map[string]string{"Authorization": "Bearer tok-12345"}
	task.Secrets = redact.Secrets{"url-secret": "${KEY}"}
	_, err := call(t, task, "{}")
	want := `HTTP 401 Unauthorized: bad \x1bkey [Authorization] at /?key=${KEY} [Authorization]`
	if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "tok") || len(got) > 2*excerptBytes {
		t.Errorf("got %s, want it to begin %s", got, want)
	}
}

func TestNetworkErrorIsRetriedAndShowsNoURL(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	task := newTask(t, server.URL+"/hook/secret?key=secret")
	task.Secrets = redact.Secrets{server.URL + "/hook/secret?key=secret": "${HOOK}"}
	_, err := call(t, task, "{}")
	got := fmt.Sprint(err)
	if errors.Is(err, asynq.SkipRetry) || !strings.Contains(got, "${HOOK}") || strings.Contains(got, "secret") || strings.Contains(got, "127.0.0.1") {
		t.Errorf("got %s", got)
	}
}

func TestRedirectsKeepHeadersToTheirHost(t *testing.T) {
	var home string
	away := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/back" {
			http.Redirect(w, r, home+"/echo", http.StatusTemporaryRedirect)
			return
		}
		fmt.Fprint(w, r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"), r.Referer())
	})
	home = serve(t, func(w http.ResponseWriter, r *http.Request) {
		targets := map[string]string{"/stay": "/echo", "/leave": away, "/return": away + "/back", "/loop": "/loop"}
		if target, ok := targets[r.URL.Path]; ok {
			http.Redirect(w, r, target, http.StatusTemporaryRedirect)
			return
		}
		fmt.Fprint(w, r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"))
	})
	task := newTask(t, home+"/{{path}}?key=secret")
	task.Method, task.Headers = http.MethodGet, map[string]string{"X-Api-Key": "one", "Authorization": "two"}
	for path, want := range map[string]string{"stay": "onetwo", "leave": "", "return": ""} {
		if got, err := call(t, task, `{"path":"`+path+`"}`); got != want || err != nil {
			t.Errorf("%s: the last host got %q (%v), want %q", path, got, err, want)
		}
	}
	if _, err := call(t, task, `{"path":"loop"}`); !errors.Is(err, asynq.SkipRetry) {
		t.Errorf("a loop gave %v", err)
	}
}

func TestMovedPostIsSentAgainWholeOnItsOwnOrigin(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s|%s|%s", r.Method, r.Header.Get("Content-Type"), body)
	}
	away := serve(t, echo)
	// The query lists the status of each hop. The last may lead to the other server.
	home := serve(t, func(w http.ResponseWriter, r *http.Request) {
		hop, rest, _ := strings.Cut(r.URL.Query().Get("hops"), "-")
		status, err := strconv.Atoi(hop)
		switch {
		case err != nil:
			echo(w, r)
		case rest == "away":
			http.Redirect(w, r, away+"/secret-path", status)
		default:
			http.Redirect(w, r, "/?hops="+rest, status)
		}
	})
	task := newTask(t, home+"/?hops={{hops}}")
	task.Body = "text"
	for _, hops := range []string{"301", "308", "301-307", "301-301"} {
		if got, err := call(t, task, `{"text":"hello","hops":"`+hops+`"}`); got != "POST|text/plain; charset=utf-8|hello" {
			t.Errorf("%s: the last hop got %q (%v)", hops, got, err)
		}
	}
	for hops, place := range map[string]string{
		"301-away": away + ": a POST", "302-away": away + ": a POST", "307-away": away + ": a POST", "308-away": away + ": a POST",
		"302": "302 Found to /,", "303": "303 See Other to /,", "301-303": "303 See Other to /,",
	} {
		_, err := call(t, task, `{"text":"hello","hops":"`+hops+`"}`)
		if outcomeOf(err) != "failed" || !strings.Contains(err.Error(), place) {
			t.Errorf("%s: got %v, want a failure that names %s", hops, err, place)
		}
	}
}

func TestTypeThatOnlyBeginsLikeAKnownOneIsNotCalled(t *testing.T) {
	task := newTask(t, serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the API was called") }))
	handler := NewHandler(map[string]*Task{"mail": task}, 1, slog.New(slog.DiscardHandler))
	if err := handler.ProcessTask(t.Context(), asynq.NewTask("mail:bulk", nil)); !strings.Contains(fmt.Sprint(err), `"mail:bulk"`) {
		t.Errorf("got %v", err)
	}
}

func TestKeysAndCosts(t *testing.T) {
	task := newTask(t, "https://h")
	task.Limits = []Limit{{Name: "a", Key: "org.id", Cost: "to.#"}, {Name: "b", Cost: "n"}, {Name: "c", FixedCost: 5}}
	for payload, want := range map[string][]throttle.Need{
		`{"org":{"id":7},"to":[1,2],"n":3.0}`:  {{Limit: "a", Key: "7", Cost: 2}, {Limit: "b", Cost: 3}, {Limit: "c", Cost: 5}},
		`{"org":{"id":"{:"},"to":[],"n":"12"}`: {{Limit: "a", Key: "{:", Cost: 1}, {Limit: "b", Cost: 12}, {Limit: "c", Cost: 5}},
	} {
		if got, err := task.Check([]byte(payload)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v (%v), want %v", payload, got, err, want)
		}
	}
	for _, n := range []string{"-1", "1.5", `"many"`, `"NaN"`, "1e300", "true", "null", "[]"} {
		if _, err := task.Check([]byte(`{"org":{"id":7},"to":[],"n":` + n + `}`)); !strings.Contains(fmt.Sprint(err), `field "n"`) {
			t.Errorf("a cost of %s gave %v", n, err)
		}
	}
}

func TestTierIsOptionalButMustBeText(t *testing.T) {
	task := newTask(t, "https://h")
	task.Limits = []Limit{{Name: "mail", Tier: "plan", Urgent: true}}
	rule := task.Rules()[0]
	if !rule.Urgent {
		t.Error("the rule is not urgent")
	}
	for payload, want := range map[string]string{`{"plan":"pro"}`: "pro", `{"plan":2}`: "2", `{}`: "", `{"plan":null}`: "", `{"plan":""}`: ""} {
		if got, err := rule.Tier(asynq.NewTask("mail", []byte(payload))); got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", payload, got, err, want)
		}
	}
	for _, payload := range []string{`{"plan":{}}`, `{"plan":[]}`, `plan=pro`} {
		if _, err := rule.Tier(asynq.NewTask("mail", []byte(payload))); !strings.Contains(fmt.Sprint(err), `field "plan"`) {
			t.Errorf("%s: got %v", payload, err)
		}
	}
}

func TestKeyThatCannotBeReadNamesItsField(t *testing.T) {
	task := newTask(t, "https://h")
	task.Limits = []Limit{{Name: "mail", Key: "tenant"}}
	for payload, want := range map[string]string{
		`{}`:              "missing",
		`{"tenant":null}`: "null",
		`{"tenant":""}`:   "empty",
		`{"tenant":{}}`:   "object",
		`{"tenant":"a"`:   "not JSON",
		`tenant=a`:        "not JSON",
		``:                "not JSON",
		`{"tenant":"` + strings.Repeat("k", throttle.MaxKeyBytes+1) + `"}`: "longer than",
	} {
		_, err := task.Rules()[0].Key(asynq.NewTask("mail", []byte(payload)))
		if got := fmt.Sprint(err); !strings.Contains(got, `field "tenant"`) || !strings.Contains(got, want) {
			t.Errorf("%.30s: got %s, want %s", payload, got, want)
		}
	}
}

func TestAReloadKeepsItsConnections(t *testing.T) {
	task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	first := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
	defer first.Close()
	first.transport.IdleConnTimeout = 0 // however slow the machine is
	var callers []string
	for _, handler := range []*Handler{first, first.WithTasks(nil)} {
		caller, err := handler.call(t.Context(), task, "id-1", []byte("{}"))
		if err != nil {
			t.Fatal(err)
		}
		callers = append(callers, string(caller))
	}
	if callers[0] != callers[1] {
		t.Errorf("the calls came from %v", callers)
	}
}
