package httptask

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/throttle"
)

func outcomeOf(err error) string {
	switch final := errors.Is(err, asynq.SkipRetry); {
	case err == nil:
		return "done"
	case final && errors.Is(err, outcome.ErrUnknown) && outcome.IsUnknown(err.Error()):
		return "unknown"
	case final:
		return "failed"
	}
	return "retried"
}

// raw answers with these bytes and closes the connection.
func raw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		_, _ = io.WriteString(conn, text)
		conn.Close()
	}
}

func hang(w http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestOutcomeOfACall(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
	flushAndHang := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			w.(http.Flusher).Flush()
			hang(w, r)
		}
	}
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	}
	login := reply(302, "", "Location: /login").ServeHTTP
	for name, c := range map[string]struct {
		api  http.HandlerFunc
		rule throttle.Reply
		// The outcomes of a plain POST, and of one with an Idempotency-Key.
		once, keyed, says string
	}{
		"a whole reply":             {api: reply(200, "{}").ServeHTTP, once: "done", keyed: "done"},
		"whole, with no length":     {api: raw(ok + "\r\n{}"), once: "done", keyed: "done"},
		"as long as max_reply":      {api: reply(200, strings.Repeat("1", 1<<10)).ServeHTTP, once: "done", keyed: "done"},
		"longer than max_reply":     {api: endless, once: "failed", keyed: "failed", says: "max_reply"},
		"dropped":                   {api: raw(""), once: "unknown", keyed: "retried"},
		"cut":                       {api: raw(ok + "Content-Length: 9\r\n\r\n{"), once: "unknown", keyed: "retried", says: "broke off"},
		"cut, with no length":       {api: raw(ok + "\r\n{"), once: "unknown", keyed: "retried", says: "broke off"},
		"late":                      {api: hang, once: "unknown", keyed: "retried", says: "the task's timeout"},
		"late after its headers":    {api: flushAndHang(200), once: "unknown", keyed: "retried", says: "the task's timeout"},
		"an error with a late body": {api: flushAndHang(500), once: "retried", keyed: "retried", says: "HTTP 500"},
		"504":                       {api: reply(504, "", "Retry-After: 1").ServeHTTP, once: "unknown", keyed: "retried", says: "HTTP 504"},
		"524":                       {api: reply(524, "").ServeHTTP, once: "unknown", keyed: "retried", says: "HTTP 524"},
		"504 and a rule":            {api: reply(504, "").ServeHTTP, rule: throttle.Reply{Status: 504, Then: throttle.ActionRetry}, once: "retried", keyed: "retried"},
		"502":                       {api: reply(502, "").ServeHTTP, once: "retried", keyed: "retried"},
		"409":                       {api: reply(409, "").ServeHTTP, once: "failed", keyed: "retried"},
		"409 and a rule":            {api: reply(409, "").ServeHTTP, rule: throttle.Reply{Status: 409, Then: throttle.ActionFail}, once: "failed", keyed: "failed"},
		"a login page":              {api: login, once: "failed", keyed: "failed", says: "/login"},
		"a redirect and a rule":     {api: login, rule: throttle.Reply{Status: 302, Then: throttle.ActionDone}, once: "done", keyed: "done"},
		"a redirect to nowhere":     {api: reply(307, "", "Location: %zz").ServeHTTP, once: "failed", keyed: "failed", says: "Location"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for keyed, want := range map[bool]string{false: c.once, true: c.keyed} {
				var calls atomic.Int32
				task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
					calls.Add(1)
					_, _ = io.Copy(io.Discard, r.Body)
					c.api(w, r)
				}))
				if strings.Contains(name, "late") {
					task.Timeout = 4 * time.Second // the call has to arrive before that, even through a stall
				}
				if keyed {
					task.Headers = map[string]string{"Idempotency-Key": "k"}
				}
				if c.rule.Then != "" {
					task.Replies = []throttle.Reply{c.rule}
				}
				_, err := call(t, task, "{}")
				if outcomeOf(err) != want || calls.Load() != 1 || !strings.Contains(fmt.Sprint(err), c.says) {
					t.Errorf("keyed=%v: %s after %d calls (%v), want %s after 1, saying %q", keyed, outcomeOf(err), calls.Load(), err, want, c.says)
				}
			}
		})
	}
}

func TestWhichCallsAreRepeatable(t *testing.T) {
	for method, want := range map[string]bool{"GET": true, "HEAD": true, "PUT": true, "DELETE": true, "POST": false, "PATCH": false} {
		if got := (&Task{Method: method}).IsRepeatable(); got != want || !(&Task{Method: method, Repeatable: true}).IsRepeatable() {
			t.Errorf("%s: got %v, want %v unless the task says that it is", method, got, want)
		}
	}
}

