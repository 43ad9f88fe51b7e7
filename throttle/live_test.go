package throttle

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/clocktest"
)

func TestLiveChangesKeepWhatWasSpent(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("10/1h")}
		operator, running := tl.limiter(limit), tl.limiter(limit)
		tl.offer(running, 30, 10)
		tl.must(operator.Set(tl.Context(), "api", "", Override{Rates: rates("15/1h")}))
		tl.at(time.Second)
		tl.offer(running, 20, 5)
		restarted := tl.limiter(limit)
		tl.offer(restarted, 1, 0)
		tl.must(operator.Set(tl.Context(), "api", "", Override{Rates: rates("4/1h")}))
		tl.at(2 * time.Second)
		if u := tl.usage(restarted, "api", ""); !u.Live || u.Rates[0].Count != 4 || u.Rates[0].Used != 15 || u.Rates[0].Remaining != 0 {
			tl.Errorf("got %+v", u)
		}
	})
}

func TestTheMoreSpecificValueWins(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("1/day"), Window: Fixed, Timezone: "Asia/Tokyo", Overrides: map[string]Override{
			"file": {Rates: rates("3/day")}, "both": {Rates: rates("3/day")}, "slots": {Concurrency: 7},
		}})
		tl.must(l.Set(tl.Context(), "api", "", Override{Rates: rates("2/day")}))
		tl.must(l.Set(tl.Context(), "api", "both", Override{Rates: rates("4/day")}))
		expect := func(counts map[string]int64) {
			tl.Helper()
			for key, count := range counts {
				want := Rate{Count: count, Per: 24 * time.Hour, Window: Fixed, Timezone: "Asia/Tokyo"}
				if got := l.InForce("api", key).Rates; len(got) != 1 || got[0] != want {
					tl.Errorf("key %q has %#v, want %#v", key, got, want)
				}
			}
		}
		expect(map[string]int64{"other": 2, "slots": 2, "file": 3, "both": 4})
		tl.must(l.Reset(tl.Context(), "api", ""))
		tl.must(l.Reset(tl.Context(), "api", "both"))
		expect(map[string]int64{"other": 1, "slots": 1, "file": 3, "both": 3})
	})
}

func TestAnOperatorsPauseHoldsUntilItEnds(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit, a, b := Limit{Rates: rates("1000/1m")}, Need{Limit: "api", Key: "a"}, Need{Limit: "api", Key: "b"}
		operator, l := tl.limiter(limit), tl.limiter(limit)
		tl.offer(l, 40, 40, a)
		tl.must(operator.Pause(tl.Context(), "api", "a", 0))
		tl.must(operator.Pause(tl.Context(), "api", "", 5*time.Second))
		tl.at(time.Second)
		tl.near(tl.offer(l, 1, 0, b).Refusal.RetryAfter, 4*time.Second)
		tl.at(5 * time.Second)
		tl.offer(l, 1, 1, b)
		if reason := tl.offer(l, 1, 0, a).Refusal.Reason; reason != ReasonOperator {
			tl.Errorf("the reason is %q", reason)
		}
		tl.must(operator.Resume(tl.Context(), "api", "a"))
		tl.at(6 * time.Second)
		tl.offer(l, 1, 1, a)
		tl.at(7 * time.Second)
		tl.offer(l, 1, 1, b)
		if left := tl.rdb.HKeys(tl.Context(), "sluice:v1:live").Val(); slices.ContainsFunc(left, func(field string) bool { return strings.HasPrefix(field, "pause:") }) {
			tl.Errorf("pauses that have ended are still stored: %v", left)
		}
	})
}

