package worker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var regions = []string{"east", "north", "west"}

// pooledFleet runs its tasks at any of the regions. It records each start under the member.
type pooledFleet struct {
	*fleet
	// answer gives the status that a member replies with.
	answer func(member string) int

	mu     sync.Mutex
	failed map[string]bool // by task
	done   []mockapi.Call
}

func newPooledFleet(t *testing.T, limit throttle.Limit) *pooledFleet {
	f := &pooledFleet{fleet: newSimulatedFleet(t, limit), failed: map[string]bool{}, answer: func(string) int { return http.StatusOK }}
	f.rules = worker.Rules{"call": {{Limit: "api", AnyOf: regions}}}
	f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Second }
	f.handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		member, at := worker.Key(ctx), time.Now()
		f.api.Record(member, id)
		time.Sleep(10 * time.Millisecond)
		resp := &http.Response{StatusCode: f.answer(member), Header: http.Header{}, Body: http.NoBody}
		if resp.StatusCode == http.StatusTooManyRequests {
			resp.Header.Set("Retry-After", "600")
		}
		err := worker.Observe(ctx, resp)
		f.mu.Lock()
		defer f.mu.Unlock()
		if resp.StatusCode != http.StatusOK {
			f.failed[id] = true
			return errors.Join(err, fmt.Errorf("status %d", resp.StatusCode))
		}
		f.done = append(f.done, mockapi.Call{Key: member, ID: id, At: at})
		return nil
	})
	return f
}

func failing(member string, status int) func(string) int {
	return func(asked string) int {
		if asked == member {
			return status
		}
		return http.StatusOK
	}
}

func (f *pooledFleet) finished(count int) []mockapi.Call {
	f.t.Helper()
	var done []mockapi.Call
	f.until(fmt.Sprint(count, " are done"), func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		done = slices.Clone(f.done)
		return len(done) >= count
	})
	slices.SortStableFunc(done, func(a, b mockapi.Call) int { return a.At.Compare(b.At) })
	return done
}

func TestABacklogUsesTheMembersThatWorkInOrderAtOnePickupEach(t *testing.T) {
	const tasks, rate = 400, 10
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusUnauthorized} {
		runSimulated(t, fmt.Sprint(status), func(t *testing.T) {
			f := newPooledFleet(t, throttle.Limit{Rates: []throttle.Rate{{Count: rate, Per: time.Second}}})
			f.answer = failing("north", status)
			ids, operator := f.enqueue(tasks, "call", ""), f.limiter()
			// One worker gives the tasks their places, since two that sort a flood may swap some.
			f.check(operator.Pause(t.Context(), "api", "", 0))
			f.start()
			f.parked(tasks)
			f.start()
			f.check(operator.Resume(t.Context(), "api", ""))
			done := f.finished(tasks)

			f.neverOver(rate, time.Second)
			// The last second's tasks start at its beginning.
			use := float64(tasks) / (2 * rate * (done[tasks-1].At.Sub(done[0].At) + time.Second).Seconds())
			calls := mockapi.ByKey(f.api.Calls())
			t.Logf("use %.3f, %d calls to the member that is down, %d pickups", use, len(calls["north"]), f.pickups.Load())
			if use < 0.95 {
				t.Errorf("the tasks used %.1f%% of the two members that work", 100*use)
			}
			if met := len(calls["north"]); met == 0 || met > 2*rate || f.pickups.Load() != int64(tasks+met) {
				t.Errorf("%d pickups of %d tasks, with %d calls to the member that is down", f.pickups.Load(), tasks, met)
			}
			var latest time.Time
			for _, id := range ids {
				at := done[slices.IndexFunc(done, func(c mockapi.Call) bool { return c.ID == id })].At
				if f.failed[id] {
					continue
				}
				if at.Before(latest.Add(-20 * time.Millisecond)) { // two workers start tasks side by side
					t.Fatalf("task %d started %s before an earlier one", slices.Index(ids, id), latest.Sub(at))
				}
				if at.After(latest) {
					latest = at
				}
			}
			if q := f.queue(); q.Archived > 0 || status != http.StatusServiceUnavailable && q.FailedTotal > 0 {
				t.Errorf("the queue is %+v", q)
			}
		})
	}
}

