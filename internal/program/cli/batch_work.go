package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const pollInterval = 200 * time.Millisecond

var errFinished = errors.New("every line has an outcome")

// run works on the open lines. It gives an error if it stops before the last.
func (r *batchRun) run(ctx context.Context) error {
	r.working, r.halt = context.WithCancelCause(ctx)
	defer r.halt(nil)
	if err := r.store.submit(ctx); err != nil {
		return err
	}
	stop, err := r.workWith(map[string]int{r.in.task.Queue: 1}, r.store.wrap, r.noteFailure)
	if err != nil {
		return err
	}
	r.shown.start(int64(r.wanted))
	var jobs sync.WaitGroup
	for _, job := range []func(context.Context) error{r.store.tend, r.watch, r.output.follow} {
		jobs.Go(func() { r.halt(job(r.working)) })
	}
	<-r.working.Done()
	stop()
	jobs.Wait()
	r.shown.stop()
	cause := context.Cause(r.working)
	if errors.Is(cause, errFinished) {
		return nil
	}
	if ctx.Err() != nil && errors.Is(cause, context.Cause(ctx)) {
		cause = ctx.Err()
	}
	if err := r.store.drain(context.WithoutCancel(ctx)); err != nil && err.Error() != cause.Error() {
		say("The last outcomes were not recorded: %v", err)
	}
	return cause
}

// end records a line's outcome. The first that an open line gets closes it.
func (r *batchRun) end(at int, o journal.Outcome) error {
	l := &r.lines[at]
	if err := r.journal.Record(l.id, o); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !l.open {
		return nil
	}
	l.open = false
	r.tally[journal.Unfinished]--
	r.tally[o.State]++
	if (o.State == journal.Failed || o.State == journal.Unknown) && !l.isRetry {
		r.newFailures++
		r.checkFailures(r.newFailures)
	}
	if r.tally[journal.Unfinished] == 0 {
		r.halt(errFinished)
	}
	notify(r.ended)
	return nil
}

// noteFailure is told of each failed attempt of the worker's.
func (r *batchRun) noteFailure(ctx context.Context, task *asynq.Task, err error) {
	if errors.Is(err, errNotSent) {
		return
	}
	r.logFailure(ctx, task, err)
	index, ours := r.indexOf(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	retries, _ := asynq.GetMaxRetry(ctx)
	if final := retried >= retries || errors.Is(err, asynq.SkipRetry); !ours || !final {
		return
	}
	// Redis tells of a failure a moment later, and many more calls could start by then.
	if !r.lines[r.tasks[index]].isRetry && !errors.Is(err, worker.ErrExpired) {
		r.checkFailures(r.failedHere.Add(1))
	}
	r.store.failed(index, err)
}

// checkFailures is not given the lines that failed before, or a few bad ones would stop every command at its start.
func (r *batchRun) checkFailures(failed int64) {
	if most := r.flags.MaxFailures; most > 0 && failed >= most {
		r.halt(fmt.Errorf("stopped by --max-failures %d", most))
	}
}

// indexOf gives the index of the running task, if it is for a line of this input.
func (r *batchRun) indexOf(ctx context.Context) (index int64, ours bool) {
	taskID, _ := asynq.GetTaskID(ctx)
	id, indexText, _ := batch.ParseTaskID(taskID)
	index, err := strconv.ParseInt(indexText, 10, 64)
	return index, err == nil && id == r.batch.ID && index >= 0 && index < int64(len(r.tasks)) && r.tasks[index] != noLine
}

// watch shows the progress until ctx ends, or an outage outlasts the command's patience.
func (r *batchRun) watch(ctx context.Context) error {
	timer := outageTimer{patience: cmp.Or(r.flags.outagePatience, defaultOutagePatience)}
	finish := finishWatch{run: r}
	inspector, err := worker.NewInspector(r.queue, r.options)
	if err != nil {
		return err
	}
	holdOfAll := func() (*throttle.APIState, bool) { return holdOfBatch(ctx, inspector, r.limiter, r.batch.ID) }
	for {
		// Keep polling through an outage of Redis. The worker logs it.
		info, err := r.client.Batch(forecast.Skip(ctx), r.batch.ID)
		if errors.Is(err, scheduler.ErrBatchNotFound) {
			return err
		}
		if err == nil {
			r.showProgress(info, finish.latest(ctx, info))
			if err := timer.confirm(info, r.limiter.Now(), holdOfAll); err != nil {
				return err
			}
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (r *batchRun) showProgress(info scheduler.BatchInfo, finish forecast.Estimate) {
	r.mu.Lock()
	counts := r.tally
	r.mu.Unlock()
	state := "finished"
	if unanswered := counts.describe(journal.Failed, journal.Unknown, journal.Expired); unanswered != "" {
		state += " (" + unanswered + ")"
	}
	r.shown.noteAPI(info.API)
	r.shown.show(int64(r.wanted)-counts[journal.Unfinished], state, timeLeft(finish, r.limiter.Now()))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
