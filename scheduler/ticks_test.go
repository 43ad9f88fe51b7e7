package scheduler

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
)

func TestTicksAfterAnOutageOfThreeDays(t *testing.T) {
	t.Parallel()
	halfADayAway := time.Now().UTC().Add(12 * time.Hour).Format("4 15 * * *")
	for name, c := range map[string]struct {
		cron        string
		missed      Missed
		least, most int
	}{
		"daily, skipped":     {halfADayAway, SkipMissed, 0, 0},
		"daily, latest":      {halfADayAway, RunLatest, 1, 1},
		"frequent, skipped":  {"@every 20s", SkipMissed, 2, 3}, // those of the last minute
		"frequent, no extra": {"@every 20s", RunLatest, 2, 3},
	} {
		t.Run(name, func(t *testing.T) {
			rdb, log := redistest.Client(t), slog.New(slog.DiscardHandler)
			limiter, err := throttle.New(rdb, throttle.Config{Logger: log})
			if err != nil {
				t.Fatal(err)
			}
			defer limiter.Close()
			client, err := NewClient(rdb, Config{Limiter: limiter, Schedules: map[string]Schedule{
				"job": {Cron: c.cron, Task: asynq.NewTask("ping", nil), Missed: c.missed, Overlap: AllowOverlap},
			}})
			if err != nil {
				t.Fatal(err)
			}
			k := &ticker{checkedSchedule: client.schedules[0], client: client, log: log}
			now := k.now()
			for seen := now.Add(-72 * time.Hour); !k.spec.Next(seen).After(now); {
				if seen, err = k.claimNext(t.Context(), seen); err != nil {
					t.Fatal(err)
				}
			}
			// asynq knows no queue that has never had a task.
			runs, _ := asynq.NewInspectorFromRedisClient(rdb).ListPendingTasks("default")
			if len(runs) < c.least || len(runs) > c.most {
				t.Errorf("%d runs, want %d to %d", len(runs), c.least, c.most)
			}
		})
	}
}

func TestATickThatAnotherReplicaIsAboutToClaimIsNotMissed(t *testing.T) {
	t.Parallel()
	for name, claimed := range map[string]bool{"another claims it": true, "nobody does": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var logged strings.Builder
			rdb, log := redistest.Client(t), slog.New(slog.NewTextHandler(&logged, nil))
			limiter, err := throttle.New(rdb, throttle.Config{})
			if err != nil {
				t.Fatal(err)
			}
			defer limiter.Close()
			client, err := NewClient(rdb, Config{Limiter: limiter, Logger: log, Schedules: map[string]Schedule{
				"job": {Cron: "@every 1m", Task: asynq.NewTask("ping", nil), Missed: SkipMissed},
			}})
			if err != nil {
				t.Fatal(err)
			}
			old, successor := client.newTicker(client.schedules[0]), client.newTicker(client.schedules[0])
			tick := time.Now().Add(-time.Minute).Truncate(time.Minute)
			if _, err := old.open(t.Context(), tick.Add(-30*time.Second)); err != nil {
				t.Fatal(err)
			}
			var claiming sync.WaitGroup
			if claimed {
				claiming.Go(func() {
					time.Sleep(50 * time.Millisecond)
					if err := old.claim(t.Context(), tick); err != nil {
						t.Error(err)
					}
				})
			}
			_, err = successor.open(t.Context(), tick.Add(time.Second))
			if claiming.Wait(); err != nil || strings.Contains(logged.String(), "missed") == claimed {
				t.Errorf("got %v, and the log %q", err, &logged)
			}
		})
	}
}
