package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// mailSetup gives the examples an empty store and a limit of 100 mails an hour.
func mailSetup() (rdb *redis.Client, cfg scheduler.Config, stop func()) {
	store := must(embedded.Start())
	rdb = redis.NewClient(store.Options())
	limiter := must(throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{
		"mail": {Rates: []throttle.Rate{{Count: 100, Per: time.Hour}}},
	}}))
	return rdb, scheduler.Config{Limiter: limiter, Tasks: scheduler.Rules{"mail:send": {{Limit: "mail"}}}}, func() {
		limiter.Close()
		rdb.Close()
		store.Close()
	}
}

func newsletter(readers int) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		for reader := range readers {
			if !yield(asynq.NewTask("mail:send", fmt.Appendf(nil, "reader%d@example.com", reader)), nil) {
				return
			}
		}
	}
}

func ExampleClient_EnqueueBatch() {
	rdb, cfg, stop := mailSetup()
	defer stop()
	client, err := scheduler.NewClient(rdb, cfg)
	if err != nil {
		log.Panic(err)
	}
	ctx := context.Background()

	// The second call stands for a restart: it finds nothing missing.
	for range 2 {
		info, err := client.EnqueueBatch(ctx, scheduler.Batch{ID: "january", Tasks: newsletter(500)})
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(info.Waiting, "waiting, for", time.Until(info.ExpectedFinish).Round(time.Hour))
	}

	_, err = client.EnqueueBatch(ctx, scheduler.Batch{ID: "january", Tasks: newsletter(400)})
	fmt.Println(errors.Is(err, scheduler.ErrBatchMismatch))
	// Output:
	// 500 waiting, for 4h0m0s
	// 500 waiting, for 4h0m0s
	// true
}

func ExampleClient_Enqueue() {
	rdb, cfg, stop := mailSetup()
	defer stop()
	client, ctx := must(scheduler.NewClient(rdb, cfg)), context.Background()
	task := asynq.NewTask("mail:send", []byte("new@example.com"))

	must(client.EnqueueBatch(ctx, scheduler.Batch{ID: "january", Tasks: newsletter(200)}))
	fmt.Println("behind a batch:", must(client.Enqueue(ctx, task)).State)
	fmt.Println("with nobody waiting:", must(client.Enqueue(ctx, task, asynq.Queue("other"))).State)
	// Output:
	// behind a batch: scheduled
	// with nobody waiting: pending
}

func ExampleClient_CancelBatch() {
	rdb, cfg, stop := mailSetup()
	defer stop()
	client, ctx := must(scheduler.NewClient(rdb, cfg)), context.Background()
	must(client.EnqueueBatch(ctx, scheduler.Batch{ID: "january", Tasks: newsletter(200)}))

	if err := client.CancelBatch(ctx, "january"); err != nil {
		log.Panic(err)
	}
	for _, info := range must(client.Batches(ctx)) {
		fmt.Println(info.ID, "cancelled:", info.Cancelled, "ended:", info.Ended)
	}
	// Output: january cancelled: 200 ended: true
}

func ExampleClient_RetryBatch() {
	rdb, cfg, stop := mailSetup()
	defer stop()
	client, ctx := must(scheduler.NewClient(rdb, cfg)), context.Background()
	srv := must(worker.NewServer(rdb, asynq.Config{LogLevel: asynq.ErrorLevel}, worker.Config{Limiter: cfg.Limiter, Tasks: cfg.Tasks}))
	if err := srv.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		if string(task.Payload()) == "reader2@example.com" {
			return errors.New("mailbox full")
		}
		return nil
	})); err != nil {
		log.Panic(err)
	}
	defer srv.Shutdown()

	info := must(client.EnqueueBatch(ctx, scheduler.Batch{ID: "january", Tasks: newsletter(5), Options: []asynq.Option{asynq.MaxRetry(0)}}))
	for !info.Ended {
		time.Sleep(20 * time.Millisecond)
		info = must(client.Batch(ctx, "january"))
	}
	fmt.Println(info.Done, "done")
	for failure, err := range client.BatchFailures(ctx, "january") {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(failure.TaskID, failure.Error)
	}
	fmt.Println(must(client.RetryBatch(ctx, "january")), "retried")
	// Output:
	// 4 done
	// batch:january:2 mailbox full
	// 1 retried
}

func ExampleSchedule() {
	rdb, cfg, stop := mailSetup()
	defer stop()
	ran := make(chan string, 100)

	// Both workers have the schedule, and each tick runs on one of them.
	for range 2 {
		srv := must(worker.NewServer(rdb, asynq.Config{LogLevel: asynq.ErrorLevel}, worker.Config{
			Limiter:   cfg.Limiter,
			Schedules: map[string]scheduler.Schedule{"ping": {Cron: "@every 500ms", Task: asynq.NewTask("ping", nil)}},
		}))
		if err := srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx) // such as ping@2027-01-04T06:00:00.5Z
			ran <- id
			return nil
		})); err != nil {
			log.Panic(err)
		}
		defer srv.Shutdown()
	}
	ticks := map[string]bool{<-ran: true, <-ran: true, <-ran: true}
	fmt.Println("3 runs, for", len(ticks), "ticks")
	// Output: 3 runs, for 3 ticks
}

func ExampleSchedule_Next() {
	// New York has no 02:30 on 14 March 2027.
	nightly := scheduler.Schedule{Cron: "30 2 * * *", Timezone: "America/New_York"}
	tick := time.Date(2027, time.March, 13, 0, 0, 0, 0, time.UTC)
	for range 3 {
		tick = must(nightly.Next(tick))
		fmt.Println(tick.Format("Jan 2 15:04 MST"))
	}
	// Output:
	// Mar 13 02:30 EST
	// Mar 14 03:00 EDT
	// Mar 15 02:30 EDT
}
