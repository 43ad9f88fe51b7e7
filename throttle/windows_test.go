package throttle

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/clocktest"
)

func TestSlidingCountsAcrossTheBoundary(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/10s")})
		tl.at(9900 * ms)
		tl.offer(l, 10, 10)
		tl.at(10100 * ms)
		tl.near(tl.offer(l, 10, 0).Refusal.RetryAfter, 9800*ms)
		tl.at(19899 * ms)
		tl.offer(l, 1, 0)
		tl.at(19960 * ms)
		tl.offer(l, 11, 10)
	})
}

func TestFixedStartsAfreshAtTheBoundary(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/10s"), Window: Fixed})
		tl.at(9900 * ms)
		tl.offer(l, 11, 10)
		tl.at(10100 * ms)
		tl.near(tl.offer(l, 11, 10).Refusal.RetryAfter, 9900*ms)
	})
}

func TestIdleWorkersKeepNoTokens(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		var workers []*Limiter
		for range 5 {
			workers = append(workers, tl.limiter(Limit{Rates: rates("100/1s")}))
			tl.offer(workers[len(workers)-1], 9, 9)
		}
		if used := tl.usage(workers[0], "api", "").Rates[0].Used; used <= 45 {
			tl.Fatalf("%d tokens are out for 45 calls, so nothing was prefetched", used)
		}
		admitted := 0
		for i := range 500 {
			tl.at(3*time.Second + time.Duration(i)*2*ms)
			if tl.take(workers[i%5], costing(1)).OK {
				admitted++
			}
		}
		if admitted != 100 {
			tl.Errorf("%d admitted in the second, want 100", admitted)
		}
	})
}

func TestUnspentTokensGoBack(t *testing.T) {
	for _, ran := range []int{1, 4} {
		t.Run("", func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				limit := Limit{Rates: rates("10/1s")}
				tl.offer(tl.limiter(limit), ran, ran)
				tl.at(20 * ms)
				tl.offer(tl.limiter(limit), 20, 10-ran)
			})
		})
	}
}

func TestAnOldEpochRefillsNothing(t *testing.T) {
	for _, window := range []Window{Sliding, Fixed, Bucket} {
		for _, behind := range []time.Duration{2 * time.Second, time.Hour} {
			t.Run(string(window)+behind.String(), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					limit := Limit{Rates: rates("1/2s"), Window: window}
					current, old := tl.limiter(limit), tl.limiter(limit)
					old.core().Simulate(clocktest.Clock{Start: tl.startOf(old), Skew: -behind})
					tl.offer(old, 1, 1)
					tl.at(100 * ms)
					tl.offer(current, 2, 1)
					for _, at := range []time.Duration{1200 * ms, 1900 * ms} {
						tl.at(at)
						tl.offer(old, 1, 0)
						tl.offer(current, 1, 0)
					}
				})
			})
		}
	}
}

func TestFractionsAreNotLost(t *testing.T) {
	for _, c := range []struct {
		rate   string
		window Window
		span   time.Duration
		want   int
	}{
		{"10/3s", Sliding, 30 * time.Second, 100},
		{"10/3s", Fixed, 30 * time.Second, 100},
		{"10/3s", Bucket, 30 * time.Second, 100},
		{"1/1h", Sliding, 5 * time.Hour, 5},
		{"7/1m", Sliding, 10 * time.Minute, 70},
		{"7/1m", Bucket, 10 * time.Minute, 70},
	} {
		t.Run(c.rate+string(c.window), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				l, admitted := tl.limiter(Limit{Rates: rates(c.rate), Window: c.window}), 0
				for time.Since(tl.start) < c.span {
					if p := tl.take(l, costing(1)); p.OK {
						admitted++
					} else {
						time.Sleep(p.Refusal.RetryAfter)
					}
				}
				if admitted != c.want {
					tl.Errorf("%d admitted, want %d", admitted, c.want)
				}
			})
		})
	}
}

func TestARefusalDrainsNothing(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/1m")})
		tl.offer(l, 1, 1)
		tl.offer(l, 1, 0, costing(10))
		tl.offer(l, 10, 9)
	})
}

func TestWindowsAreAllOrNothing(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("20/1m", "50/10m")})
		for round, want := range []int{20, 20, 10, 0} {
			tl.at(time.Duration(round) * 61 * time.Second)
			tl.offer(l, 30, want)
			if used := tl.usage(l, "api", "").Rates[0].Used; used != int64(want) {
				tl.Fatalf("round %d: the minute counts %d, want %d", round, used, want)
			}
		}
	})
}

