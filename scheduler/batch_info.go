package scheduler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/throttle"
)

const batchesListed = 50

// BatchInfo is a batch at one instant. Each task is in exactly one of Waiting,
// Running, Done, Failed, Cancelled and Skipped, however often it is retried.
type BatchInfo struct {
	ID    string `json:"id"`
	Queue string `json:"queue"`

	Total     int64 `json:"total"`   // enqueued so far
	Waiting   int64 `json:"waiting"` // for a limit, a worker or a retry
	Running   int64 `json:"running"`
	Done      int64 `json:"done"`
	Failed    int64 `json:"failed"` // with no retries left, or removed from outside
	Cancelled int64 `json:"cancelled"`
	// Skipped is how many tasks a schedule left out, because its earlier runs had not finished them.
	Skipped int64 `json:"skipped,omitempty"`
	// Unknown is how many of the Failed made a call that may have been carried out.
	Unknown int64 `json:"unknown,omitempty"`

	// Sealed tells that the input has been read to its end, so Total is final.
	Sealed bool `json:"sealed"`
	// Ended tells that the batch is sealed or cancelled, and no task waits or runs.
	Ended   bool      `json:"ended"`
	Created time.Time `json:"created,omitzero"`
	// ExpectedFinish is when the last task enqueued so far should start. It is
	// zero if that cannot be told, and once the batch has ended.
	ExpectedFinish time.Time `json:"expected_finish,omitzero"`
	// AtLeast tells that ExpectedFinish is a lower bound.
	AtLeast bool `json:"at_least,omitempty"`
	// ForecastNote says why the time is a lower bound, or cannot be told.
	ForecastNote string `json:"forecast_note,omitempty"`
	// API is the state of the API that most holds back the batch's longest lanes: an open
	// breaker, else a learnt rate, else a recent refusal or failure. It is nil if there is none.
	API *throttle.APIState `json:"api,omitempty"`
}

// Batch reads a batch's counts, or returns ErrBatchNotFound.
func (c *Client) Batch(ctx context.Context, id string) (BatchInfo, error) {
	q, err := c.findBatch(ctx, id)
	if err != nil {
		return BatchInfo{}, batchError(id, err)
	}
	info, err := c.readBatch(ctx, q, id)
	return info, batchError(id, err)
}

// Batches lists batches, newest first: of each queue, the latest 50 that go on
// and the latest 50 that have ended.
func (c *Client) Batches(ctx context.Context) ([]BatchInfo, error) {
	queues, err := c.knownQueues(ctx)
	if err != nil {
		return nil, err
	}
	var infos []BatchInfo
	for _, q := range queues {
		ids, err := batch.IDs(ctx, q, batchesListed)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			info, err := c.countBatch(ctx, q, id)
			if err == nil {
				infos = append(infos, info)
			} else if !errors.Is(err, ErrBatchNotFound) {
				return nil, batchError(id, err)
			}
		}
	}
	slices.SortFunc(infos, func(a, b BatchInfo) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.ID, b.ID)) })
	c.addFinishes(ctx, infos)
	return infos, nil
}

func (c *Client) readBatch(ctx context.Context, q *queue.Queue, id string) (BatchInfo, error) {
	info, err := c.countBatch(ctx, q, id)
	if err != nil {
		return BatchInfo{}, err
	}
	infos := []BatchInfo{info}
	c.addFinishes(ctx, infos)
	return infos[0], nil
}

// countBatch reads all but the batch's time.
func (c *Client) countBatch(ctx context.Context, q *queue.Queue, id string) (BatchInfo, error) {
	state, err := batch.Read(ctx, q, id)
	if err != nil {
		return BatchInfo{}, err
	}
	info := BatchInfo{
		ID: id, Queue: q.Name, Total: state.Total, Waiting: state.Waiting(), Running: state.Running,
		Done: state.Done, Failed: state.Failed, Cancelled: state.Dropped - state.Skipped, Skipped: state.Skipped, Unknown: state.Unknown,
		Sealed: state.Sealed, Ended: state.Ended, Created: state.Created,
	}
	if !state.Ended && !state.Cancelled {
		info.API = c.worstAPI(ctx, q, id, state.Gates)
	}
	return info, nil
}
