package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/throttle"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// exampleLimiter gives the examples a limit named "api", on an empty store.
func exampleLimiter(limit throttle.Limit) (limiter *throttle.Limiter, stop func()) {
	store, err := embedded.Start()
	check(err)
	rdb := redis.NewClient(store.Options())
	limiter, err = throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": limit}})
	check(err)
	return limiter, func() {
		limiter.Close()
		rdb.Close()
		store.Close()
	}
}

func ExampleLimiter_Take() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 2, Per: time.Hour}}})
	defer stop()

	for _, tenant := range []string{"acme", "acme", "acme", "globex"} {
		permit, err := limiter.Take(context.Background(), throttle.Need{Limit: "api", Key: tenant})
		check(err)
		if !permit.OK {
			fmt.Println(tenant, "comes back in", permit.Refusal.RetryAfter.Round(time.Minute))
			continue
		}
		fmt.Println(tenant, "calls")
		permit.Done()
	}
	// Output:
	// acme calls
	// acme calls
	// acme comes back in 1h0m0s
	// globex calls
}

func ExampleLimiter_Wait() {
	// A bucket with the default burst of 1 spaces calls evenly.
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 10, Per: time.Second}}, Window: throttle.Bucket})
	defer stop()

	started := time.Now()
	for range 4 {
		permit, err := limiter.Wait(context.Background(), throttle.Need{Limit: "api"})
		check(err)
		permit.Done()
	}
	fmt.Println(time.Since(started) >= 300*time.Millisecond)
	// Output: true
}

func ExampleLimit_concurrency() {
	limiter, stop := exampleLimiter(throttle.Limit{Concurrency: 1})
	defer stop()
	ctx, need := context.Background(), throttle.Need{Limit: "api"}

	first, err := limiter.Take(ctx, need)
	check(err)
	second, err := limiter.Take(ctx, need)
	check(err)
	fmt.Println(first.OK, second.OK, second.Refusal.Reason)

	first.Done()
	third, err := limiter.Wait(ctx, need)
	check(err)
	defer third.Done()
	fmt.Println(third.OK)
	// Output:
	// true false concurrency
	// true
}

func ExamplePermit_Settle() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 10_000, Per: time.Hour}}})
	defer stop()
	ctx := context.Background()

	permit, err := limiter.Wait(ctx, throttle.Need{Limit: "api", Cost: 4000})
	check(err)
	check(permit.Settle(ctx, "api", 750))

	usage, err := limiter.Usage(ctx, "api", "")
	check(err)
	fmt.Println(usage.Rates[0].Remaining)
	// Output: 9250
}

func ExampleLimiter_Set() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 20, Per: time.Minute}}})
	defer stop()

	rate, err := throttle.ParseRate("100/min")
	check(err)
	check(limiter.Set(context.Background(), "api", "acme", throttle.Override{Rates: []throttle.Rate{rate}}))
	fmt.Println(limiter.InForce("api", "acme").Rates, limiter.InForce("api", "globex").Rates)
	// Output: [100/1m] [20/1m]
}

func ExampleLimiter_Pause() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 20, Per: time.Minute}}})
	defer stop()
	ctx := context.Background()

	check(limiter.Pause(ctx, "api", "acme", 0))
	permit, err := limiter.Take(ctx, throttle.Need{Limit: "api", Key: "acme"})
	check(err)
	fmt.Println(permit.OK, permit.Refusal.Reason)

	check(limiter.Resume(ctx, "api", "acme"))
	permit, err = limiter.Take(ctx, throttle.Need{Limit: "api", Key: "acme"})
	check(err)
	fmt.Println(permit.OK)
	// Output:
	// false operator
	// true
}

func ExampleLimiter_Forecast() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 100, Per: time.Hour}}})
	defer stop()

	wait, err := limiter.Forecast(context.Background(), throttle.Need{Limit: "api", Cost: 450})
	check(err)
	fmt.Println(wait.Round(time.Minute))
	// Output: 4h0m0s
}

func ExampleTransport() {
	limiter, stop := exampleLimiter(throttle.Limit{Rates: []throttle.Rate{{Count: 100, Per: time.Minute}}})
	defer stop()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer api.Close()

	client := &http.Client{Transport: &throttle.Transport{
		Limiter: limiter,
		Needs:   func(*http.Request) ([]throttle.Need, error) { return []throttle.Need{{Limit: "api"}}, nil },
		MaxWait: time.Minute,
	}}
	for range 2 {
		resp, err := client.Get(api.URL)
		if limited, held := errors.AsType[*throttle.LimitedError](err); held {
			fmt.Println("not sent:", limited.Reason, limited.RetryAfter.Round(time.Minute))
			continue
		}
		check(err)
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 429 Too Many Requests
	// not sent: pushback 10m0s
}
