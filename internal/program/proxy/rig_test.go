package proxy

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/memnet"
	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

const (
	token  = "sluice-token-0123456789"
	apiKey = "sk-api/key+0123456789"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A rig is a client, the proxy "api" under the limit "api", and an API, all in memory. Every host leads to that API.
type rig struct {
	*testing.T
	route   *Route
	handler *Handler
	redis   *redis.Client
	client  *http.Client
	front   *memnet.Listener
	start   time.Time

	mu    sync.Mutex
	api   http.HandlerFunc
	calls []arrival
}

type arrival struct {
	*http.Request
	after time.Duration
}

func perSecond(n int64) throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: n, Per: time.Second}}}
}

func perHour(n int64) throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: n, Per: time.Hour}}}
}

func withRig(t *testing.T, limit throttle.Limit, test func(r *rig)) {
	redistest.InBubble(t, func(t *testing.T) {
		r := &rig{T: t, redis: redistest.Simulated(t), start: time.Now(), api: func(http.ResponseWriter, *http.Request) {}}
		limiter, err := throttle.New(r.redis, throttle.Config{Limits: map[string]throttle.Limit{"api": limit}, Logger: slog.New(slog.DiscardHandler)})
		r.must(err)
		t.Cleanup(limiter.Close)
		r.route = &Route{MaxWait: time.Minute, MaxBody: 1 << 20}
		r.route.Headers, r.route.Limits = map[string]string{"Authorization": "Bearer " + apiKey}, []httptask.Limit{{Name: "api"}}
		r.setURL("http://api.test/v1")
		r.handler = New(Config{Limiter: limiter, Token: token, Log: slog.New(slog.DiscardHandler)}, map[string]*Route{"api": r.route})
		t.Cleanup(r.handler.Close)
		r.handler.transport.Proxy, r.handler.transport.DialContext = nil, r.serve(http.HandlerFunc(r.arrive)).Dial
		r.front = r.serve(r.handler)
		r.client = &http.Client{
			Transport:     &http.Transport{DialContext: r.front.Dial},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		t.Cleanup(r.client.CloseIdleConnections)
		test(r)
	})
}

func (r *rig) serve(h http.Handler) *memnet.Listener {
	listener, server := memnet.Listen(), &http.Server{Handler: h}
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(func() { server.Close() })
	return listener
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) setURL(address string) {
	var err error
	r.route.URL, err = httptask.ParseURL(address)
	r.must(err)
}

func (r *rig) answer(api http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.api = api
}

func (r *rig) arrive(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	r.calls = append(r.calls, arrival{req, time.Since(r.start)})
	api := r.api
	r.mu.Unlock()
	api(w, req)
}

func (r *rig) wantCalls(n int) []arrival {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.calls) != n {
		r.Fatalf("the API had %d calls, want %d", len(r.calls), n)
	}
	return r.calls
}

// open sends a request whose target is exactly /proxy/api and then rest. header is names and values.
func (r *rig) open(ctx context.Context, rest string, body io.Reader, header ...string) (*http.Response, error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://sluice.test", body)
	if err != nil {
		return nil, err
	}
	req.URL.Opaque = "/proxy/api" + rest
	req.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return r.client.Do(req)
}

type reply struct {
	*http.Response
	text string
	took time.Duration
}

func (r *rig) get(rest string, header ...string) reply { return r.send(rest, nil, header...) }

func (r *rig) post(body string, header ...string) reply {
	return r.send("/chat", strings.NewReader(body), header...)
}

func (r *rig) send(rest string, body io.Reader, header ...string) reply {
	start := time.Now()
	resp, err := r.open(r.Context(), rest, body, header...)
	if err != nil {
		r.Errorf("%s: %v", rest, err)
		return reply{Response: &http.Response{}}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		r.Errorf("%s: %v", rest, err)
	}
	return reply{resp, string(text), time.Since(start)}
}

func (r *rig) wantProblem(got reply, status int, detail string) {
	r.Helper()
	if got.StatusCode != status || got.Header.Get("Content-Type") != problem.ContentType || !strings.Contains(got.text, detail) {
		r.Errorf("got %d %s, want a problem %d with %q", got.StatusCode, got.text, status, detail)
	}
}

func (r *rig) wantUsed(key string, want int64) {
	r.Helper()
	time.Sleep(time.Second) // for settling, and for prefetched tokens to go back
	usage, err := r.handler.Limiter.Usage(r.Context(), "api", key)
	r.must(err)
	if got := usage.Rates[0].Used; got != want {
		r.Errorf("key %q has used %d, want %d", key, got, want)
	}
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}
