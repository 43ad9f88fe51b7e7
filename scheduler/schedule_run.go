package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/queue/schedule"
	"github.com/sluice/sluice/internal/queue/stored"
)

// RunSchedule enqueues a run of one of the client's schedules now, and returns the ID of its task or batch.
// The ticks stay as they are, but this is the previous run to the next of them. Under SkipOverlap it is
// refused where a tick would be dropped. If a batch is interrupted, workers enqueue the rest at the next tick.
func (c *Client) RunSchedule(ctx context.Context, name string) (run string, err error) {
	i := slices.IndexFunc(c.schedules, func(s *checkedSchedule) bool { return s.name == name })
	if i < 0 {
		return "", fmt.Errorf("scheduler: there is no schedule %.128q", name)
	}
	if run, err = c.newTicker(c.schedules[i]).runNow(ctx); err != nil {
		return "", fmt.Errorf("schedule %q: %w", name, err)
	}
	return run, nil
}

func (k *ticker) runNow(ctx context.Context) (string, error) {
	now, err := k.client.now(ctx)
	if err != nil {
		return "", err
	}
	at := now.Truncate(time.Millisecond)
	if k.spec.Next(at.Add(-time.Millisecond)).Equal(at) { // that ID is a tick's
		at = at.Add(time.Millisecond)
	}
	outcome, err := k.enqueue(ctx, schedule.Claim{Tick: at, ByHand: true})
	if err != nil {
		return "", err
	}
	if outcome != schedule.TickEnqueued {
		state, err := k.record.Read(ctx)
		return "", cmp.Or(err, fmt.Errorf("its run %s goes on, and it allows no overlap", state.Run))
	}
	if k.Batch != nil {
		err = k.feedByHand(ctx, at.In(k.spec.Zone()))
	}
	return k.runID(at), err
}

// feedByHand reads the input only once, since somebody is waiting to hear of its error.
func (k *ticker) feedByHand(ctx context.Context, at time.Time) error {
	if err := k.record.SetLease(ctx, at, k.now().Add(feedLease)); err != nil {
		return err
	}
	defer k.keepLease(ctx, at)()
	cause := k.feedOnce(ctx, at)
	if cause != nil {
		if !isBadInput(ctx, cause) {
			return cause
		}
		if err := k.closeFailed(ctx, k.runID(at), cause); err != nil {
			return errors.Join(cause, err)
		}
	}
	return errors.Join(cause, k.record.MarkFinished(ctx, at))
}

func isBadInput(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (errors.As(err, new(inputError)) || errors.Is(err, asynq.ErrTaskIDConflict))
}

// reportOnRun tells how a schedule's latest run stands.
func (c *Client) reportOnRun(ctx context.Context, s *checkedSchedule, state schedule.State) (schedule.Report, error) {
	switch {
	case state.Run == "":
		return schedule.Report{}, nil
	case s.Batch == nil:
		return reportOnTask(ctx, s, state)
	case state.Noted.State == schedule.RunFailed, state.Noted.State == schedule.RunRetrying && state.Unfinished: // its input
		return state.Noted, nil
	}
	return c.reportOnBatch(ctx, state)
}

func reportOnTask(ctx context.Context, s *checkedSchedule, state schedule.State) (schedule.Report, error) {
	tasks, err := stored.Read(ctx, stored.Ref{Queue: s.queue, ID: state.Run})
	if err != nil {
		return schedule.Report{}, err
	}
	if len(tasks) == 0 { // asynq deletes a task when it is done
		return cmp.Or(state.Noted, schedule.Report{State: schedule.RunDone}), nil
	}
	switch task := tasks[0]; task.State {
	case stored.Failed:
		return schedule.Report{State: schedule.RunFailed, Error: task.Message.ErrorMsg}, nil
	case stored.Retrying:
		return schedule.Report{State: schedule.RunRetrying, Error: task.Message.ErrorMsg}, nil
	case stored.Running:
		return schedule.Report{State: schedule.RunRunning}, nil
	case stored.Done:
		return schedule.Report{State: schedule.RunDone}, nil
	}
	return schedule.Report{State: schedule.RunWaiting}, nil
}

func (c *Client) reportOnBatch(ctx context.Context, state schedule.State) (schedule.Report, error) {
	var b batch.State
	q, err := c.findBatch(ctx, state.Run)
	if err == nil {
		b, err = batch.Read(ctx, q, state.Run)
	}
	report := schedule.Report{State: schedule.RunDone, Skipped: b.Skipped}
	switch {
	case errors.Is(err, batch.ErrNotFound) && !state.Unfinished: // its record has expired
		return schedule.Report{}, nil
	case err != nil && !errors.Is(err, batch.ErrNotFound):
		return schedule.Report{}, err
	case b.Sealed && b.Skipped > 0 && b.Skipped == b.Total:
		report.State = schedule.RunSkipped
	case !b.Ended && b.Waiting() == b.Total-b.Skipped:
		report.State = schedule.RunWaiting
	case !b.Ended:
		report.State = schedule.RunRunning
	case b.Failed > 0:
		report.State, report.Error = schedule.RunFailed, fmt.Sprintf("%d of %d tasks failed", b.Failed, b.Total)
		first, _, err := batch.Failures(ctx, q, state.Run, 0, 1)
		if len(first) > 0 {
			report.Error += "; the first: " + first[0].Reason
		}
		return report, err
	case b.Cancelled || b.Dropped > b.Skipped:
		report.State = schedule.RunCancelled
	}
	return report, nil
}
