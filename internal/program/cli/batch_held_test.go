package cli

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestABatchGivesUpOnlyIfAllItsWaitingLinesAreHeld(t *testing.T) {
	start := time.Date(2027, 1, 5, 3, 0, 0, 0, time.UTC)
	key := &throttle.APIState{Limit: "api", Key: "acme", DownSince: start, Status: 502}
	taskType := &throttle.APIState{Limit: "api", AllKeys: true, Type: "sync", DownSince: start, Status: 502}
	const stopped = "stopped after 10m0s with no success: the API is failing "
	for name, c := range map[string]struct {
		ofLongestLanes, ofAll *throttle.APIState
		want                  string
	}{
		"another key waits for its rate": {key, nil, ""},
		"only a short lane is left":      {nil, key, stopped + "(limit api, key acme): HTTP 502"},
		"its only type fails":            {taskType, taskType, stopped + "(limit api, type sync): HTTP 502"},
	} {
		timer, looks, got := outageTimer{patience: defaultOutagePatience}, 0, ""
		holdOfAll := func() (*throttle.APIState, bool) { looks++; return c.ofAll, c.ofAll != nil }
		for minute := range 11 {
			if err := timer.confirm(scheduler.BatchInfo{API: c.ofLongestLanes}, start.Add(time.Duration(minute)*time.Minute), holdOfAll); err != nil {
				got = err.Error()
			}
		}
		if got != c.want || looks != 1 {
			t.Errorf("%s: got %q after %d looks at the tasks, want %q after 1", name, got, looks, c.want)
		}
	}
}

func TestAFailingTypeHoldsOnlyItsOwnBatch(t *testing.T) {
	if err := intercept.CheckContract(); err != nil {
		t.Fatal(err)
	}
	redistest.InBubble(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, quiet := t.Context(), slog.New(slog.DiscardHandler)
		rdb := redistest.Delayed(t, redistest.Simulated(t), 100*time.Microsecond)
		limits := map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: 5, Per: time.Second}}}}
		limiter, err := throttle.New(rdb, throttle.Config{Limits: limits, Logger: quiet})
		check(err)
		t.Cleanup(limiter.Close)
		client, err := scheduler.NewClient(rdb, scheduler.Config{Limiter: limiter, Tasks: scheduler.Rules{"*": {{Limit: "api"}}}})
		check(err)
		for _, taskType := range []string{"broken", "sound"} {
			_, err := client.EnqueueBatch(ctx, scheduler.Batch{ID: taskType, Tasks: func(yield func(*asynq.Task, error) bool) {
				for i := 0; i < 150 && yield(asynq.NewTask(taskType, nil, asynq.MaxRetry(0)), nil); i++ {
				}
			}})
			check(err)
		}
		cfg := worker.Config{Limiter: limiter, Tasks: worker.Rules{"*": {{Limit: "api"}}}, Logger: quiet}
		server, err := worker.NewServer(rdb, asynq.Config{Concurrency: 2, LogLevel: asynq.FatalLevel}, cfg)
		check(err)
		check(server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if task.Type() == "broken" {
				return errors.Join(worker.Observe(ctx, &http.Response{StatusCode: http.StatusBadGateway}), errors.New("HTTP 502"))
			}
			return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
		})))
		t.Cleanup(server.Shutdown)
		time.Sleep(20500 * time.Millisecond)

		inspector, err := worker.NewInspector(rdb, cfg)
		check(err)
		for id, wantHeld := range map[string]bool{"broken": true, "sound": false} {
			info, err := client.Batch(ctx, id)
			check(err)
			if info.Waiting == 0 || breakerOpen(info.API) != wantHeld || info.ExpectedFinish.IsZero() != wantHeld {
				t.Errorf("batch %s is %+v, with the API %+v", id, info, info.API)
			}
			if api, held := holdOfBatch(ctx, inspector, limiter, id); held != wantHeld || held && api.Type != id {
				t.Errorf("batch %s: all held is %t, by %+v", id, held, api)
			}
		}
	})
}
