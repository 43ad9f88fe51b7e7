package throttle

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// secretLimit is an API that sends bare 429s beyond a limit which it does not publish.
type secretLimit struct {
	window Window
	per    time.Duration
	count  func(at time.Duration) int64

	accepted []time.Duration // a time for each token
	level    float64
	lastAt   time.Duration
}

func (a *secretLimit) accepts(at time.Duration, cost int64) bool {
	count, from := a.count(at), at-a.per+1
	if a.window == Fixed {
		from = (at + a.per/3).Truncate(a.per) - a.per/3
	}
	first, _ := slices.BinarySearch(a.accepted, from)
	used := float64(len(a.accepted) - first)
	if a.window == Bucket {
		a.level, a.lastAt = max(0, min(a.level, float64(count))-float64(count)*float64(at-a.lastAt)/float64(a.per)), at
		used = a.level
	}
	if used+float64(cost) > float64(count) {
		return false
	}
	a.level += float64(cost)
	for range cost {
		a.accepted = append(a.accepted, at)
	}
	return true
}

func steady(count int64) func(time.Duration) int64 { return func(time.Duration) int64 { return count } }

type apiCall struct {
	at       time.Duration
	cost     int64
	accepted bool
}

type apiCalls []apiCall

// between gives the tokens accepted in a span, and the share of calls refused.
func (calls apiCalls) between(from, to time.Duration) (accepted, refusedShare float64) {
	var all, refused float64
	for _, c := range calls {
		if c.at >= from && c.at < to {
			if all++; c.accepted {
				accepted += float64(c.cost)
			} else {
				refused++
			}
		}
	}
	return accepted, refused / all
}

// saturate calls an API as fast as a limit allows, from three processes in turn, with replies that take 10 ms.
func (tl timeline) saturate(limit Limit, span time.Duration, cost func() int64, accepts func(time.Duration, int64) bool) apiCalls {
	return tl.saturateWithWaits(limit, span, 0, cost, accepts)
}

// saturateWithWaits is for an API that names a wait in each refusal. It fails the test if a call is admitted during one.
func (tl timeline) saturateWithWaits(limit Limit, span, wait time.Duration, cost func() int64, accepts func(time.Duration, int64) bool) (calls apiCalls) {
	redistest.Require(tl.T) // the embedded store is too slow for so many calls
	processes := []*Limiter{tl.limiter(limit), tl.limiter(limit), tl.limiter(limit)}
	var replies sync.WaitGroup
	defer replies.Wait()
	for next := cost(); time.Since(tl.start) < span; {
		p := tl.take(processes[len(calls)/16%len(processes)], costing(next))
		if !p.OK {
			time.Sleep(p.Refusal.RetryAfter)
			continue
		}
		call := apiCall{at: time.Since(tl.start), cost: next}
		call.accepted = accepts(call.at, call.cost)
		calls, next = append(calls, call), cost()
		if !call.accepted {
			replies.Go(func() {
				time.Sleep(10*ms + 1) // never at the same moment as a call, so that every run goes alike
				_ = p.Pushback(tl.Context(), "", wait)
			})
		}
		time.Sleep(ms)
	}
	tl.expectNoCallDuring(wait, calls)
	return calls
}

// expectNoCallDuring allows 10 ms for each refusal to arrive, and 50 ms for the other processes to hear of it.
func (tl timeline) expectNoCallDuring(wait time.Duration, calls apiCalls) {
	for i, refused := range calls {
		for j := i + 1; !refused.accepted && j < len(calls) && calls[j].at < refused.at+wait; j++ {
			if calls[j].at > refused.at+60*ms {
				tl.Errorf("a call was admitted at %s, during the wait named at %s", calls[j].at, refused.at)
			}
		}
	}
}

func one() int64 { return 1 }

func (tl timeline) expectUse(calls apiCalls, from, to time.Duration, offered, leastUse, mostRefused float64) {
	tl.Helper()
	accepted, refused := calls.between(from, to)
	tl.Logf("from %s to %s: %.1f%% used, %.1f%% refused", from, to, 100*accepted/offered, 100*refused)
	if accepted < leastUse*offered || refused > mostRefused {
		tl.Errorf("want at least %.0f%% used and at most %.1f%% refused", 100*leastUse, 100*mostRefused)
	}
}

func TestAKeyFollowsALimitThatChanges(t *testing.T) {
	const phase = 30 * time.Second
	counts := []int64{60, 20, 90, 90}
	for _, window := range []Window{Sliding, Fixed, Bucket} {
		t.Run(string(window), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				api := secretLimit{window: window, per: time.Second, count: func(at time.Duration) int64 { return counts[at/phase] }}
				calls := tl.saturate(Limit{Rates: rates("120/s")}, 3*phase, one, api.accepts)
				tl.expectUse(calls, 0, 3*phase, 30*170, 0.8, 0.03)
				for i, count := range counts[:3] {
					tl.expectUse(calls, time.Duration(i)*phase, time.Duration(i+1)*phase, 30*float64(count), 0.65, 0.15)
				}
			})
		})
	}
}

