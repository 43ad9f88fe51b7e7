package throttle

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/clocktest"
)

func planLimit() Limit {
	return Limit{
		Rates:     rates("5/1h"),
		Tiers:     map[string]Override{"pro": {Rates: rates("20/1h"), Weight: 4}},
		Overrides: map[string]Override{"heavy": {Weight: 10}, "capped": {Rates: rates("2/1h")}},
	}
}

func inTier(key, tier string) Need { return Need{Limit: "api", Key: key, Tier: tier} }

func TestALaterTaskOfALowerTierDoesNotShutOutAHeavyOne(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(planLimit())
		heavy, light := limit.Need{Limit: "api", Key: "a", Tier: "pro", Cost: 8}, limit.Need{Limit: "api", Key: "a"}
		tasks := []admit.TaskNeeds{{Needs: []limit.Need{heavy}}, {Needs: []limit.Need{light}}, {Needs: []limit.Need{light}}}
		verdicts := l.core().AdmitBatch(tl.Context(), admit.Batch{Party: "workers", Tasks: tasks})
		if verdicts[0].Admission == nil {
			tl.Fatalf("the first task fits its tier, and got %+v", verdicts[0])
		}
		verdicts[0].Admission.Cancel()
		for _, later := range verdicts[1:] {
			if !later.Refusal.Refused() || later.Refusal.RetryAfter > ms {
				tl.Errorf("a later task got %+v, want it asked again at once", later)
			}
		}
	})
}

func TestATierGivesWhatTheKeysOverrideLeavesOut(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l, other := tl.limiter(planLimit()), tl.limiter(planLimit())
		for _, c := range []struct {
			key, tier string
			admitted  int
			weight    float64
		}{{"plain", "", 5, 0}, {"paying", "pro", 20, 4}, {"heavy", "pro", 20, 10}, {"capped", "pro", 2, 4}, {"lost", "gold", 5, 0}} {
			tl.offer(l, 25, c.admitted, inTier(c.key, c.tier))
			if u := tl.usage(other, "api", c.key); u.Tier != c.tier || u.Weight != c.weight || u.Rates[0].Count != int64(c.admitted) {
				t.Errorf("another process reads %q as %+v, want %+v", c.key, u, c)
			}
		}
	})
}

func TestWhatAKeySpentStaysSpentInAnotherTier(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(planLimit())
		tl.offer(l, 9, 5, inTier("a", ""))
		tl.offer(l, 30, 15, inTier("a", "pro"))
		tl.offer(l, 4, 4, inTier("b", "pro"))
		tl.at(time.Second) // prefetched tokens go back
		tl.offer(l, 9, 1, inTier("b", ""))
	})
}

func TestWaitersFollowTheirKeysNewTier(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(planLimit())
		tl.offer(l, 5, 5, inTier("a", ""))
		var waiters sync.WaitGroup
		for i, tier := range []string{"", "", "pro"} {
			tl.at(time.Duration(i) * time.Second)
			waiters.Go(func() {
				if _, err := l.Wait(tl.Context(), inTier("a", tier)); err != nil {
					t.Error(err)
				}
			})
		}
		waiters.Wait()
		tl.near(time.Since(tl.start), 2*time.Second)
	})
}

func TestAnUnknownTierIsWarnedOfOnce(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		var log bytes.Buffer
		l, err := New(tl.rdb, Config{Limits: map[string]Limit{"api": planLimit()}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		tl.must(err)
		defer l.Close()
		l.core().Simulate(clocktest.Clock{Start: time.Now()})
		for i := range 20 {
			tl.offer(l, 1, 1, inTier(strconv.Itoa(i), []string{"gold", "pro"}[i%2]))
		}
		if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "tier=gold") {
			t.Errorf("want one warning, about gold; got %q", text)
		}
	})
}

func TestATierChangesLiveForAllItsKeys(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l, operator := tl.limiter(planLimit()), tl.limiter(planLimit())
		tl.offer(l, 25, 20, inTier("a", "pro"))
		tl.must(operator.SetTier(tl.Context(), "api", "pro", Override{Rates: rates("30/1h")}))
		tl.must(operator.SetTier(tl.Context(), "api", "gold", Override{Rates: rates("8/1h")}))
		tl.at(2 * time.Second)
		tl.offer(l, 25, 10, inTier("a", "pro"))
		tl.offer(l, 40, 30, inTier("heavy", "pro"))
		tl.offer(l, 25, 8, inTier("b", "gold"))
		tl.must(operator.ResetTier(tl.Context(), "api", "pro"))
		if pro := overrideOf(operator.core().RulesOf("api").ByTier["pro"]); pro.Rates[0].Count != 20 || pro.Weight != 4 {
			t.Errorf("after a reset the tier is %+v", pro)
		}
	})
}

func TestASetKeepsWhatItDoesNotName(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("5/1h")})
		for _, o := range []Override{{Rates: rates("10/1h")}, {Mode: Observe}, {Reserve: new(0.2)}, {Rates: rates("20/1h")}} {
			tl.must(l.Set(tl.Context(), "api", "", o))
		}
		if o := l.InForce("api", ""); o.Rates[0].Count != 20 || o.Mode != Observe || *o.Reserve != 0.2 {
			t.Errorf("in force: %+v", o)
		}
	})
}

func TestBadWeightsReservesAndModesAreRefusedByName(t *testing.T) {
	tier := func(o Override) map[string]Override { return map[string]Override{"free": o} }
	for want, l := range map[string]Limit{
		`tier "free": weight: -1 is not`:                        {Rates: rates("9/s"), Tiers: tier(Override{Weight: -1})},
		`override "free": weight: NaN is not`:                   {Rates: rates("9/s"), Overrides: tier(Override{Weight: math.NaN()})},
		`reserve: 100% is not`:                                  {Rates: rates("9/s"), Reserve: 1},
		`reserve: 2000% is not`:                                 {Rates: rates("9/s"), Reserve: 20},
		`10% of 9/1s leaves no whole token for urgent calls`:    {Rates: rates("9/s"), Reserve: 0.1},
		`95% of 9/1s leaves no whole token for the other calls`: {Rates: rates("9/s"), Reserve: 0.95},
		`20% of a burst of 1 leaves no whole token`:             {Rates: rates("99/s"), Window: Bucket, Reserve: 0.2},
		`20% of a concurrency of 4 leaves no whole slot`:        {Concurrency: 4, Reserve: 0.2},
		`tier "free": reserve: 20% of 2/1s`:                     {Rates: rates("9/s"), Reserve: 0.2, Tiers: tier(Override{Rates: rates("2/s")})},
		`mode: "watch" is not`:                                  {Rates: rates("9/s"), Mode: "watch"},
		`tier "free": mode: only a whole limit`:                 {Rates: rates("9/s"), Tiers: tier(Override{Mode: Observe})},
		`tiers: a name must have 1 to 64 bytes, and one has 0`:  {Rates: rates("9/s"), Tiers: map[string]Override{"": {Weight: 1}}},
	} {
		if err := l.Validate(); !errors.As(err, new(*FieldError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALiveReserveThatATierCannotKeepIsRefused(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("100/s"), Tiers: map[string]Override{"free": {Rates: rates("2/s")}}})
		if err := l.Set(tl.Context(), "api", "", Override{Reserve: new(0.2)}); err == nil || !strings.Contains(err.Error(), `tier "free": reserve`) {
			t.Errorf("got %v", err)
		}
	})
}
