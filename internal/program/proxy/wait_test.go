package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/throttle"
)

// burst sends n requests a millisecond apart, and gives their replies in that order.
func (r *rig) burst(n int) []reply {
	replies := make([]reply, n)
	var sending sync.WaitGroup
	for i := range n {
		sending.Go(func() { replies[i] = r.get("/" + strconv.Itoa(i)) })
		time.Sleep(time.Millisecond)
	}
	sending.Wait()
	return replies
}

func retryAfter(got reply) time.Duration {
	seconds, _ := strconv.Atoi(got.Header.Get("Retry-After"))
	return time.Duration(seconds) * time.Second
}

func TestCallsWaitInOrderAndNeverPassTheLimit(t *testing.T) {
	withRig(t, perSecond(2), func(r *rig) {
		r.burst(10)
		calls := r.wantCalls(10)
		for i := 2; i < 10; i++ {
			place, _ := strconv.Atoi(strings.TrimPrefix(calls[i].RequestURI, "/v1/"))
			if gap := calls[i].after - calls[i-2].after; gap < time.Second || gap > 1100*time.Millisecond || place/2 != i/2 {
				t.Errorf("call %d is %s, %v after the last but one", i, calls[i].RequestURI, gap)
			}
		}
	})
}

func TestALongLineKeepsItsOrderThoughSomeLeaveOrRunOutOfTime(t *testing.T) {
	withRig(t, throttle.Limit{Concurrency: 1}, func(r *rig) {
		const calls, served = 4 * front, 2 * front
		r.route.MaxWait = served * 10 * time.Second
		r.answer(func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Second) })
		var sending sync.WaitGroup
		for i := range calls {
			sending.Go(func() {
				if i%3 == 1 {
					ctx, cancel := context.WithTimeout(r.Context(), time.Second)
					defer cancel()
					_, _ = r.open(ctx, "/gone", nil)
				} else if got := r.get("/" + strconv.Itoa(i)); got.StatusCode != http.StatusOK {
					r.wantProblem(got, http.StatusTooManyRequests, "max_wait")
				}
			})
			time.Sleep(time.Millisecond)
		}
		sending.Wait()
		for n, call := range r.wantCalls(served + 1) { // the last begins just within its max_wait
			if want := fmt.Sprint("/v1/", n+(n+1)/2); call.RequestURI != want {
				t.Fatalf("call %d is %s, want %s", n, call.RequestURI, want)
			}
		}
	})
}

func TestCallsFarBackGiveUpAtMaxWait(t *testing.T) {
	withRig(t, throttle.Limit{Concurrency: 1}, func(r *rig) {
		r.answer(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * time.Minute) })
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { r.burst(front + 1) })
		time.Sleep(time.Second)
		r.handler.SetRoutes(map[string]*Route{"api": {Task: r.route.Task, MaxWait: 5 * time.Second}})
		got := r.get("/a")
		if r.wantProblem(got, http.StatusTooManyRequests, `"error":{"message":"the call was not made`); got.took.Truncate(time.Second) != 5*time.Second {
			t.Errorf("it gave up after %v", got.took)
		}
	})
}

func TestACallBehindTooManyOthersIsRefusedAtOnceAndToldWhenToComeBack(t *testing.T) {
	withRig(t, throttle.Limit{Rates: []throttle.Rate{{Count: 2, Per: 10 * time.Second}}}, func(r *rig) {
		r.route.MaxWait = 25 * time.Second
		for i, got := range r.burst(9) {
			if i < 6 {
				if got.StatusCode != http.StatusOK {
					t.Errorf("call %d got %s", i, got.text)
				}
				continue
			}
			r.wantProblem(got, http.StatusTooManyRequests, "max_wait")
			if wait := retryAfter(got); got.took > 100*time.Millisecond || wait < 30*time.Second || wait > 31*time.Second {
				t.Errorf("call %d was told after %v to wait %v", i, got.took, wait)
			}
		}
		r.wantCalls(6)
	})
}

func TestAPushbackReachesItsClientAndHoldsTheOthers(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "100")
			http.Error(w, "slow down", http.StatusTooManyRequests)
		})
		if got := r.get("/a"); got.text != "slow down\n" || retryAfter(got) != 100*time.Second {
			t.Errorf("got %q, %v", got.text, got.Header)
		}
		r.answer(func(http.ResponseWriter, *http.Request) {})
		time.Sleep(10 * time.Second)
		got := r.get("/a")
		if r.wantProblem(got, http.StatusTooManyRequests, "pushback"); got.took > 100*time.Millisecond || (retryAfter(got)-90*time.Second).Abs() > time.Second {
			t.Errorf("told after %v to wait %v", got.took, retryAfter(got))
		}
		time.Sleep(retryAfter(got))
		if got := r.get("/a"); got.StatusCode != http.StatusOK || got.took > time.Second {
			t.Errorf("on its return it got %d after %v", got.StatusCode, got.took)
		}
		r.wantCalls(2)
	})
}

