// Nightly syncs every customer to an API that allows 50 calls a second, as one
// batch each night. Start it on as many machines as you like: each night's
// batch is enqueued once.
//
// To see a run now, with no Redis of your own:
//
//	go run ./examples/nightly -cron '@every 5s' -runs 1
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

type options struct {
	redis, cron     string
	customers, runs int
}

func main() {
	var opts options
	flag.StringVar(&opts.redis, "redis", "", "Redis address; an in-memory store if empty")
	flag.StringVar(&opts.cron, "cron", "30 2 * * *", "when to sync, in Berlin time")
	flag.IntVar(&opts.customers, "customers", 200, "how many customers there are")
	flag.IntVar(&opts.runs, "runs", 0, "exit after this many runs; never if 0")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts, os.Stdout)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, opts options, out io.Writer) error {
	if opts.redis == "" {
		store, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer store.Close()
		store.ClockTTL(true) // keys expire, as in Redis
		opts.redis = store.Addr()
	}
	rdb := redis.NewClient(&redis.Options{Addr: opts.redis})
	defer rdb.Close()

	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{
		"crm": {Rates: []throttle.Rate{{Count: 50, Per: time.Second}}},
	}})
	if err != nil {
		return err
	}
	defer limiter.Close()

	rules := scheduler.Rules{"crm:sync": {{Limit: "crm"}}}
	schedules := map[string]scheduler.Schedule{"nightly": {
		Cron:     opts.cron,
		Timezone: "Europe/Berlin",
		Batch: func(context.Context, time.Time) iter.Seq2[*asynq.Task, error] {
			return syncTasks(opts.customers)
		},
		Options: []asynq.Option{asynq.MaxRetry(3)},
	}}

	srv, err := worker.NewServer(rdb, asynq.Config{Concurrency: 10, LogLevel: asynq.WarnLevel},
		worker.Config{Limiter: limiter, Tasks: rules, Schedules: schedules})
	if err != nil {
		return err
	}
	if err := srv.Start(asynq.HandlerFunc(syncCustomer)); err != nil {
		return err
	}
	defer srv.Shutdown()

	// Any process can follow the runs; this one does so to have something to show.
	client, err := scheduler.NewClient(rdb, scheduler.Config{Limiter: limiter, Tasks: rules, Schedules: schedules})
	if err != nil {
		return err
	}
	return report(ctx, client, opts.runs, out)
}

// syncTasks yields the same tasks each time, so that another worker can carry
// on if this one dies. With a database: WHERE created < tick ORDER BY id.
func syncTasks(customers int) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		for id := range customers {
			if !yield(asynq.NewTask("crm:sync", fmt.Appendf(nil, `{"customer":%d}`, id)), nil) {
				return
			}
		}
	}
}

// syncCustomer is where the call to the API goes.
func syncCustomer(context.Context, *asynq.Task) error {
	time.Sleep(20 * time.Millisecond)
	return nil
}
