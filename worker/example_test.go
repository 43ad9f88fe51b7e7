package worker_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func orPanic(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// mailQueue gives the examples a store with these mails enqueued, and a config that limits them.
func mailQueue(rate throttle.Rate, mails ...string) (rdb *redis.Client, cfg worker.Config, stop func()) {
	store, err := embedded.Start()
	orPanic(err)
	rdb = redis.NewClient(store.Options())
	for _, mail := range mails {
		_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("mail:send", []byte(mail)))
		orPanic(err)
	}
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{rate}}}})
	orPanic(err)
	return rdb, worker.Config{Limiter: limiter, Tasks: worker.Rules{"mail:send": {{Limit: "mail"}}}}, func() {
		limiter.Close()
		rdb.Close()
		store.Close()
	}
}

func ExampleNewServer() {
	rdb, cfg, stop := mailQueue(throttle.Rate{Count: 1, Per: 100 * time.Millisecond}, "first", "second", "third")
	defer stop()

	srv, err := worker.NewServer(rdb, asynq.Config{Concurrency: 1, LogLevel: asynq.WarnLevel}, cfg)
	orPanic(err)
	sent := make(chan string, 3)
	mux := asynq.NewServeMux()
	mux.HandleFunc("mail:send", func(ctx context.Context, task *asynq.Task) error {
		retried, _ := asynq.GetRetryCount(ctx)
		sent <- fmt.Sprintf("%s, after %d retries", task.Payload(), retried)
		return nil
	})
	orPanic(srv.Start(mux))
	defer srv.Shutdown()

	for range 3 {
		fmt.Println(<-sent)
	}
	// Output:
	// first, after 0 retries
	// second, after 0 retries
	// third, after 0 retries
}

func ExamplePushback() {
	rdb, cfg, stop := mailQueue(throttle.Rate{Count: 100, Per: time.Second}, "hello")
	defer stop()
	srv, err := worker.NewServer(rdb, asynq.Config{LogLevel: asynq.WarnLevel}, cfg)
	orPanic(err)

	busy, sent := make(chan bool, 2), make(chan int)
	busy <- true
	busy <- false
	orPanic(srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		if <-busy {
			fmt.Println("the API says to wait")
			return worker.Pushback(ctx, "mail", 200*time.Millisecond)
		}
		retried, _ := asynq.GetRetryCount(ctx)
		sent <- retried
		return nil
	})))
	defer srv.Shutdown()

	fmt.Println("sent after", <-sent, "retries")
	// Output:
	// the API says to wait
	// sent after 0 retries
}

func ExampleSettle() {
	rdb, cfg, stop := mailQueue(throttle.Rate{Count: 100, Per: time.Hour}, "to a list")
	defer stop()
	srv, err := worker.NewServer(rdb, asynq.Config{LogLevel: asynq.WarnLevel}, cfg)
	orPanic(err)

	settled := make(chan error)
	orPanic(srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		const recipients = 30 // as the API's reply tells
		settled <- worker.Settle(ctx, "mail", recipients)
		return nil
	})))
	defer srv.Shutdown()
	orPanic(<-settled)

	usage, err := cfg.Limiter.Usage(context.Background(), "mail", "")
	orPanic(err)
	fmt.Println(usage.Rates[0].Remaining)
	// Output: 70
}

func ExampleMiddleware() {
	rdb, cfg, stop := mailQueue(throttle.Rate{Count: 1, Per: 100 * time.Millisecond}, "first", "second")
	defer stop()

	limit, err := worker.Middleware(cfg)
	orPanic(err)
	sent := make(chan string, 2)
	mux := asynq.NewServeMux()
	mux.Use(limit)
	mux.HandleFunc("mail:send", func(_ context.Context, task *asynq.Task) error {
		sent <- string(task.Payload())
		return nil
	})
	srv := asynq.NewServerFromRedisClient(rdb, worker.Adapt(asynq.Config{Concurrency: 1, LogLevel: asynq.WarnLevel}))
	orPanic(srv.Start(mux))
	defer srv.Shutdown()

	fmt.Println(<-sent, <-sent)
	// Output: first second
}
