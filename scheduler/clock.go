package scheduler

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/throttle"
)

const clockInterval = time.Second

// keepClock runs the limiter's clock job each second until ctx ends.
func keepClock(ctx context.Context, limiter *throttle.Limiter, log *slog.Logger) {
	var fired atomic.Bool
	warning := rate.Sometimes{Interval: 30 * time.Second}
	syncOnce := cron.NewChain(cron.SkipIfStillRunning(cron.DiscardLogger)).Then(cron.FuncJob(func() {
		if err := admit.Of(limiter).SyncClock(ctx); err != nil && ctx.Err() == nil {
			warning.Do(func() { log.Warn("cannot sync the shared clock", "error", err) })
		}
	}))
	runner := cron.New(cron.WithLogger(cron.DiscardLogger))
	runner.Schedule(cron.Every(clockInterval), cron.FuncJob(func() {
		fired.Store(true)
		syncOnce.Run()
	}))
	runner.Start()
	defer func() { <-runner.Stop().Done() }()
	syncOnce.Run()

	// cron compares wall times, so a backward step of the wall clock stalls it.
	// This ticker is monotonic, and a restart makes cron plan from the new time.
	watchdog := time.NewTicker(clockInterval + clockInterval/5)
	defer watchdog.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-watchdog.C:
		}
		if !fired.Swap(false) {
			<-runner.Stop().Done()
			runner.Start()
			syncOnce.Run()
		}
	}
}