func TestAnAPIWithNoCreditIsLeftAloneAndItsWordsHaveNoKey(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.route.MaxWait = 100 * time.Millisecond
		r.answer(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":{"code":"insufficient_quota","message":"No credit for `+apiKey+`"}}`, http.StatusTooManyRequests)
		})
		r.get("/a")
		r.wantProblem(r.get("/a"), http.StatusTooManyRequests, "outage")
		r.wantCalls(1)
		usage, err := r.handler.Limiter.Usage(r.Context(), "api", "")
		if r.must(err); !usage.API.OutOfCredit || !strings.Contains(usage.API.Message, "No credit") || strings.Contains(usage.API.Message, apiKey) {
			t.Errorf("the API's state is %+v", usage.API)
		}
	})
}

func TestAClientThatLeavesWhileItWaitsCostsNothing(t *testing.T) {
	withRig(t, perSecond(1), func(r *rig) {
		r.get("/first")
		for _, size := range []int{10, 100 << 10} {
			ctx, cancel := context.WithTimeout(r.Context(), 200*time.Millisecond)
			if _, err := r.open(ctx, "/gone", strings.NewReader(strings.Repeat("x", size))); err == nil {
				t.Error("the call did not wait")
			}
			cancel()
		}
		r.get("/next")
		if got := r.wantCalls(2)[1]; got.RequestURI != "/v1/next" || got.after > 1100*time.Millisecond {
			t.Errorf("the second call is %s, after %v", got.RequestURI, got.after)
		}
		if time.Sleep(time.Second); len(r.handler.lines.byName) > 0 {
			t.Error("some calls are still in line")
		}
	})
}

func TestAStreamHoldsItsSlotUntilItsClientLeaves(t *testing.T) {
	withRig(t, throttle.Limit{Concurrency: 1}, func(r *rig) {
		r.answer(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/v1/stream" {
				w.Header().Set("Content-Type", "text/event-stream")
				flush(w, "data: 1\n\n")
				<-req.Context().Done()
			}
		})
		stream, err := r.open(r.Context(), "/stream", nil)
		r.must(err)
		got := r.get("/a")
		if r.wantProblem(got, http.StatusTooManyRequests, "concurrency"); got.took.Truncate(time.Second) != r.route.MaxWait || retryAfter(got) != time.Second {
			t.Errorf("told after %v to wait %v", got.took, retryAfter(got))
		}
		time.AfterFunc(5*time.Second, func() { stream.Body.Close() })
		if got := r.get("/a"); got.StatusCode != http.StatusOK || got.took.Truncate(100*time.Millisecond) != 5*time.Second {
			t.Errorf("got %d after %v", got.StatusCode, got.took)
		}
	})
}

func TestWithRedisAwayNoCallIsMade(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.must(r.redis.Close())
		got := r.get("/a")
		if r.wantProblem(got, http.StatusServiceUnavailable, "not made"); retryAfter(got) == 0 {
			t.Error("there is no Retry-After")
		}
		r.wantCalls(0)
	})
}

func TestAStopTurnsAwayOnlyCallsThatWait(t *testing.T) {
	withRig(t, throttle.Limit{Concurrency: 1}, func(r *rig) {
		r.answer(func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Second) })
		time.AfterFunc(time.Second, r.handler.Stop)
		replies := r.burst(2)
		if r.wantProblem(replies[1], http.StatusServiceUnavailable, "stopping"); replies[0].StatusCode != http.StatusOK || replies[1].took > time.Second {
			t.Errorf("the first got %d, and the second waited %v", replies[0].StatusCode, replies[1].took)
		}
	})
}

func TestEachMemberOfAPoolGetsItsOwnCalls(t *testing.T) {
	withRig(t, perHour(2), func(r *rig) {
		r.route.Limits[0].AnyOf = []string{"east", "west"}
		r.route.Headers["X-Region"] = "{{task.key}}"
		r.setURL("http://{{task.key}}.test/{{task.key}}")
		r.wantProblem(r.burst(5)[4], http.StatusTooManyRequests, "max_wait")
		got := map[string]int{}
		for _, call := range r.wantCalls(4) {
			got[call.Host+call.URL.Path[:5]+" "+call.Header.Get("X-Region")]++
		}
		if fmt.Sprint(got) != "map[east.test/east east:2 west.test/west west:2]" {
			t.Errorf("the calls went to %v", got)
		}
	})
}

