package throttle

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func tenantNeed(i int) Need { return Need{Limit: "api", Key: fmt.Sprint("tenant ", i)} }

func TestDeadTenantsLeaveAHealthyCallerItsCalls(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		const dead, step = 100, 50 * ms
		processes := []*Limiter{tl.limiter(Limit{Rates: rates("5/s")}), tl.limiter(Limit{Rates: rates("5/s")})}
		var refusedFor, longest time.Duration
		for i := range int(30 * time.Second / step) {
			tl.at(time.Duration(i) * step)
			l := processes[i/4%2]
			if i%4 == 0 { // well within its rate, but for the life of its tokens
				if refusedFor += 4 * step; tl.call(l, "healthy", http.StatusOK) {
					refusedFor = 0
				}
				longest = max(longest, refusedFor)
			}
			for n := range 3 {
				tl.call(l, tenantNeed((3*i+n)%dead).Key, http.StatusBadGateway)
			}
		}
		if longest > 2*time.Second {
			tl.Errorf("the healthy tenant was refused for %s", longest)
		}
		states, err := processes[0].APIStates(tl.Context())
		tl.must(err)
		for _, state := range states {
			if state.AllKeys || state.Key == "healthy" {
				tl.Errorf("more is held than the dead tenants: %+v", state)
			}
		}
		if len(states) != dead {
			tl.Errorf("%d of %d dead tenants are held", len(states), dead)
		}
	})
}

func TestANewTenantProbesAHeldLimitFromAProcessThatHasNotAskedItYet(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		first := tl.limiter(Limit{Rates: rates("5/s")})
		for i := range 30 {
			tl.call(first, tenantNeed(i%4).Key, http.StatusBadGateway)
		}
		tl.at(1500 * ms)
		probes := 0
		for i := range 4 {
			if tl.call(first, tenantNeed(i).Key, http.StatusBadGateway) {
				probes++
			}
		}
		if probes != 1 {
			tl.Fatalf("%d calls passed the held limit, want one probe", probes)
		}
		tl.at(2500 * ms)
		if !tl.call(tl.limiter(Limit{Rates: rates("5/s")}), "healthy", http.StatusOK) {
			tl.Errorf("the new tenant was refused")
		}
	})
}

func stackedLimits(replies ...Reply) map[string]Limit {
	return map[string]Limit{"requests": {Rates: rates("100/s")}, "api": {Rates: rates("1000/1h"), Replies: replies}}
}

// refuseEach has the API tell each tenant that gets through to wait an hour, and gives how many did.
func (tl timeline) refuseEach(l *Limiter, tenants int, named bool) (calls int) {
	for i := range tenants {
		own := tenantNeed(i)
		own.Pushback = named
		if p := tl.take(l, Need{Limit: "requests"}, own); p.OK {
			tl.pushedBack(p.Observe(tl.Context(), reply(429, "Retry-After: 3600")))
			calls++
		}
	}
	return calls
}

func TestRefusalsOfKeyAfterKeyHoldWhatTheyShareUntilAResume(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l, other := tl.limiterOf(stackedLimits()), tl.limiterOf(stackedLimits())
		if calls := tl.refuseEach(l, 50, false); calls != 8 {
			tl.Errorf("%d tenants were refused, want the 8 that show it", calls)
		}
		states, err := other.APIStates(tl.Context())
		if err != nil || len(states) != 1 || states[0].Limit != "requests" || !states[0].Refusing {
			tl.Errorf("another process sees %+v, %v", states, err)
		}
		tl.offer(other, 1, 0, Need{Limit: "requests"})

		tl.at(ms)
		tl.must(l.Resume(tl.Context(), "requests", ""))
		time.Sleep(time.Second)
		for i := range 50 {
			tl.offer(other, 1, 1, Need{Limit: "requests"}, tenantNeed(i))
		}
	})
}

func TestALimitThatIsNamedTakesTheBlame(t *testing.T) {
	t.Run("by the need", func(t *testing.T) {
		onTimeline(t, func(tl timeline) {
			if calls := tl.refuseEach(tl.limiterOf(stackedLimits()), 50, true); calls != 50 {
				tl.Errorf("%d of 50 tenants got their own answer", calls)
			}
		})
	})
	t.Run("by a rule", func(t *testing.T) {
		onTimeline(t, func(tl timeline) {
			l := tl.limiterOf(stackedLimits(Reply{Status: 429, Then: ActionWait, Limit: "requests"}))
			calls := tl.refuseEach(l, 50, false)
			pauses, err := l.Pauses(tl.Context())
			if calls != 1 || err != nil || len(pauses) != 1 || pauses[0].Limit != "requests" {
				tl.Errorf("%d calls led to the pauses %+v, %v", calls, pauses, err)
			}
		})
	})
	t.Run("unless there is none of that name", func(t *testing.T) {
		onTimeline(t, func(tl timeline) {
			_, err := New(tl.rdb, Config{Limits: stackedLimits(Reply{Status: 429, Then: ActionWait, Limit: "request"})})
			if err == nil || !strings.Contains(err.Error(), `rule 1: no limit is named "request"`) {
				tl.Errorf("got %v", err)
			}
		})
	})
}

func TestALockOnOneObjectPausesNoOtherCall(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("100/s")})
		for range 20 {
			locked := reply(429)
			locked.Body = io.NopCloser(strings.NewReader(`{"error": {"code": "lock_timeout"}}`))
			tl.near(tl.pushedBack(tl.offer(l, 1, 1).Observe(tl.Context(), locked)).RetryAfter, time.Second)
		}
		tl.offer(l, 80, 80)
	})
}

type answering func(*http.Request) *http.Response

func (a answering) RoundTrip(req *http.Request) (*http.Response, error) { return a(req), nil }

func TestASpentRouteIsHeldInEveryProcess(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		searches := 0
		api := answering(func(req *http.Request) *http.Response {
			if req.URL.Path != "/search/code" {
				return reply(200)
			}
			searches++
			return reply(200, "X-RateLimit-Resource: search", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 60")
		})
		get := func(path string) error { // each time in a new process
			transport := &Transport{Limiter: tl.limiter(Limit{Rates: rates("100/s")}), Base: api, MaxWait: time.Second,
				Needs: func(*http.Request) ([]Need, error) { return []Need{tenantNeed(1)}, nil }}
			req, _ := http.NewRequestWithContext(tl.Context(), http.MethodGet, "http://api.test"+path, nil)
			resp, err := transport.RoundTrip(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
		tl.must(get("/search/code"))
		if err := get("/search/code"); !errors.As(err, new(*LimitedError)) || searches != 1 {
			tl.Errorf("%d searches were sent, and the last got %v", searches, err)
		}
		tl.must(get("/repos"))
		time.Sleep(time.Minute)
		tl.must(get("/search/code"))
	})
}