func TestAKeySettlesJustUnderASteadyLimit(t *testing.T) {
	for _, c := range []struct {
		declared    string
		count       int64
		per         time.Duration
		heaviest    int64
		periods     time.Duration
		use, refuse float64
	}{
		{"120/s", 60, time.Second, 1, 60, 0.9, 0.015},
		{"240/min", 120, time.Minute, 1, 16, 0.8, 0.05},
		{"300/h", 100, time.Hour, 1, 16, 0.8, 0.05},
		{"20000/min", 8000, time.Minute, 160, 16, 0.8, 0.06},
	} {
		for _, window := range []Window{Sliding, Fixed, Bucket} {
			t.Run(fmt.Sprint(c.count, " in ", c.per, " ", window), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					random := rand.New(rand.NewPCG(1, 2))
					api := secretLimit{window: window, per: c.per, count: steady(c.count)}
					span := c.periods * c.per
					calls := tl.saturate(Limit{Rates: rates(c.declared)}, span, func() int64 { return 1 + random.Int64N(c.heaviest) }, api.accepts)
					tl.expectUse(calls, span/2, span, float64(c.count)*float64(c.periods)/2, c.use, c.refuse)
				})
			})
		}
	}
}

func TestAShortLimitBehindALongQuotaIsLearntAtItsOwnScale(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		api := secretLimit{window: Sliding, per: time.Second, count: steady(20)}
		calls := tl.saturate(Limit{Rates: rates("5000/h")}, time.Minute, one, api.accepts)
		tl.expectUse(calls, 30*time.Second, time.Minute, 600, 0.85, 0.04)
	})
}

func TestALimitIsUsedThoughEachRefusalCostsAWholeSecond(t *testing.T) {
	for _, c := range []struct {
		declared string
		count    int64
	}{{"4/s", 2}, {"50/s", 25}, {"200/s", 15}, {"5000/h", 20}} {
		t.Run(fmt.Sprint(c.count, " of ", c.declared), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				api := secretLimit{window: Sliding, per: time.Second, count: steady(c.count)}
				calls := tl.saturateWithWaits(Limit{Rates: rates(c.declared)}, time.Minute, time.Second, one, api.accepts)
				tl.expectUse(calls, 20*time.Second, time.Minute, 40*float64(c.count), 0.85, 0.03)
			})
		})
	}
}

func TestARateThatIsHeldAfterANamedWaitRisesInTheEnd(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		api := secretLimit{window: Sliding, per: time.Second, count: func(at time.Duration) int64 { return 20 + 20*min(int64(at/(15*time.Second)), 1) }}
		calls := tl.saturateWithWaits(Limit{Rates: rates("40/s")}, time.Minute, time.Second, one, api.accepts)
		tl.expectUse(calls, 55*time.Second, time.Minute, 5*40, 0.9, 0)
	})
}

func TestALearntRateOutlastsASpellOfRefusalsThatNameAWait(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		api := secretLimit{window: Sliding, per: time.Second, count: steady(20)}
		calls := tl.saturateWithWaits(Limit{Rates: rates("40/s")}, 50*time.Second, time.Second, one, func(at time.Duration, cost int64) bool {
			return (at < 15*time.Second || at > 40*time.Second) && api.accepts(at, cost)
		})
		tl.expectUse(calls, 42*time.Second, 50*time.Second, 8*20, 0.8, 0.03)
	})
}

func TestCallsOfDifferentCostsUseALimitOnCalls(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Second} {
		t.Run(wait.String(), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				api, n := secretLimit{window: Sliding, per: time.Second, count: steady(10)}, 0
				everySixthIsHeavy := func() int64 { n++; return []int64{5, 1, 1, 1, 1, 1}[n%6] }
				calls := tl.saturateWithWaits(Limit{Rates: rates("50/s")}, time.Minute, wait, everySixthIsHeavy,
					func(at time.Duration, _ int64) bool { return api.accepts(at, 1) })
				for i := range calls {
					calls[i].cost = 1
				}
				tl.expectUse(calls, 20*time.Second, time.Minute, 40*10, 0.85, 0.05)
			})
		})
	}
}