func TestKeysAndCostsComeFromAHeaderOrTheBody(t *testing.T) {
	withRig(t, perHour(100), func(r *rig) {
		r.route.Limits[0] = httptask.Limit{Name: "api", Key: "header:X-Tenant", Cost: "items.#"}
		r.answer(func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) })
		const body = ` {"items": [1, 2,3], "header:X-Tenant": "other"}`
		if got := r.post(body, "X-Tenant", "a{c}me"); got.text != body {
			t.Errorf("the API got %q", got.text)
		}
		r.wantUsed("a{c}me", 3)
		r.wantProblem(r.post(body), http.StatusBadRequest, `header:X-Tenant\" is missing`)
		r.wantProblem(r.post("{}", "X-Tenant", "a"), http.StatusBadRequest, "items.#")
		r.wantProblem(r.post(`{"items":[1`+strings.Repeat(",1", 100)+`]}`, "X-Tenant", "a"), http.StatusBadRequest, "101")
		r.wantCalls(1)
	})
}

func TestOnlyABodyThatALimitReadsIsBounded(t *testing.T) {
	withRig(t, perSecond(1), func(r *rig) {
		r.route.MaxBody = 100
		r.answer(func(w http.ResponseWriter, req *http.Request) {
			n, _ := io.Copy(io.Discard, req.Body)
			fmt.Fprint(w, n)
		})
		upload, uploader := io.Pipe()
		go func() {
			time.Sleep(time.Second)
			_, _ = uploader.Write([]byte("x"))
			uploader.Close()
		}()
		if got := r.send("/a", upload); got.text != "1" || r.wantCalls(1)[0].after > 100*time.Millisecond {
			t.Errorf("the API got %s bytes, and the call began after %v", got.text, r.wantCalls(1)[0].after)
		}
		for range 2 { // the second waits, and so is partly read ahead
			if got := r.post(strings.Repeat("x", 3*mostAhead)); got.text != strconv.Itoa(3*mostAhead) {
				t.Errorf("the API got %s bytes", got.text)
			}
		}
		r.route.Limits[0].Key = "tenant"
		long := `{"tenant":"a"}` + strings.Repeat(" ", 87)
		r.wantProblem(r.post(long), http.StatusRequestEntityTooLarge, "100 bytes")
		r.wantProblem(r.send("/a", io.MultiReader(strings.NewReader(long))), http.StatusRequestEntityTooLarge, "100 bytes")
		if got := r.post(long[:100]); got.text != "100" {
			t.Errorf("a body of the longest length got %s", got.text)
		}
	})
}

func TestAClientThatObeysRetryAfterGetsItsTurnBesideABacklog(t *testing.T) {
	limit := throttle.Limit{Rates: []throttle.Rate{{Count: 4, Per: time.Minute}}}
	withRig(t, limit, func(r *rig) {
		r.route.MaxWait = 30 * time.Second
		other, err := throttle.New(r.redis, throttle.Config{Limits: map[string]throttle.Limit{"api": limit}})
		r.must(err)
		defer other.Close()
		var backlog sync.WaitGroup
		defer backlog.Wait()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		for range 20 {
			backlog.Go(func() { _, _ = other.Wait(ctx, throttle.Need{Limit: "api"}) })
		}
		time.Sleep(10500 * time.Millisecond)
		refused := r.get("/a")
		r.wantProblem(refused, http.StatusTooManyRequests, "max_wait")
		time.Sleep(retryAfter(refused))
		if got := r.get("/a"); got.StatusCode != http.StatusOK || got.took > time.Second {
			t.Errorf("on its return it got %d after %v", got.StatusCode, got.took)
		}
	})
}

func TestWhatTheAPISaidIsStoredWithNoSecret(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		r.setURL("http://api.test/hunter2")
		r.route.Secrets = map[string]string{"hunter2": "${ACCOUNT}"}
		r.answer(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":{"message":"hunter2 is too fast"}}`, http.StatusTooManyRequests)
		})
		r.get("/a")
		usage, err := r.handler.Limiter.Usage(r.Context(), "api", "")
		if r.must(err); usage.API.Message != "${ACCOUNT} is too fast" {
			t.Errorf("the API's state is %+v", usage.API)
		}
	})
}

func TestA401NeitherOpensNorClosesABreaker(t *testing.T) {
	withRig(t, perSecond(100), func(r *rig) {
		for i, status := range []int{http.StatusUnauthorized, http.StatusInternalServerError, http.StatusUnauthorized} {
			r.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
			for range 10 {
				r.get("/a")
			}
			usage, err := r.handler.Limiter.Usage(r.Context(), "api", "")
			r.must(err)
			if isOpen := usage.API != nil && !usage.API.DownSince.IsZero(); isOpen != (i > 0) {
				t.Errorf("after step %d the API's state is %+v", i, usage.API)
			}
		}
	})
}
