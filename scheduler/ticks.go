package scheduler

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/schedule"
)

const (
	// maxLateness is how long a running replica keeps trying to claim a tick. After that the tick is missed.
	maxLateness = time.Minute
	// claimPatience is how long a replica that is running may need to claim a tick.
	claimPatience = 2 * time.Second

	firstRetry, longestRetry = 100 * time.Millisecond, 2 * time.Second
)

// Outcomes of a tick, beside those of a claim.
const (
	tickMissed = "missed"
	tickFailed = "failed"
)

// ticks runs the schedules of one replica. Between ticks it makes no Redis call.
type ticks struct{ client *Client }

func newTicks(rdb redis.UniversalClient, cfg Config) (*ticks, error) {
	client, err := NewClient(rdb, cfg)
	return &ticks{client}, err
}

// start runs the schedules until ctx ends. Their alarms are in place when it returns.
func (t *ticks) start(ctx context.Context, jobs *sync.WaitGroup) {
	limiter := admit.Of(t.client.cfg.Limiter)
	run := func(alarm *clock.Alarm, job func(context.Context)) {
		jobs.Go(func() {
			defer alarm.Remove()
			job(ctx)
		})
	}
	for _, s := range t.client.schedules {
		k := t.client.newTicker(s)
		if s.Batch != nil {
			k.feedAlarm = limiter.Alarms().Add(limiter.Now)
			run(k.feedAlarm, k.feedBatches)
		}
		k.tickAlarm = limiter.Alarms().Add(limiter.Now)
		run(k.tickAlarm, k.claimTicks)
	}
}

// A ticker runs one schedule.
type ticker struct {
	*checkedSchedule
	client *Client
	log    *slog.Logger
	// claimTicks and feedBatches sleep on these. Each is nil unless that job runs.
	tickAlarm, feedAlarm *clock.Alarm
}

func (c *Client) newTicker(s *checkedSchedule) *ticker {
	return &ticker{checkedSchedule: s, client: c, log: c.cfg.Logger.With("schedule", s.name)}
}

func (k *ticker) now() time.Time { return k.client.cfg.Limiter.Now() }

func (k *ticker) claimTicks(ctx context.Context) {
	started := time.Now()
	var seen time.Time // no tick up to here is left to claim
	k.keepTrying(ctx, func() (err error) {
		seen, err = k.open(ctx, started)
		return err
	})
	for k.tickAlarm.Sleep(ctx, k.spec.Next(seen)) {
		k.keepTrying(ctx, func() (err error) {
			seen, err = k.claimNext(ctx, seen)
			return err
		})
	}
}

// open handles the ticks that were missed before this replica started. It returns
// when that was, on the shared clock.
func (k *ticker) open(ctx context.Context, started time.Time) (time.Time, error) {
	now, err := k.client.now(ctx)
	if err != nil {
		return time.Time{}, err
	}
	start := now.Add(-time.Since(started))
	seen, err := k.record.Open(ctx, k.spec.Zone().String()+" "+k.Cron, start)
	if err != nil {
		return time.Time{}, err
	}
	if seen, err = k.awaitClaim(ctx, seen, start); err != nil {
		return time.Time{}, err
	}
	return start, k.catchUp(ctx, seen, start)
}

// awaitClaim gives other replicas a moment to claim a tick that fell just before this one
// started, as in a deploy, so that it is not reported as missed. It returns the new value of seen.
func (k *ticker) awaitClaim(ctx context.Context, seen, start time.Time) (time.Time, error) {
	tick := k.spec.Next(seen)
	if k.Missed == RunLatest || tick.After(start) || start.Sub(tick) > claimPatience {
		return seen, nil
	}
	for waited := time.Duration(0); waited < claimPatience && sleep(ctx, firstRetry); waited += firstRetry {
		if state, err := k.record.Read(ctx); err != nil || !state.Last.Before(tick) {
			return state.Last, err
		}
	}
	return seen, ctx.Err()
}

