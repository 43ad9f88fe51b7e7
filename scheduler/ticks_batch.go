package scheduler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/queue/schedule"
)

const (
	// feedLease is how long after a replica's death another takes over its batch.
	feedLease = 5 * time.Second
	// Input that fails is tried again until the next tick, and at least inputTries times.
	inputTries                         = 3
	firstInputRetry, longestInputRetry = 500 * time.Millisecond, 5 * time.Minute
)

// feedBatches enqueues the batches of claimed ticks, whichever replica claimed them.
func (k *ticker) feedBatches(ctx context.Context) {
	for ctx.Err() == nil {
		var tick, retry time.Time
		k.keepTrying(ctx, func() error {
			now, err := k.client.now(ctx)
			if err == nil {
				tick, retry, err = k.record.LeaseUnfinished(ctx, now, now.Add(feedLease))
			}
			return err
		})
		if !tick.IsZero() {
			k.feedLeased(ctx, tick.In(k.spec.Zone()))
			continue
		}
		if !retry.IsZero() {
			retry = k.now().Add(min(retry.Sub(k.now())+time.Millisecond, feedLease))
		}
		k.feedAlarm.Sleep(ctx, retry)
	}
}

func (k *ticker) feedLeased(ctx context.Context, tick time.Time) {
	defer k.keepLease(ctx, tick)()
	k.keepTrying(ctx, func() error {
		if err := k.feed(ctx, tick); err != nil {
			return err
		}
		return k.record.MarkFinished(ctx, tick)
	})
}

// keepLease renews the lease on a tick until release is called. If ctx has ended by then, another replica may take over at once.
func (k *ticker) keepLease(ctx context.Context, tick time.Time) (release func()) {
	// Errors in renewing are ignored. At worst another replica enqueues the same batch, which is safe.
	renewing, stopRenewing := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for sleep(renewing, feedLease/4) {
			_ = k.record.SetLease(renewing, tick, k.now().Add(feedLease))
		}
	})
	return func() {
		stopRenewing()
		renewer.Wait()
		if ctx.Err() != nil {
			handOver, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = k.record.SetLease(handOver, tick, k.now())
		}
	}
}

// feed returns nil when nothing more can be done for the tick's batch.
func (k *ticker) feed(ctx context.Context, tick time.Time) error {
	id := k.runID(tick)
	for try, wait := 1, firstInputRetry; ; try, wait = try+1, min(2*wait, longestInputRetry) {
		err := k.feedOnce(ctx, tick)
		switch {
		case err == nil || errors.Is(err, ErrBatchCancelled):
			return nil
		case !isBadInput(ctx, err):
			return err
		}
		untilNext := k.spec.Next(tick).Sub(k.now())
		if try >= inputTries {
			// Give up in good time, or the next tick would be skipped as an overlap.
			if errors.Is(err, ErrBatchMismatch) || untilNext < 2*wait {
				return k.giveUp(ctx, id, err)
			}
		}
		k.log.WarnContext(ctx, "cannot read the batch of a tick; retrying", "batch", id, "error", err)
		if err := schedule.Note(ctx, k.queue, id, schedule.Report{State: schedule.RunRetrying, Error: err.Error()}); err != nil {
			return err
		}
		for again := k.now().Add(wait); k.now().Before(again); { // a new tick does not hurry it
			if !k.feedAlarm.Sleep(ctx, again) {
				return ctx.Err()
			}
		}
	}
}

func (k *ticker) feedOnce(ctx context.Context, tick time.Time) (err error) {
	ctx, span := k.client.telemetry.Tick(ctx, k.name)
	defer func() {
		// The tick would stay unfinished, so a panic would crash each replica in turn.
		if cause := recover(); cause != nil {
			err = inputError{fmt.Errorf("panic: %v", cause)}
		}
		span.End(err)
	}()
	id := k.runID(tick)
	skip, err := k.unfinishedBeside(ctx, id)
	if err != nil {
		return err
	}
	_, stored, err := k.client.feed(ctx, Batch{ID: id, Tasks: k.Batch(ctx, tick), Options: k.Options, Notify: k.Notify, schedule: k.name}, skip)
	if stored.Skipped > 0 {
		k.log.InfoContext(ctx, "skipped the tasks that earlier runs have not finished", "batch", id, "skipped", stored.Skipped, "of", stored.Total)
	}
	return err
}

func (k *ticker) giveUp(ctx context.Context, id string, cause error) error {
	if err := k.closeFailed(ctx, id, cause); err != nil {
		return err
	}
	k.log.ErrorContext(ctx, "giving up the rest of a tick's batch", "batch", id, "error", cause)
	k.client.telemetry.ScheduleRun(ctx, k.name, tickFailed)
	return nil
}

func (k *ticker) sealFailed(ctx context.Context, q *queue.Queue, id string, cause error) error {
	// A Notify that is refused may itself be the cause, and must not keep the batch open.
	if notice, _ := k.client.notice(k.Notify, q.Name, Summary{ID: id, Schedule: k.name}); notice != nil {
		if err := batch.Notify(ctx, q, id, notice); err != nil {
			return err
		}
	}
	return batch.Seal(ctx, q, id, cause)
}

// closeFailed lets a batch end with the tasks that it has, and notes why it has no more.
func (k *ticker) closeFailed(ctx context.Context, id string, cause error) error {
	q, err := k.client.findBatch(ctx, id)
	if errors.Is(err, ErrBatchNotFound) && k.Notify != nil { // an empty batch carries the notice
		q = k.queue
		_, err = batch.Append(ctx, q, batch.Chunk{Batch: id, Keep: defaultKeep, Before: digest{}.String()}, k.now())
	}
	if err == nil {
		err = k.sealFailed(ctx, q, id, cause)
	}
	if err != nil && !errors.Is(err, ErrBatchNotFound) {
		return err
	}
	return schedule.Note(ctx, k.queue, id, schedule.Report{State: schedule.RunFailed, Error: cause.Error()})
}