func TestWrongNeedsAreRefusedByName(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/1s")})
		for _, c := range []struct {
			needs []Need
			is    error
			says  string
		}{
			{[]Need{costing(-1)}, ErrInvalidNeed, `limit "api": the cost -1 is negative`},
			{[]Need{costing(11)}, ErrCostTooHigh, `limit "api" admits at most 10 at once, and the cost is 11`},
			{[]Need{{Limit: "api"}, {Limit: "typo"}}, ErrInvalidNeed, `no limit is named "typo"`},
			{[]Need{{Limit: "api"}, {Limit: "api"}}, ErrInvalidNeed, "named twice"},
			{[]Need{{Limit: "api", Key: strings.Repeat("k", MaxKeyBytes+1)}}, ErrInvalidNeed, "513 bytes"},
			{nil, ErrInvalidNeed, "has 0"},
		} {
			if p, err := l.Wait(tl.Context(), c.needs...); p.OK || !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.says) {
				tl.Errorf("got %v, want an error that says %s", err, c.says)
			}
		}
		tl.offer(l, 11, 10)
	})
}

func TestStackedLimitsTakeFromAllOrNone(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiterOf(map[string]Limit{"tenant": {Rates: rates("5/1m")}, "shared": {Rates: rates("10/1m")}})
		shared := Need{Limit: "shared"}
		if p := tl.offer(l, 8, 5, shared, Need{Limit: "tenant", Key: "a"}); p.Refusal.Limit != "tenant" || p.Refusal.Key != "a" {
			tl.Errorf("refused by %+v", p.Refusal)
		}
		tl.offer(l, 5, 5, shared, Need{Limit: "tenant", Key: "b"})
		tl.offer(tl.limiterOf(map[string]Limit{"tenant": {Rates: rates("5/1m")}, "shared": {Rates: rates("10/1m")}}),
			3, 0, Need{Limit: "tenant", Key: "c"}, shared)
		tl.at(time.Second)
		if used := tl.usage(l, "tenant", "c").Rates[0].Used; used != 0 {
			tl.Errorf("a refused tenant was charged %d", used)
		}
	})
}

func TestCalendarWindowsFollowTheirZone(t *testing.T) {
	for _, c := range []struct {
		rate, zone, from string
		lasts            time.Duration
	}{
		{"2/day", "America/Los_Angeles", "2027-03-14T08:00:00Z", 23 * time.Hour},
		{"2/day", "America/Los_Angeles", "2027-11-07T07:00:00Z", 25 * time.Hour},
		{"2/day", "America/Santiago", "2027-09-04T04:00:00Z", 24 * time.Hour}, // the next midnight is skipped
		{"2/week", "", "2027-01-04T00:00:00Z", 7 * 24 * time.Hour},
		{"2/month", "Europe/Berlin", "2027-02-28T23:00:00Z", 31*24*time.Hour - time.Hour},
		{"2/3mo", "", "2027-02-01T00:00:00Z", 59 * 24 * time.Hour},
	} {
		t.Run(c.rate+c.from, func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				from, err := time.Parse(time.RFC3339, c.from)
				tl.must(err)
				l := tl.limiter(Limit{Rates: rates(c.rate), Window: Fixed, Timezone: c.zone})
				l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Skew: time.Until(from)})
				tl.near(tl.offer(l, 3, 2).Refusal.RetryAfter, c.lasts)
				for at, want := range []int{0, 2} {
					l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Skew: from.Sub(tl.start) + c.lasts - 2*time.Second})
					l.core().AnnounceEverything()
					tl.at(time.Duration(at+1) * time.Second)
					tl.offer(l, 3, want)
				}
			})
		})
	}
}

func TestABucketBurstsAndThenKeepsItsPace(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: []Rate{{Count: 1, Per: time.Second, Window: Bucket, Burst: 5}, {Count: 12, Per: 24 * time.Hour, Window: Fixed}}})
		tl.near(tl.offer(l, 6, 5).Refusal.RetryAfter, time.Second)
		tl.at(2100 * ms)
		tl.offer(l, 6, 2)
		tl.at(time.Minute)
		tl.offer(l, 6, 5)
		tl.at(2 * time.Minute)
		tl.near(tl.offer(l, 1, 0).Refusal.RetryAfter, 24*time.Hour-2*time.Minute)
	})
}

func TestMarginLengthensTheWindow(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		tl.near(tl.offer(tl.limiter(Limit{Rates: rates("1/s"), Margin: 300 * ms}), 2, 1).Refusal.RetryAfter, 1300*ms)
	})
}

