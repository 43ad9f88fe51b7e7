package throttle_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

func limitedGet(t *testing.T, limit throttle.Limit, handler http.Handler) func(key string) (*http.Response, error) {
	t.Parallel()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	// This is less than any wait that the tests meet, and more than a stall of the machine.
	const maxWait = 30 * time.Second
	client := &http.Client{Transport: &throttle.Transport{
		Limiter: newLimiter(t, redistest.Client(t), limit), Base: server.Client().Transport, MaxWait: maxWait,
		Needs: func(r *http.Request) ([]throttle.Need, error) {
			return []throttle.Need{{Limit: "api", Key: r.URL.Query().Get("key")}}, nil
		},
	}}
	return func(key string) (*http.Response, error) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"?key="+key, nil)
		must(t, err)
		return client.Do(req)
	}
}

func TestTransportPausesAKeyThatWasPushedBack(t *testing.T) {
	strict := mockapi.New(mockapi.Config{Window: mockapi.Sliding, Count: 1, Per: time.Minute})
	get := limitedGet(t, hourly(100), strict)
	for i, c := range []struct {
		key    string
		status int
	}{{"a", 200}, {"a", 429}, {"a", 0}, {"b", 200}} {
		resp, err := get(c.key)
		if err == nil {
			must(t, resp.Body.Close())
		}
		if limited, ok := errors.AsType[*throttle.LimitedError](err); c.status == 0 && (!ok || limited.Reason != throttle.ReasonPushback) {
			t.Errorf("request %d: got %v, want it held", i, err)
		} else if c.status != 0 && (err != nil || resp.StatusCode != c.status) {
			t.Errorf("request %d: got %v, %v; want %d", i, resp, err, c.status)
		}
	}
	if calls := strict.Report().Calls; calls != 3 {
		t.Errorf("the API saw %d calls, want 3", calls)
	}
}

// replyWithBody answers every request with a body that has to be closed.
type replyWithBody struct{}

func (replyWithBody) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("a body"))}, nil
}

func TestTransportHoldsASlotUntilTheBodyIsClosed(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		client := &http.Client{Transport: &throttle.Transport{
			Limiter: newLimiter(t, redistest.Simulated(t), throttle.Limit{Concurrency: 1}), Base: replyWithBody{}, MaxWait: time.Second,
			Needs: func(*http.Request) ([]throttle.Need, error) { return []throttle.Need{api}, nil },
		}}
		const url = "http://api.invalid/" // never dialled
		first, err := client.Get(url)
		must(t, err)
		if resp, err := client.Get(url); !errors.As(err, new(*throttle.LimitedError)) {
			defer resp.Body.Close()
			t.Errorf("with the slot held, got %v", err)
		}
		must(t, first.Body.Close())
		second, err := client.Get(url)
		must(t, err)
		must(t, second.Body.Close())
	})
}

func TestTransportCountsTheRequestsThatNetHTTPSendsAgain(t *testing.T) {
	const room = 5
	var requests atomic.Int32
	get := limitedGet(t, hourly(room), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1)%2 == 0 { // it comes on a connection that was used before
			conn, _, _ := w.(http.Hijacker).Hijack()
			conn.Close()
		}
	}))
	for range 3 {
		resp, err := get("a")
		must(t, err)
		must(t, resp.Body.Close())
	}
	if _, err := get("a"); !errors.As(err, new(*throttle.LimitedError)) || requests.Load() != room {
		t.Errorf("got %v after %d requests, want a refusal after %d", err, requests.Load(), room)
	}
}