func TestConnectionIsNotReusedWhenTheServerMayBeClosingIt(t *testing.T) {
	t.Parallel()
	var lastUsed sync.Map
	task := newTask(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		// The request crosses the server's close of a connection that was idle for a second.
		if last, reused := lastUsed.Swap(r.RemoteAddr, time.Now()); reused && time.Since(last.(time.Time)) > time.Second {
			raw("")(w, r)
		}
	}))
	handler := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
	defer handler.Close()
	for _, pause := range []time.Duration{0, 1500 * time.Millisecond} {
		time.Sleep(pause)
		if _, err := handler.call(t.Context(), task, "id", []byte("{}")); err != nil {
			t.Errorf("after %v: %v", pause, err)
		}
	}
}

// A mutableConn can be made to lose all that is written to it.
type mutableConn struct {
	net.Conn
	muted atomic.Bool
}

func (c *mutableConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

type firstConnListener struct {
	net.Listener
	first atomic.Pointer[mutableConn]
}

func (l *firstConnListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if mutable := (&mutableConn{Conn: conn}); err == nil && l.first.CompareAndSwap(nil, mutable) {
		return mutable, nil
	}
	return conn, err
}

func TestSilentHTTP2ConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(nil)
	listener := &firstConnListener{Listener: server.Listener}
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		listener.first.Load().muted.Store(true)
		fmt.Fprint(w, r.Proto)
	})
	server.Listener, server.EnableHTTP2 = listener, true
	server.StartTLS()
	defer server.Close()
	handler := NewHandler(nil, 1, slog.New(slog.DiscardHandler))
	defer handler.Close()
	handler.transport.TLSClientConfig = &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	handler.transport.HTTP2.SendPingTimeout /= 10
	handler.transport.HTTP2.PingTimeout /= 10

	task := newTask(t, server.URL)
	if _, err := handler.call(t.Context(), task, "id", nil); outcomeOf(err) != "unknown" || strings.Contains(err.Error(), "timeout") {
		t.Errorf("got %v, want the connection found dead before the call's timeout", err)
	}
	if reply, err := handler.call(t.Context(), task, "id", nil); string(reply) != "HTTP/2.0" {
		t.Errorf("the next call got %q (%v)", reply, err)
	}
}

func TestEachRequestThatLeavesNeedsRoom(t *testing.T) {
	for name, api := range map[string]func(request int32) http.HandlerFunc{
		"redirects": func(int32) http.HandlerFunc { return reply(302, "", "Location: /next").ServeHTTP },
		// net/http sends a GET again if a connection that it has used before is dropped.
		"resends": func(request int32) http.HandlerFunc {
			if request%2 == 0 {
				return raw("")
			}
			return reply(200, "{}").ServeHTTP
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int32
			task := limitedTask(t, func(w http.ResponseWriter, r *http.Request) { api(requests.Add(1))(w, r) })
			task.Method = http.MethodGet
			r := startWorker(t, task)
			const room = 6
			r.check(r.limiter.Set(t.Context(), "api", "", throttle.Override{Rates: []throttle.Rate{{Count: room, Per: time.Hour}}}))
			for range room {
				r.enqueue(0)
			}
			r.await("the room to be used", func() bool {
				queue, err := r.inspector.GetQueueInfo("default")
				r.check(err)
				return queue.Scheduled > 0 && queue.Active == 0 && requests.Load() >= room
			})
			if got := requests.Load(); got != room {
				t.Errorf("%d requests left, with room for %d", got, room)
			}
		})
	}
}

func TestReadThatIsSentToALoginPageFails(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/private":
			http.Redirect(w, r, "/login?next=secret", http.StatusFound)
		case "/moved":
			http.Redirect(w, r, "/page", http.StatusMovedPermanently)
		case "/export":
			http.Redirect(w, r, "/file", http.StatusFound)
		case "/file":
			_, _ = w.Write([]byte("a,b"))
		default:
			_, _ = w.Write([]byte("<html>"))
		}
	})
	for path, wantFailure := range map[string]bool{"/private": true, "/moved": false, "/export": false} {
		task := newTask(t, api+path)
		task.Method = http.MethodGet
		_, err := call(t, task, "{}")
		if (err != nil) != wantFailure || wantFailure && (!errors.Is(err, asynq.SkipRetry) || !strings.Contains(err.Error(), "/login,")) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