func TestEachMemberIsUsedUpToItsOwnBounds(t *testing.T) {
	bucket := throttle.Limit{Rates: []throttle.Rate{{Count: 10, Per: time.Second, Window: throttle.Bucket, Burst: 1}}}
	unequal := perSecond(5)
	unequal.Overrides = map[string]throttle.Override{"west": {Rates: perSecond(20).Rates}}
	for name, c := range map[string]struct {
		limit  throttle.Limit
		second map[string]int
	}{
		"overrides":   {unequal, map[string]int{"east": 5, "north": 5, "west": 20}},
		"spaced":      {bucket, map[string]int{"east": 10, "north": 10, "west": 10}},
		"concurrency": {throttle.Limit{Concurrency: 1}, map[string]int{"east": 100, "north": 100, "west": 100}},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPooledFleet(t, c.limit)
			total := c.second["east"] + c.second["north"] + c.second["west"]
			f.enqueue(max(300, total), "call", "")
			f.start()
			f.start()
			calls := f.drained(300)
			took := calls[299].At.Sub(calls[0].At)
			if least := 300 * time.Second / time.Duration(total); took > least*11/10 {
				t.Errorf("the tasks took %s, where the members allow %s", took, least)
			}
			for member, calls := range mockapi.ByKey(calls) {
				if busiest := len(mockapi.Busiest(calls, time.Second)); busiest > c.second[member] {
					t.Errorf("%s had %d calls in a second", member, busiest)
				}
			}
			if f.pickups.Load() != 300 {
				t.Errorf("%d pickups", f.pickups.Load())
			}
		})
	}
}

func TestAMemberThatRecoversIsUsedAgain(t *testing.T) {
	for name, gap := range map[string]time.Duration{"with a backlog": 0, "with room to spare": 200 * time.Millisecond} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPooledFleet(t, perSecond(3))
			if gap > 0 {
				f.limits["api"] = perSecond(100)
			}
			recovers := time.Now().Add(15 * time.Second)
			f.answer = func(member string) int {
				if time.Now().Before(recovers) {
					return failing("east", http.StatusBadGateway)(member)
				}
				return http.StatusOK
			}
			f.start()
			for range 250 {
				f.enqueue(1, "call", "", asynq.MaxRetry(1))
				time.Sleep(gap)
			}
			if last := mockapi.ByKey(f.finished(250)[220:]); len(last["east"]) < 8 {
				t.Errorf("east had %d of the last 30 tasks", len(last["east"]))
			}
			if len(f.failed) > 14 {
				t.Errorf("%d tasks met the outage", len(f.failed))
			}
		})
	}
}

func TestAPoolWhoseMembersAreAllDownHoldsItsBacklogUntilOneIsBack(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPooledFleet(t, perSecond(10))
		recovers := time.Now().Add(30 * time.Second)
		f.answer = func(member string) int {
			if member == "west" && time.Now().After(recovers) {
				return http.StatusOK
			}
			return http.StatusBadGateway
		}
		f.enqueue(200, "call", "")
		f.start()
		time.Sleep(time.Until(recovers))
		if spent := len(f.api.Calls()); spent > 60 {
			t.Errorf("%d calls went into the outage", spent)
		}
		if first := f.finished(200)[0].At.Sub(recovers); first > 20*time.Second {
			t.Errorf("the first task was done %s after the member was back", first)
		}
	})
}

func TestResumingAMemberWakesItsPool(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPooledFleet(t, perSecond(100))
		operator := f.limiter()
		for _, member := range regions {
			f.check(operator.Pause(t.Context(), "api", member, 0))
		}
		f.enqueue(20, "call", "")
		f.start()
		f.parked(20)
		time.Sleep(5 * time.Second)
		resumed := time.Now()
		f.check(operator.Resume(t.Context(), "api", "north"))
		if calls := f.drained(20); f.startsOf("north") != 20 || calls[19].At.Sub(resumed) > 200*time.Millisecond {
			t.Errorf("north had %d tasks, the last after %s", f.startsOf("north"), calls[19].At.Sub(resumed))
		}
	})
}