func TestTwoVersionsOfALimitShareOneCount(t *testing.T) {
	for _, texts := range [][]string{{"40/1m", "60/1m"}, {"40/1m", "10/10s"}, {"5/2s", "100/1m"}} {
		t.Run(texts[1], func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				declared := rates(texts...)
				versions := []*Limiter{tl.limiter(Limit{Rates: declared[:1]}), tl.limiter(Limit{Rates: declared[1:]})}
				var admitted []time.Time
				for step := range 600 {
					tl.at(time.Duration(step) * 150 * ms)
					if !tl.take(versions[step%2], costing(1)).OK {
						continue
					}
					admitted = append(admitted, time.Now())
					rate := declared[step%2]
					if earlier := len(admitted) - 1 - int(rate.Count); earlier >= 0 && time.Since(admitted[earlier]) < rate.Per {
						tl.Fatalf("at step %d, %s admitted a call that both versions' calls put over it", step, rate)
					}
				}
				if len(admitted) < 80 {
					tl.Errorf("only %d admitted", len(admitted))
				}
			})
		})
	}
}

func TestANewPeriodStartsFromWhatWasSpent(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/1m")})
		tl.offer(l, 11, 10)
		tl.at(time.Second)
		tl.must(l.Set(tl.Context(), "api", "", Override{Rates: rates("12/1h")}))
		tl.offer(l, 12, 2)
	})
}

func TestABriefChangeLeavesAQuotaItsMidnight(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("100/day"), Window: Fixed})
		tl.offer(l, 1, 1)
		l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Skew: 20 * time.Hour})
		tl.must(l.Set(tl.Context(), "api", "", Override{Rates: rates("5/s")}))
		tl.offer(l, 1, 1)
		tl.must(l.Reset(tl.Context(), "api", ""))
		tl.at(0) // so that prefetched tokens are back
		tl.offer(l, 100, 98)
		l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Skew: 24 * time.Hour})
		tl.at(2 * time.Second)
		tl.offer(l, 101, 100)
	})
}

func TestASurvivorRestoresWhatRedisLost(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit, idle := Limit{Rates: rates("10/day"), Window: Fixed}, Need{Limit: "api", Key: "idle"}
		survivor := tl.limiter(limit)
		tl.must(survivor.Pause(tl.Context(), "api", "held", 0))
		for step := range 7 {
			tl.at(time.Duration(step) * time.Second)
			tl.offer(survivor, 1, 1)
			tl.offer(survivor, 1, 1, idle)
		}
		tl.must(tl.rdb.FlushAll(tl.Context()).Err())
		tl.at(time.Minute)
		tl.offer(survivor, 10, 0)
		tl.at(time.Minute + 2*time.Second)
		tl.offer(survivor, 10, 3)
		tl.at(2 * time.Minute)
		newcomer := tl.limiter(limit)
		tl.offer(newcomer, 10, 3, idle)
		tl.offer(newcomer, 1, 0, Need{Limit: "api", Key: "held"})
	})
}

func TestALostQuotaWaitsForTheNewestCount(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("10/day")}
		early, late := tl.limiter(limit), tl.limiter(limit)
		tl.offer(early, 1, 1)
		tl.at(time.Second)
		tl.offer(late, 9, 9)
		for _, lostAt := range []time.Duration{time.Minute, 2 * time.Minute} {
			tl.at(lostAt)
			tl.must(tl.rdb.Del(tl.Context(), early.core().Limit("api").Key("").RedisKey).Err())
			tl.offer(early, 5, 0)
			tl.at(lostAt + 500*time.Millisecond)
			tl.offer(late, 5, 0)
			tl.at(lostAt + 5*time.Second)
			tl.offer(early, 5, 0)
			tl.expectUsed(early, "", 10)
		}
	})
}

func TestASecondLossIsNoticedWithNoTakeBetween(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/day")})
		tl.offer(l, 10, 10)
		tl.must(tl.rdb.FlushAll(tl.Context()).Err())
		tl.at(time.Minute)
		tl.offer(l, 1, 1, Need{Limit: "api", Key: "other"})
		tl.at(2 * time.Minute)
		tl.expectUsed(l, "", 10)
		tl.must(tl.rdb.Del(tl.Context(), l.core().Limit("api").Key("").RedisKey).Err())
		tl.offer(l, 5, 0)
	})
}
