package throttle

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"
)

func endedContexts(tl timeline) map[string]context.Context {
	cancelled, cancel := context.WithCancel(tl.Context())
	cancel()
	late, cancel := context.WithDeadline(tl.Context(), tl.start)
	tl.Cleanup(cancel)
	return map[string]context.Context{"cancelled": cancelled, "past its deadline": late}
}

func (tl timeline) expectUsed(l *Limiter, key string, want int64) {
	tl.Helper()
	if used := tl.usage(l, "api", key).Rates[0].Used; used != want {
		tl.Errorf("key %q has used %d, want %d", key, used, want)
	}
}

type answeringBase struct{}

func (answeringBase) RoundTrip(*http.Request) (*http.Response, error) {
	return reply(http.StatusOK), nil
}

func TestACostIsSettledThoughTheContextHasEnded(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("100000/h")})
		for name, ended := range endedContexts(tl) {
			for _, cost := range []int64{4000, 9000} {
				need := Need{Limit: "api", Key: fmt.Sprint(name, cost), Cost: 8000}
				if err := tl.take(l, need).Settle(ended, "api", cost); err != nil {
					tl.Error(err)
				}
				tl.expectUsed(l, need.Key, cost)

				need.Key += " by a transport"
				ctx, settle := WithSettle(tl.Context())
				req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1/", nil)
				tl.must(err)
				_, err = (&Transport{Limiter: l, Base: answeringBase{}, Needs: func(*http.Request) ([]Need, error) { return []Need{need}, nil }}).RoundTrip(req)
				tl.must(err)
				if err := settle(ended, "api", cost); err != nil {
					tl.Error(err)
				}
				tl.expectUsed(l, need.Key, cost)
			}
		}
	})
}

func TestTheFleetFollowsAReplyThoughTheContextHasEnded(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("1000/min")}
		l, other := tl.limiter(limit), tl.limiter(limit)
		for how, ended := range endedContexts(tl) {
			for name, report := range map[string]func(*Permit) error{
				"a pushback": func(p *Permit) error { return p.Pushback(ended, "", time.Minute) },
				"a 429":      func(p *Permit) error { return p.Observe(ended, reply(http.StatusTooManyRequests, "Retry-After: 60")) },
				"no room left": func(p *Permit) error {
					return p.Observe(ended, reply(http.StatusOK, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 60"))
				},
			} {
				need := Need{Limit: "api", Key: name + ", " + how}
				_ = report(tl.take(l, need))
				if tl.take(other, need).OK {
					tl.Errorf("%s: another process goes on", need.Key)
				}
			}
		}
	})
}

func TestALostCountComesBackWithItsCorrections(t *testing.T) {
	settleTo := func(cost int64) func(timeline, *Permit) {
		return func(tl timeline, p *Permit) { tl.must(p.Settle(tl.Context(), "api", cost)) }
	}
	for name, c := range map[string]struct {
		correct func(timeline, *Permit)
		want    int64
	}{
		"refunds":       {settleTo(4000), 12000},
		"charges":       {settleTo(9000), 27000},
		"cancellations": {func(_ timeline, p *Permit) { p.Cancel() }, 0},
	} {
		for _, window := range []Window{Sliding, Fixed} {
			t.Run(fmt.Sprint(name, " in a ", window, " window"), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					l := tl.limiter(Limit{Rates: rates("100000/day"), Window: window})
					for call := range 3 {
						c.correct(tl, tl.take(l, costing(8000)))
						tl.at(time.Duration(call+1) * time.Second)
					}
					tl.expectUsed(l, "", c.want)
					tl.must(tl.rdb.FlushAll(tl.Context()).Err())
					if c.want > 0 {
						tl.offer(l, 1, 0, costing(50000))
						tl.at(5 * time.Second)
					}
					tl.offer(l, 1, 1, costing(50000))
					tl.expectUsed(l, "", c.want+50000)
				})
			})
		}
	}
}

func TestAChargeAfterALossAddsToTheRestoredCount(t *testing.T) {
	for _, rollsBack := range []bool{false, true} {
		t.Run(fmt.Sprint("to an older copy: ", rollsBack), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				ctx, l := tl.Context(), tl.limiter(Limit{Rates: rates("100000/day")})
				tl.offer(l, 1, 1, costing(8000))
				key := l.core().Limit("api").Key("").RedisKey
				older := tl.rdb.HGetAll(ctx, key).Val()
				tl.at(time.Second)
				p := tl.offer(l, 1, 1, costing(8000))
				tl.at(2 * time.Second)
				if tl.must(tl.rdb.Del(ctx, key).Err()); rollsBack {
					tl.must(tl.rdb.HSet(ctx, key, older).Err())
				}
				tl.must(p.Settle(ctx, "api", 9000))
				tl.at(4 * time.Second)
				tl.offer(l, 1, 1, costing(50000))
				tl.expectUsed(l, "", 67000)
			})
		})
	}
}

func TestAPrintedRateUsageShowsTheUse(t *testing.T) {
	use := RateUsage{Rate: Rate{Count: 100, Per: time.Minute}, Used: 30, Remaining: 70}
	for _, verb := range []string{"%v", "%+v", "%s"} {
		if got, want := fmt.Sprintf(verb, use), "100/1m (30 used, 70 remaining)"; got != want {
			t.Errorf("%s gives %q, want %q", verb, got, want)
		}
	}
	use.Reserved = 20
	if got, want := fmt.Sprintf("%+v", Usage{Rates: []RateUsage{use}}.Rates), "[100/1m (30 used, 70 remaining, 20 reserved)]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
