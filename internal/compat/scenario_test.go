package compat_test

// The recorder compiles this file against the released code, so it may use only the released API.

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/fstest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// recordedTick is when the schedule was due during the recording, on the shared clock.
var recordedTick = time.Date(2026, time.January, 15, 10, 0, 0, 0, time.UTC)

// oddTenant has the characters that separate the parts of a lane's name.
const oddTenant = "r&d=ü"

func perHour(count int64) []throttle.Rate { return []throttle.Rate{{Count: count, Per: time.Hour}} }

func perBerlinDay(count int64) []throttle.Rate {
	return []throttle.Rate{{Count: count, Per: 24 * time.Hour, Window: throttle.Fixed, Timezone: "Europe/Berlin"}}
}

// newConfig declares windows so long that no room opens while a test runs.
func newConfig(t *testing.T, rdb *redis.Client) worker.Config {
	log := slog.New(slog.DiscardHandler)
	limiter := must(throttle.New(rdb, throttle.Config{Logger: log, Limits: map[string]throttle.Limit{
		"billing": {Rates: perHour(3)},
		"carrier": {Rates: perBerlinDay(2)},
		"crm":     {Rates: perHour(10)},
		"export":  {Rates: perHour(10)},
		"geocode": {Rates: perHour(1), Window: throttle.Bucket, Burst: 5},
		"hook":    {Rates: perHour(10)},
		"mail":    {Rates: perHour(2)},
		"search":  {Rates: perHour(1)},
		"sms":     {Rates: perHour(10)},
	}}))
	t.Cleanup(limiter.Close)
	tenant := func(task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	return worker.Config{
		Limiter: limiter,
		Logger:  log,
		Tasks: worker.Rules{
			"export":  {{Limit: "export"}},
			"hook":    {{Limit: "hook", Key: tenant}},
			"invoice": {{Limit: "billing"}},
			"mail":    {{Limit: "mail", Key: tenant}},
			"sms":     {{Limit: "sms", Key: tenant}, {Limit: "carrier"}},
			"sync":    {{Limit: "crm"}}, // its request is under "search"
		},
		Schedules: map[string]scheduler.Schedule{
			"digest": {Cron: "0 10 * * *", Task: asynq.NewTask("digest", nil), Missed: scheduler.RunLatest},
		},
	}
}

func newClient(rdb *redis.Client, cfg worker.Config) *scheduler.Client {
	return must(scheduler.NewClient(rdb, scheduler.Config{Limiter: cfg.Limiter, Tasks: cfg.Tasks, Schedules: cfg.Schedules}))
}

func invoices() scheduler.Batch {
	return scheduler.Batch{ID: "invoices", Fingerprint: "january", Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < 6 && yield(asynq.NewTask("invoice", fmt.Append(nil, i)), nil); i++ {
		}
	}}
}

// startWorker has one worker slot, so that handlers run in the order in which tasks start.
func startWorker(t *testing.T, rdb *redis.Client, cfg worker.Config, handler asynq.HandlerFunc) *worker.Server {
	return serve(t, rdb, cfg, handler)
}

func serve(t *testing.T, rdb *redis.Client, cfg worker.Config, handler asynq.Handler) *worker.Server {
	server := must(worker.NewServer(rdb, asynq.Config{Concurrency: 1, DelayedTaskCheckInterval: 50 * time.Millisecond}, cfg))
	check(server.Start(handler))
	t.Cleanup(server.Shutdown)
	return server
}

// search makes one request under the limit "search", to an API that is only pretended.
func search(ctx context.Context, limiter *throttle.Limiter) error {
	transport := &throttle.Transport{
		Limiter: limiter,
		Needs:   func(*http.Request) ([]throttle.Need, error) { return []throttle.Need{{Limit: "search"}}, nil },
		Base:    http.NewFileTransportFS(fstest.MapFS{}),
	}
	resp, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "file:///", nil)))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
