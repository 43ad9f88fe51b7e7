package throttle

import (
	"errors"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"
)

var eastOrWest = Need{Limit: "api", AnyOf: []string{"west", "east"}}

func TestCallersFillEveryMemberAndThenWaitForTheFirstWithRoom(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("2/min"), Overrides: map[string]Override{"west": {Rates: rates("3/10s")}}})
		got := map[string]int{}
		for range 5 {
			got[tl.offer(l, 1, 1, eastOrWest).Key()]++
		}
		if !maps.Equal(got, map[string]int{"east": 2, "west": 3}) {
			tl.Errorf("the members had %v", got)
		}
		refused := tl.offer(l, 1, 0, eastOrWest)
		if refused.Refusal.Key != "any_of[east,west]" || refused.Key() != "" {
			tl.Errorf("the refusal is %+v, at %q", refused.Refusal, refused.Key())
		}
		tl.near(refused.Refusal.RetryAfter, 10*time.Second)

		permit, err := l.Wait(tl.Context(), eastOrWest)
		tl.must(err)
		if waited := time.Since(tl.start); permit.Key() != "west" || waited < 10*time.Second || waited > 10200*ms {
			tl.Errorf("got %q after %s", permit.Key(), waited)
		}
	})
}

func TestAPoolIsPausedOnlyWhileAllItsMembersAre(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/min")})
		tl.must(l.Pause(tl.Context(), "api", "east", 0))
		if key, u := tl.offer(l, 3, 3, eastOrWest).Key(), tl.usage(l, "api", "any_of[east,west]"); key != "west" || u.Pause != nil || u.Rates != nil {
			tl.Errorf("got %q, and the pool's usage is %+v", key, u)
		}
		tl.must(l.Pause(tl.Context(), "api", "west", time.Hour))
		if u := tl.usage(l, "api", tl.offer(l, 1, 0, eastOrWest).Refusal.Key); u.Pause == nil || u.Pause.Key != "west" {
			tl.Errorf("the pool's pause is %+v, want the one that ends", u.Pause)
		}
		if err := l.Pause(tl.Context(), "api", "any_of[east,west]", 0); !errors.Is(err, ErrInvalidNeed) {
			tl.Errorf("pausing the pool itself gave %v", err)
		}
	})
}

func TestAPoolsForecastAddsUpTheMembersThatWork(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/min")})
		backlog := eastOrWest
		backlog.Cost = 60
		for _, minutes := range []time.Duration{2, 5} {
			got, err := l.Forecast(tl.Context(), backlog)
			if tl.must(err); got.Round(time.Minute) != minutes*time.Minute {
				tl.Errorf("got %s, want %d minutes", got, minutes)
			}
			tl.must(l.Pause(tl.Context(), "api", "east", 0))
		}
	})
}

func TestATransportTellsItsBaseTheMemberAndLeavesOneThatRefuses(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		var asked []string
		client := &http.Client{Transport: &Transport{
			Limiter: tl.limiter(Limit{Rates: rates("10/min")}),
			Needs:   func(*http.Request) ([]Need, error) { return []Need{eastOrWest}, nil },
			Base: answering(func(req *http.Request) *http.Response {
				if asked = append(asked, Key(req.Context())); Key(req.Context()) == "east" {
					return reply(http.StatusTooManyRequests, "Retry-After", "600")
				}
				return reply(http.StatusOK)
			}),
		}}
		for range 4 {
			req, _ := http.NewRequestWithContext(tl.Context(), http.MethodGet, "http://api.test/", nil)
			if resp, err := client.Do(req); err == nil {
				resp.Body.Close()
			}
		}
		if got := strings.Join(asked, " "); got != "east west west west" {
			tl.Errorf("the requests went to %s", got)
		}
	})
}

func TestABadPoolIsAnInvalidNeed(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiterOf(map[string]Limit{"api": {Rates: rates("1/s")}, "tokens": {Rates: rates("1/s")}})
		for want, needs := range map[string][]Need{
			"this one has 0":        {{Limit: "api", AnyOf: []string{}}},
			"both a key and a pool": {{Limit: "api", Key: "a", AnyOf: []string{"b"}}},
			"names a pool":          {{Limit: "api", Key: "any_of[a,b]"}},
			"different pools":       {eastOrWest, {Limit: "tokens", AnyOf: []string{"east"}}},
		} {
			if _, err := l.Take(tl.Context(), needs...); !errors.Is(err, ErrInvalidNeed) || !strings.Contains(err.Error(), want) {
				tl.Errorf("got %v, want %q", err, want)
			}
		}
	})
}