// claimNext claims the first tick after seen. If it is too late for that, it
// handles all the missed ticks instead. It returns the new value of seen.
func (k *ticker) claimNext(ctx context.Context, seen time.Time) (time.Time, error) {
	now := k.now()
	tick, tooLate := k.spec.Next(seen), now.Add(-maxLateness)
	if tick.After(tooLate) {
		if err := k.claim(ctx, tick); err != nil {
			return seen, err
		}
		return tick, nil
	}
	state, err := k.record.Read(ctx)
	if err != nil {
		return seen, err
	}
	if state.Last.After(seen) {
		return state.Last, nil
	}
	if k.Missed == RunLatest && !k.spec.Next(tooLate).After(now) {
		return tooLate, nil // a later tick is still in time
	}
	if err := k.catchUp(ctx, seen, tooLate); err != nil {
		return seen, err
	}
	return tooLate, nil
}

// catchUp applies the Missed setting to the ticks after seen, up to until.
func (k *ticker) catchUp(ctx context.Context, seen, until time.Time) error {
	latest, missed := k.spec.Latest(seen, until)
	switch {
	case !missed:
	case k.Missed == RunLatest:
		return k.claim(ctx, latest)
	default:
		k.log.WarnContext(ctx, "skipping missed ticks", "first", k.spec.Next(seen), "latest", latest)
		k.client.telemetry.ScheduleRun(ctx, k.name, tickMissed)
	}
	return nil
}

func (k *ticker) claim(ctx context.Context, tick time.Time) error {
	outcome, err := k.enqueue(ctx, schedule.Claim{Tick: tick})
	if err != nil {
		return err
	}
	if k.feedAlarm != nil {
		k.feedAlarm.Wake()
	}
	if outcome == schedule.TickSkipped {
		k.log.InfoContext(ctx, "skipping a tick: the previous run goes on", "tick", tick)
	}
	if outcome != schedule.TickTaken {
		k.client.telemetry.ScheduleRun(ctx, k.name, string(outcome))
	}
	return nil
}

// enqueue completes a claim that has only its time, and makes it.
func (k *ticker) enqueue(ctx context.Context, claim schedule.Claim) (_ schedule.TickOutcome, err error) {
	ctx, span := k.client.telemetry.Tick(ctx, k.name)
	defer func() { span.End(err) }()

	claim.Run, claim.SkipOverlap = k.runID(claim.Tick), k.Overlap == SkipOverlap
	if k.Batch == nil {
		options := append(k.Options, asynq.TaskID(claim.Run), asynq.Queue(k.queue.Name))
		if claim.Task, claim.Route, err = k.client.prepare(k.task(claim.Tick), options); err != nil {
			return "", err
		}
		if claim.Notice, err = k.notice(ctx, claim.Run); err != nil {
			return "", err
		}
		claim.Task.AddHeaders(k.client.telemetry.Headers(ctx))
	}
	if err := k.queue.Register(ctx); err != nil {
		return "", err
	}
	return k.record.ClaimTick(ctx, claim, k.now())
}

// notice gives nil if the schedule has no Notify.
func (k *ticker) notice(ctx context.Context, run string) (*queue.Notice, error) {
	notice, err := k.client.notice(k.Notify, k.queue.Name, Summary{ID: run, Schedule: k.name})
	if notice != nil {
		notice.Task.AddHeaders(k.client.telemetry.Headers(ctx))
	}
	return notice, err
}

// keepTrying calls try until it succeeds or ctx ends, and logs only the first failure.
func (k *ticker) keepTrying(ctx context.Context, try func() error) {
	for wait := firstRetry; ; wait = min(2*wait, longestRetry) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		}
		if wait == firstRetry {
			k.log.WarnContext(ctx, "schedule is held up; retrying", "error", err)
		}
		if !sleep(ctx, wait) {
			return
		}
	}
}

// sleep tells whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
