package scheduler

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

const (
	failuresPage = 500
	retryPage    = 32 // whole messages, so fewer
	// A failure is counted just before asynq archives the task, so a retry may have to wait for that.
	archiveWait, archivePoll = 2 * time.Second, 20 * time.Millisecond
)

// A Failure is a task of a batch that has failed for good.
type Failure struct {
	Index  int64  `json:"index"`
	TaskID string `json:"task_id"`
	Error  string `json:"error"` // its first 1,024 bytes
	// Unknown tells that the task's call may have been carried out.
	Unknown bool `json:"unknown,omitempty"`
}

// BatchFailures lists a batch's failed tasks in order of index, all of them,
// even those that asynq's archive has dropped. An error is the last item.
func (c *Client) BatchFailures(ctx context.Context, id string) iter.Seq2[Failure, error] {
	return func(yield func(Failure, error) bool) {
		q, err := c.findBatch(ctx, id)
		for from := int64(0); from >= 0 && err == nil; {
			var page []batch.Failure
			page, from, err = batch.Failures(ctx, q, id, from, failuresPage)
			for _, failure := range page {
				unknown := outcome.IsUnknown(failure.Reason)
				if !yield(Failure{Index: failure.Index, TaskID: BatchTaskID(id, failure.Index), Error: failure.Reason, Unknown: unknown}, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Failure{}, batchError(id, err))
		}
	}
}

// RetryBatch puts a batch's failed tasks at the back of their lanes, with all
// their retries, and returns how many. A batch that had ended goes on. Tasks
// that were deleted from outside stay failed, and so do those whose outcome is unknown.
func (c *Client) RetryBatch(ctx context.Context, id string) (int64, error) {
	retried, err := c.retryBatch(ctx, id)
	return retried, batchError(id, err)
}

func (c *Client) retryBatch(ctx context.Context, id string) (retried int64, err error) {
	q, err := c.findBatch(ctx, id)
	if err != nil {
		return 0, err
	}
	for from := int64(0); from >= 0; {
		var page []batch.FailedTask
		if page, from, err = batch.FailedTasks(ctx, q, id, from, retryPage); err != nil {
			return retried, err
		}
		for i, failed := range page {
			if page[i].Route, err = c.routeAgain(id, failed.Message); err != nil {
				return retried, fmt.Errorf("task at index %d: %w", failed.Index, err)
			}
		}
		count, err := c.retryTasks(ctx, q, id, page)
		if retried += int64(count); err != nil {
			return retried, err
		}
	}
	return retried, nil
}

// routeAgain uses the current rules, since a fix to them may be the reason for the retry.
func (c *Client) routeAgain(id string, encoded []byte) (queue.Route, error) {
	message, err := queue.DecodeMessage(encoded)
	if err != nil {
		return queue.Route{}, err
	}
	route, err := c.route(message.Task())
	return inBatch(id, route), err
}

func (c *Client) retryTasks(ctx context.Context, q *queue.Queue, id string, tasks []batch.FailedTask) (retried int, err error) {
	for start := time.Now(); len(tasks) > 0 && time.Since(start) < archiveWait; {
		place, err := c.reservePlaces(ctx, len(tasks))
		if err != nil {
			return retried, err
		}
		count, held, err := batch.Retry(ctx, q, id, tasks, place)
		if errors.Is(err, batch.ErrNotFound) {
			return retried, ErrBatchCancelled
		} else if err != nil {
			return retried, err
		}
		retried += count
		tasks = slices.DeleteFunc(tasks, func(t batch.FailedTask) bool { return !slices.Contains(held, t.Index) })
		if len(tasks) > 0 && !sleep(ctx, archivePoll) {
			return retried, ctx.Err()
		}
	}
	return retried, nil
}
