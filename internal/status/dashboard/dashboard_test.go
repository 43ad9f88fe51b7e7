package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/internal/status/report"
)

func request(handler http.Handler, method, target string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(method, target, nil))
	return reply
}

// marked gives a reading that can be told from others.
func marked(mark string) dashboard.Reading {
	return dashboard.Reading{Status: report.Status{ClockHolder: mark}}
}

func hasMark(body, mark string) bool { return strings.Contains(body, `"clock_holder":"`+mark+`"`) }

func TestReplies(t *testing.T) {
	handler := dashboard.Handler(func(_ context.Context, query dashboard.Query) (dashboard.Reading, error) {
		if query.Search == "away" {
			return dashboard.Reading{}, errors.New("WRONGPASS for user hunter2")
		}
		return marked(fmt.Sprint(url.QueryEscape(query.Search), " ", query.Keys)), nil
	}, 8, nil)
	for _, tt := range []struct {
		method, target string
		code           int
		body           string
	}{
		{"GET", "/", http.StatusOK, "<title>Sluice</title>"},
		{"GET", "/admin/sluice", http.StatusOK, "<title>Sluice</title>"},
		{"GET", "/admin/sluice?data&search=a%26b", http.StatusOK, `"a%26b 8"`},
		{"GET", "/?data&keys=50&search=+12345678+", http.StatusOK, `"12345678 50"`},
		{"GET", "/?data&keys=51", http.StatusBadRequest, "one of 8, 50, 250"},
		{"GET", "/?data&search=123456789", http.StatusBadRequest, "at most 8 bytes"},
		{"GET", "/?data&search=away", http.StatusServiceUnavailable, "Redis is away"},
		{"POST", "/?data", http.StatusMethodNotAllowed, "read-only"},
	} {
		reply := request(handler, tt.method, tt.target)
		if body := reply.Body.String(); reply.Code != tt.code || !strings.Contains(body, tt.body) || strings.Contains(body, "hunter2") {
			t.Errorf("%s %s = %d %.100q", tt.method, tt.target, reply.Code, body)
		}
		if policy := reply.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s %s has the policy %q", tt.method, tt.target, policy)
		}
	}
}

func TestViewersShareAReadingAndSearchesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		readings := 0
		handler := dashboard.Handler(func(context.Context, dashboard.Query) (dashboard.Reading, error) {
			readings++
			return marked(strconv.Itoa(readings)), nil
		}, 8, nil)
		for range 20 {
			request(handler, "GET", "/?data")
		}
		if readings != 1 {
			t.Errorf("20 viewers made %d readings", readings)
		}
		time.Sleep(time.Second)
		if got := request(handler, "GET", "/?data").Body.String(); !hasMark(got, "2") {
			t.Errorf("a second later the data is from reading %s", got)
		}

		time.Sleep(time.Second)
		refused := 0
		for i := range 100 {
			if request(handler, "GET", "/?data&search="+strconv.Itoa(i)).Code == http.StatusTooManyRequests {
				refused++
			}
		}
		if code := request(handler, "GET", "/?data").Code; refused == 0 || code != http.StatusOK {
			t.Errorf("%d of 100 searches refused, and then the plain page got %d", refused, code)
		}
	})
}

func TestManyViewersCostRedisNoMoreThanOne(t *testing.T) {
	const seconds = 60
	for _, tt := range []struct {
		viewers     int
		readTakes   time.Duration
		least, most int64
	}{
		{1, 10 * time.Millisecond, seconds, seconds},
		{50, 10 * time.Millisecond, seconds, seconds + 8},
		{50, time.Second, seconds / 6, seconds/5 + 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var readings atomic.Int64
			handler := dashboard.Handler(func(context.Context, dashboard.Query) (dashboard.Reading, error) {
				readings.Add(1)
				time.Sleep(tt.readTakes)
				return dashboard.Reading{}, nil
			}, 8, nil)
			var polls sync.WaitGroup
			for range seconds * tt.viewers {
				polls.Go(func() { request(handler, "GET", "/?data") })
				time.Sleep(time.Second / time.Duration(tt.viewers))
			}
			polls.Wait()
			if n := readings.Load(); n < tt.least || n > tt.most {
				t.Errorf("%d viewers made %d readings of %v, want %d to %d", tt.viewers, n, tt.readTakes, tt.least, tt.most)
			}
		})
	}
}

func TestEndingWaitsOnlyForOpenPagesAndGivesThemAFreshReading(t *testing.T) {
	for name, tt := range map[string]struct {
		target string
		age    time.Duration // of the request, at the end
		wait   time.Duration
	}{
		"no page reads":        {"/", 0, 0},
		"a page in view":       {"/?data&next=1000", 0, 3 * time.Second},
		"a page in a back tab": {"/?data&next=5000", time.Second, 6 * time.Second},
		"a page long closed":   {"/?data&next=1000", time.Minute, 0},
		"an absurd promise":    {"/?data&next=999999999999999", 0, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			state := "working"
			ending := dashboard.NewEnding(dashboard.Handler(func(context.Context, dashboard.Query) (dashboard.Reading, error) { return marked(state), nil }, 8, nil))
			if request(ending, "GET", tt.target).Header().Get("Sluice-Final") != "" {
				t.Errorf("%s: a reading before the end is final", name)
			}
			time.Sleep(tt.age)
			state = "done"
			began, waited := time.Now(), make(chan time.Duration, 1)
			go func() {
				ending.End(t.Context())
				waited <- time.Since(began)
			}()
			synctest.Wait()
			if reply := request(ending, "GET", "/?data"); !hasMark(reply.Body.String(), "done") || reply.Header().Get("Sluice-Final") == "" {
				t.Errorf("%s: after the end: %q, %v", name, reply.Body, reply.Header())
			}
			if got := <-waited; got != tt.wait {
				t.Errorf("%s: waited %v, want %v", name, got, tt.wait)
			}
		})
	}
}