func TestKeysAreApartWhateverTheyHold(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("1/1m"), Overrides: map[string]Override{"{a}": {Rates: rates("3/1m")}}})
		for key, want := range map[string]int{"": 1, "a": 1, "{a}": 3, "a}:slots": 1, "%7Ba%7D": 1, "a b": 1, "a+b": 1, "\x00\xff": 1} {
			tl.offer(l, 4, want, Need{Limit: "api", Key: key})
		}
	})
}

func TestSettlingRefundsAndCharges(t *testing.T) {
	for _, limit := range []Limit{{Window: Sliding}, {Window: Fixed}, {Window: Bucket, Burst: 100}} {
		t.Run(string(limit.Window), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				limit.Rates = rates("100/day")
				l := tl.limiter(limit)
				tl.offer(l, 2, 1, costing(60))
				first := tl.offer(l, 1, 1, costing(40))
				tl.at(5 * time.Second)
				tl.must(first.Settle(tl.Context(), "api", 10))
				tl.must(first.Settle(tl.Context(), "api", 10))
				tl.offer(l, 1, 0, costing(31))
				second := tl.offer(l, 1, 1, costing(30))
				tl.must(second.Settle(tl.Context(), "api", 50))
				if u := tl.usage(l, "api", "").Rates[0]; u.Used != 120 || u.Remaining != 0 {
					tl.Errorf("got %+v, want 120 used and none left", u)
				}
			})
		})
	}
}

func TestStartExchangesAnExpiredToken(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("1/10s")})
		p := tl.offer(l, 1, 1)
		tl.at(4 * time.Second)
		tl.must(p.Start(tl.Context()))
		l.core().AnnounceEverything()
		tl.near(tl.offer(l, 1, 0).Refusal.RetryAfter, 10*time.Second)

		tl.at(15 * time.Second)
		p = tl.offer(l, 1, 1)
		tl.at(26 * time.Second)
		tl.offer(l, 1, 1)
		if err := p.Start(tl.Context()); p.OK || !errors.As(err, new(*LimitedError)) {
			tl.Errorf("a token that had passed to another caller gave %v", err)
		}
	})
}

func TestAReservedTokenCountsFromItsRequest(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l, needs := tl.limiter(Limit{Rates: rates("2/10s")}), []limit.Need{{Limit: "api", Cost: 1}}
		task := l.core().AdmitBatch(tl.Context(), admit.Batch{Tasks: []admit.TaskNeeds{{Needs: needs, Allowance: needs[0]}}})[0].Admission
		for _, at := range []time.Duration{0, 8 * time.Second} {
			tl.at(at)
			request, _, err := l.core().AdmitRequest(admit.NewContext(tl.Context(), task), needs, time.Now())
			if err != nil || !request.Admitted() {
				tl.Fatalf("the request at %s was not admitted: %v", at, err)
			}
		}
		tl.at(11 * time.Second)
		tl.offer(l, 2, 1)
	})
}

func TestLightCallersDoNotStarveAHeavyOne(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("10/1s"), Window: Bucket, Burst: 10}
		light, heavy := tl.limiter(limit), tl.limiter(limit)
		tl.offer(light, 10, 10)
		admitted := make(chan time.Duration, 1)
		go func() {
			if _, err := heavy.Wait(tl.Context(), costing(8)); err == nil {
				admitted <- time.Since(tl.start)
			}
		}()
		for len(admitted) == 0 {
			if time.Since(tl.start) > 3*time.Second {
				tl.Fatal("the heavy caller is still waiting")
			}
			tl.take(light, costing(1))
			time.Sleep(10 * ms)
		}
	})
}

func TestForecastMatchesABacklog(t *testing.T) {
	for _, limit := range []Limit{{Window: Sliding}, {Window: Fixed}, {Window: Bucket}, {Window: Bucket, Burst: 7}} {
		t.Run(string(limit.Window), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				limit.Rates = rates("10/10s")
				l := tl.limiter(limit)
				tl.offer(l, 1, 1)
				tl.at(3 * time.Second)
				forecast, err := l.Forecast(tl.Context(), costing(45))
				tl.must(err)
				for range 45 {
					_, err := l.Wait(tl.Context(), costing(1))
					tl.must(err)
				}
				if took := time.Since(tl.start) - 3*time.Second; (took - forecast).Abs() > took/50 {
					tl.Errorf("forecast %s, took %s", forecast, took)
				}
			})
		})
	}
}
