package throttle

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// farTrip is so long that a caller who waits takes its tokens more than 100 ms before they open.
const farTrip = 40 * ms

// farFleet is limiters on one store in simulated time, which hear each other's announcements.
type farFleet struct {
	*testing.T
	store  *redis.Client
	limits map[string]Limit
}

func inFarFleet(t *testing.T, declared Limit, test func(farFleet)) {
	redistest.InBubble(t, func(t *testing.T) { test(farFleet{t, redistest.Simulated(t), map[string]Limit{"api": declared}}) })
}

func (f farFleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// limiter gives one that has learnt its distance.
func (f farFleet) limiter(trip time.Duration) *Limiter {
	l, err := New(redistest.Delayed(f.T, f.store, trip), Config{Limits: f.limits, Logger: slog.New(slog.DiscardHandler)})
	f.must(err)
	f.Cleanup(l.Close)
	for range 8 {
		_, err := l.Usage(f.Context(), "api", "other")
		f.must(err)
	}
	return l
}

func (f farFleet) take(l *Limiter, need Need) *Permit {
	f.Helper()
	p, err := l.Take(f.Context(), need)
	if f.must(err); !p.OK {
		f.Fatalf("%+v was refused: %+v", need, p.Refusal)
	}
	return &p
}

// waitBehind has so many callers wait at a key whose window has just been filled, and returns once they have taken
// their tokens ahead. The channel then gives the time at which each was admitted.
func (f farFleet) waitBehind(l *Limiter, callers int) <-chan time.Time {
	admitted := make(chan time.Time, callers)
	for range callers {
		go func() {
			_, err := l.Wait(f.Context(), costing(1))
			if err != nil {
				f.Error(err)
			}
			admitted <- time.Now()
		}()
	}
	time.Sleep(500 * ms)
	for line := l.core().Limit("api").Key(""); line.HasWaiters(); {
		time.Sleep(ms)
	}
	if len(admitted) > 0 {
		f.Fatal("no tokens were taken ahead")
	}
	return admitted
}

func TestAPauseHoldsCallsThatWaitForTheirTokens(t *testing.T) {
	const callers, length = 3, 2 * time.Second
	operator := func(f farFleet, l *Limiter, _ *Permit) { f.must(l.Pause(f.Context(), "api", "", length)) }
	api := func(f farFleet, _ *Limiter, p *Permit) { _ = p.Pushback(f.Context(), "api", length) }
	for name, tt := range map[string]struct {
		pause       func(farFleet, *Limiter, *Permit)
		sameProcess bool
	}{
		"the operator's":             {operator, false},
		"the API's, in this process": {api, true},
		"the API's, in another":      {api, false},
		"the API's, and then a refund": {func(f farFleet, l *Limiter, p *Permit) {
			go api(f, l, p)
			time.Sleep(ms)
			f.must(f.store.Publish(f.Context(), l.core().Space().Changes(), "api=").Err())
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			inFarFleet(t, Limit{Rates: []Rate{{Count: callers, Per: time.Second}}}, func(f farFleet) {
				waiting := f.limiter(farTrip)
				pausing := waiting
				if !tt.sameProcess {
					pausing = f.limiter(ms)
				}
				first := f.take(pausing, costing(callers))
				admitted := f.waitBehind(waiting, callers)
				pausedAt := time.Now()
				tt.pause(f, pausing, first)
				for range callers {
					// An operator's pause counts from a guess at the shared time.
					if after := (<-admitted).Sub(pausedAt); after < length-5*ms {
						f.Errorf("a call was admitted %s into a pause of %s", after, length)
					}
				}
			})
		})
	}
}

func TestUsageLeavesOutTokensThatHaveYetToOpen(t *testing.T) {
	inFarFleet(t, Limit{Rates: rates("3/s")}, func(f farFleet) {
		near, far := f.limiter(ms), f.limiter(farTrip)
		f.take(near, costing(3))
		admitted := f.waitBehind(far, 3)
		usage, err := near.Usage(f.Context(), "api", "")
		if f.must(err); usage.Rates[0].Used != 3 || usage.Rates[0].Remaining != 0 {
			f.Errorf("%d are used and %d left, want 3 and none", usage.Rates[0].Used, usage.Rates[0].Remaining)
		}
		for range 3 {
			<-admitted
		}
	})
}

// keepBusy has callers wait in a loop until the test's function returns.
func (f farFleet) keepBusy(l *Limiter, callers int) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var loops sync.WaitGroup
	for range callers {
		loops.Go(func() {
			for ctx.Err() == nil {
				_, _ = l.Wait(ctx, costing(1))
			}
		})
	}
	return func() { cancel(); loops.Wait() }
}