func TestATasksLimitsAndRequestsAllGetOneMember(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(100, time.Hour))
		tokens := every(50, time.Hour)
		tokens.Overrides = map[string]throttle.Override{"east": {Rates: every(5, time.Hour).Rates}}
		f.limits["tokens"], f.limits["tenant"] = tokens, every(100, time.Hour)
		f.rules = worker.Rules{"call": {
			{Limit: "tenant", Key: payloadKey}, {Limit: "api", AnyOf: regions}, {Limit: "tokens", AnyOf: []string{"west", "north", "east"}, Cost: payloadCost},
		}}
		limiter := f.limiter()
		_, base := f.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if got := throttle.Key(r.Context()); got != r.URL.Query().Get("member") {
				t.Errorf("the request of a task at %s was admitted at %q", r.URL.Query().Get("member"), got)
			}
		}))
		client := &http.Client{Transport: &throttle.Transport{Limiter: limiter, Base: base, Needs: func(*http.Request) ([]throttle.Need, error) {
			return []throttle.Need{{Limit: "api", AnyOf: regions}}, nil
		}}}
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			for range 3 {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/?member="+worker.Key(ctx), nil)
				resp, err := client.Do(req)
				if err != nil {
					return err
				}
				resp.Body.Close()
			}
			return nil
		}
		f.enqueue(12, "call", "acme 10")
		f.startWith(limiter)
		f.parked(2)
		time.Sleep(time.Second) // for unspent tokens to go back
		for member, tasks := range map[string]int64{"east": 0, "north": 5, "west": 5} {
			if requests, tokens := f.used(limiter, "api", member), f.used(limiter, "tokens", member); requests != 3*tasks || tokens != 10*tasks {
				t.Errorf("%s has counted %d requests and %d tokens, want those of %d tasks", member, requests, tokens, tasks)
			}
		}
		if used := f.used(limiter, "tenant", "acme"); used != 10 {
			t.Errorf("the tenant has paid for %d tasks", used)
		}
		f.costNothing()
	})
}

func TestAMembersTroubleIsNotItsTenants(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPooledFleet(t, perSecond(10))
		f.limits["tenant"] = perSecond(1000)
		f.rules = worker.Rules{"call": {{Limit: "tenant", Key: payloadKey}, {Limit: "api", AnyOf: regions}}}
		f.answer = failing("east", http.StatusTooManyRequests)
		f.enqueue(200, "call", "big")
		f.enqueue(20, "call", "small", asynq.MaxRetry(0))
		limiter, began := f.limiter(), time.Now()
		f.startWith(limiter)
		if took := f.finished(220)[219].At.Sub(began); took > 12*time.Second {
			t.Errorf("the tasks took %s", took)
		}
		if pauses, err := limiter.Pauses(t.Context()); err != nil || len(pauses) != 1 || pauses[0].Key != "east" {
			t.Errorf("the pauses are %+v, %v", pauses, err)
		}
		f.parked(0)
		if q := f.queue(); q.FailedTotal > 0 {
			t.Errorf("the queue is %+v", q)
		}
	})
}

func TestMiddlewareRunsATaskAtAnotherMemberAfterARefusal(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPooledFleet(t, perSecond(5))
		f.answer = failing("east", http.StatusTooManyRequests)
		limit, err := worker.Middleware(worker.Config{Limiter: f.limiter(), Tasks: f.rules})
		f.check(err)
		server := asynq.NewServerFromRedisClient(f.workerRedis, worker.Adapt(asynq.Config{Concurrency: 4, LogLevel: asynq.FatalLevel}))
		f.enqueue(40, "call", "")
		f.check(server.Start(limit(f.handler)))
		defer server.Shutdown()
		f.finished(40)
		f.neverOver(5, time.Second)
		if q := f.queue(); q.FailedTotal > 0 || f.startsOf("east") == 0 || f.startsOf("east") > 4 {
			t.Errorf("%d calls went to the member that refuses, and the queue is %+v", f.startsOf("east"), q)
		}
	})
}

func TestABadPoolIsRefusedBeforeAnyTaskIsTaken(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(1))
		f.limits["tokens"] = perSecond(1)
		for want, rules := range map[string]worker.Rules{
			"this one has 0":                  {"call": {{Limit: "api", AnyOf: []string{}}}},
			"member 2 of the pool is empty":   {"call": {{Limit: "api", AnyOf: []string{"a", ""}}}},
			"members 1 and 3 of the pool are": {"call": {{Limit: "api", AnyOf: []string{"a", "b", "a"}}}},
			"no comma":                        {"call": {{Limit: "api", AnyOf: []string{"a,b"}}}},
			"both Key and AnyOf":              {"call": {{Limit: "api", Key: payloadKey, AnyOf: regions}}},
			"different pools":                 {"call": {{Limit: "api", AnyOf: regions}, {Limit: "tokens", AnyOf: regions[:2]}}},
		} {
			_, err := worker.NewServer(f.rdb, f.asynq, worker.Config{Limiter: f.limiter(), Tasks: rules})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"call"`) {
				t.Errorf("got %v, want the type and %q", err, want)
			}
		}
	})
}

func TestAPayloadCannotNameAPool(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(10))
		f.enqueue(1, "call", "any_of[east,west]")
		f.enqueue(1, "call", "acme")
		f.start()
		f.until("one has failed", func() bool { return f.queue().Archived == 1 })
		if calls := f.started(1); len(calls) != 1 || calls[0].Key != "acme" {
			t.Errorf("the starts are %+v", calls)
		}
	})
}