func TestHeavyAndLightWaitersTakeTurnsAtALearntRateAndLoseNoneOfIt(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		const span, learntRate = 5 * time.Second, 20
		limit := Limit{Rates: rates("40/s")}
		tl.teach(tl.limiter(limit), costing(1))
		ctx, cancel := context.WithTimeout(tl.Context(), span)
		defer cancel()
		var tokens [2]int64
		var waiters sync.WaitGroup
		for i, cost := range []int64{1, 3} {
			l := tl.limiter(limit)
			waiters.Go(func() {
				for _, err := l.Wait(ctx, costing(cost)); err == nil; _, err = l.Wait(ctx, costing(cost)) {
					tokens[i] += cost
				}
			})
		}
		waiters.Wait()
		if half := learntRate * span.Seconds() / 2; float64(min(tokens[0], tokens[1])) < 0.85*half {
			tl.Errorf("the light and the heavy waiter got %v tokens, want about %.0f each", tokens, half)
		}
	})
}

func TestRefusalsThatSlowingDownDoesNotHelpArePutUpWith(t *testing.T) {
	for _, c := range []struct {
		oneIn int
		use   float64
	}{{10, 0.5}, {100, 0.8}} {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(c.oneIn, "-", seed), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					random, n := rand.New(rand.NewPCG(seed, 3)), 0
					calls := tl.saturate(Limit{Rates: rates("50/s")}, time.Minute, one, func(time.Duration, int64) bool {
						if n++; seed == 0 {
							return n%c.oneIn != 0
						}
						return random.IntN(c.oneIn) != 0
					})
					tl.expectUse(calls, 0, time.Minute, 60*50, c.use, 0.15)
				})
			})
		}
	}
}

func TestOneIsolatedRefusalTeachesNothing(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		n := 0
		calls := tl.saturate(Limit{Rates: rates("100/s")}, 10*time.Second, one, func(time.Duration, int64) bool { n++; return n != 150 })
		tl.expectUse(calls, 5*time.Second, 10*time.Second, 500, 0.95, 0)
	})
}

// teach makes a key learn a rate, by two refusals with an accepted call between them.
func (tl timeline) teach(l *Limiter, needs ...Need) {
	for round := range 2 {
		for _, need := range needs {
			for range round {
				tl.offer(l, 1, 1, need)
			}
		}
		time.Sleep(300 * ms)
		for _, need := range needs {
			tl.pushedBack(tl.offer(l, 1, 1, need).Pushback(tl.Context(), "", 0))
		}
		time.Sleep(1100 * ms)
	}
}

func TestEachOfAThousandKeysLearnsForItselfUntilAReset(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		limit := Limit{Rates: rates("10/s")}
		var refused []Need
		for i := range 1000 {
			refused = append(refused, Need{Limit: "api", Key: fmt.Sprint(i), Pushback: true}) // or the whole limit would be blamed
		}
		tl.teach(tl.limiter(limit), refused...)
		restarted := tl.limiter(limit)
		tl.offer(restarted, 10, 10, Need{Limit: "api", Key: "never refused"})
		for _, need := range refused[:20] {
			tl.offer(restarted, 10, 1, need)
		}
		states, err := restarted.APIStates(tl.Context())
		if err != nil || len(states) != 100 || states[0].LearntRate < 4 || states[0].LearntRate > 6 {
			tl.Fatalf("got %d states, the first %+v, and %v", len(states), states[:min(len(states), 1)], err)
		}
		tl.must(restarted.Reset(tl.Context(), "api", ""))
		time.Sleep(2 * time.Second)
		for _, need := range refused[490:510] {
			tl.offer(restarted, 11, 10, need)
		}
		if states, err := restarted.APIStates(tl.Context()); err != nil || len(states) != 0 {
			tl.Errorf("after the reset got %d states, %v", len(states), err)
		}
	})
}

func TestAnExplicitWaitOutranksALearntRate(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/s")})
		tl.teach(l, costing(1))
		tl.near(tl.pushedBack(tl.offer(l, 1, 1).Pushback(tl.Context(), "", time.Minute)).RetryAfter, time.Minute)
		time.Sleep(59 * time.Second)
		tl.offer(l, 1, 0)
		time.Sleep(2 * time.Second)
		tl.offer(l, 10, 1)
	})
}

func TestWithoutAdaptNothingIsLearnt(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/s"), Adapt: new(false)})
		tl.teach(l, costing(1))
		time.Sleep(5 * time.Second)
		tl.offer(l, 11, 10)
	})
}

func TestRefusalsFarApartAreNoRun(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("10/s")})
		tl.teach(l, costing(1))
		time.Sleep(8 * time.Minute)
		if wait := tl.pushedBack(tl.offer(l, 1, 1).Pushback(tl.Context(), "", 0)).RetryAfter; wait > time.Second {
			tl.Errorf("the key pauses for %s", wait)
		}
	})
}