func TestABacklogLeavesTheReserveFreeAtEveryMoment(t *testing.T) {
	inFarFleet(t, Limit{Rates: rates("10/s"), Reserve: 0.2}, func(f farFleet) {
		near := f.limiter(ms)
		defer f.keepBusy(f.limiter(farTrip), 8)()
		for range 50 {
			time.Sleep(50 * ms)
			f.take(near, Need{Limit: "api", Urgent: true}).Cancel()
		}
	})
}

func TestACallerThatComesBackWhenToldIsNotShutOutByABacklog(t *testing.T) {
	for name, declared := range map[string]Limit{
		"sliding": {Rates: rates("1/200ms")},
		"bucket":  {Rates: rates("5/s"), Window: Bucket, Burst: 2},
		"spaced":  {Rates: rates("5/s"), Window: Bucket},
	} {
		t.Run(name, func(t *testing.T) {
			inFarFleet(t, declared, func(f farFleet) {
				near := f.limiter(ms)
				defer f.keepBusy(f.limiter(4*ms), 2)()
				time.Sleep(time.Second)
				admitted := 0
				for end := time.Now().Add(4 * time.Second); time.Now().Before(end); {
					p, err := near.Take(f.Context(), costing(1))
					if f.must(err); p.OK {
						admitted++
					}
					time.Sleep(p.Refusal.RetryAfter)
				}
				if admitted < 5 {
					f.Errorf("Take had %d of about 20 tokens", admitted)
				}
			})
		})
	}
}

func TestTwoProcessesShareSpacedCalls(t *testing.T) {
	for _, gap := range []time.Duration{20 * ms, 100 * ms, 500 * ms} {
		t.Run(gap.String(), func(t *testing.T) {
			inFarFleet(t, Limit{Rates: []Rate{{Count: 1, Per: gap}}, Window: Bucket}, func(f farFleet) {
				const calls = 40
				late := f.limiter(ms)
				defer f.keepBusy(f.limiter(ms), 2)()
				time.Sleep(3 * gap)
				ctx, cancel := context.WithTimeout(f.Context(), calls*gap)
				defer cancel()
				admitted := 0
				for ctx.Err() == nil {
					if p, _ := late.Wait(ctx, costing(1)); p.OK {
						admitted++
					}
				}
				if admitted < calls/4 || admitted > 3*calls/4 {
					f.Errorf("the process that came late had %d of about %d turns", admitted, calls)
				}
			})
		})
	}
}

func TestARequestThatGivesUpIsToldWhenTheRoomOpens(t *testing.T) {
	for name, declared := range map[string]Limit{
		"sliding": {Rates: rates("1/900ms")},
		"spaced":  {Rates: rates("1/900ms"), Window: Bucket},
	} {
		t.Run(name, func(t *testing.T) {
			inFarFleet(t, declared, func(f farFleet) {
				l := f.limiter(farTrip)
				f.take(l, costing(1))
				opensAt := time.Now().Add(900 * ms)
				transport := &Transport{Limiter: l, Needs: func(*http.Request) ([]Need, error) { return []Need{costing(1)}, nil }, MaxWait: 300 * ms}
				_, err := transport.RoundTrip(httptest.NewRequestWithContext(f.Context(), http.MethodGet, "http://api.test", nil)) //nolint:bodyclose // it is not sent
				limited, ok := errors.AsType[*LimitedError](err)
				if !ok {
					f.Fatal(err)
				}
				if limited.RetryAfter < time.Until(opensAt) {
					f.Errorf("it is to come back after %s, but there is no room for %s", limited.RetryAfter, time.Until(opensAt))
				}
			})
		})
	}
}

func TestWaitersUnderTwoFullLimitsKeepTheirOrder(t *testing.T) {
	const callers = 12
	declared := Limit{Rates: rates("1/100ms")}
	inFarFleet(t, declared, func(f farFleet) {
		f.limits["tenant"] = declared
		l := f.limiter(ms / 5)
		order := make(chan int, callers)
		before := l.core().Stats().RedisCalls
		for i := range callers {
			go func() {
				if _, err := l.Wait(f.Context(), Need{Limit: "api"}, Need{Limit: "tenant"}); err != nil {
					f.Error(err)
				}
				order <- i
			}()
			time.Sleep(3 * ms)
		}
		var got []int
		for range callers {
			got = append(got, <-order)
		}
		if calls := l.core().Stats().RedisCalls - before; !slices.IsSorted(got) || calls > 6*callers {
			f.Errorf("the callers went in the order %v, with %d calls to Redis", got, calls)
		}
	})
}

func TestDoneFreesTheSlotOfAStartedPermitBeforeItReturns(t *testing.T) {
	inFarFleet(t, Limit{Concurrency: 1}, func(f farFleet) {
		near, far := f.limiter(ms), f.limiter(farTrip)
		p := f.take(far, costing(1))
		f.must(p.Start(f.Context()))
		p.Done()
		f.take(near, costing(1)).Done()
	})
}
