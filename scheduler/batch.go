package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
)

const (
	defaultKeep         = 7 * 24 * time.Hour
	maxFingerprintBytes = 1024
)

var (
	// ErrBatchNotFound reports a batch that never was, or whose record has expired.
	ErrBatchNotFound = batch.ErrNotFound
	// ErrBatchMismatch reports input that differs from what its ID was first used for.
	ErrBatchMismatch = errors.New("the ID is in use for different input")
	// ErrBatchCancelled reports an attempt to add to a cancelled batch, or to retry it.
	ErrBatchCancelled = errors.New("the batch is cancelled")
)

// A Batch is a stream of tasks for one queue, counted together.
type Batch struct {
	// ID is 1 to 200 bytes of text. It is taken until the batch's record expires.
	ID string
	// Fingerprint optionally identifies the whole input, as a file's hash does,
	// in up to 1,024 bytes. Without it, a resumed batch is only known to match
	// in the types and payloads of the tasks that were already enqueued.
	Fingerprint string
	// Tasks is read once, from its start, and may block. An error ends the
	// enqueueing after the tasks that came before it.
	Tasks iter.Seq2[*asynq.Task, error]
	// Options apply to every task, and override its own. TaskID, Unique, Group,
	// ProcessAt and ProcessIn are refused in a batch.
	Options []asynq.Option
	// Keep is how long the record outlives the batch's end. The default is seven days.
	Keep time.Duration
	// Progress, if set, is told how many tasks are in Redis. Calls do not overlap,
	// but may come from another goroutine while Tasks blocks.
	Progress func(enqueued int64)
	// Notify, if set, is enqueued exactly once, in the batch's queue, when the batch first ends. Give it
	// no payload: it gets a [Summary]. Failed tasks that are retried after that end do not enqueue it again.
	// If the batch is enqueued again, the first Notify that it was given stands.
	Notify *asynq.Task

	schedule string // the name of the schedule whose run it is
}

// BatchTaskID returns the asynq ID of a batch's task. The index counts from 0.
func BatchTaskID(id string, index int64) string { return batch.TaskID(id, index) }

// EnqueueBatch streams the batch's tasks into their lanes, where they
// start while the rest are still being read. If it is interrupted in any way,
// calling it again with the same ID and input enqueues exactly the tasks that
// are missing; so do two calls at once. Different input is refused with
// ErrBatchMismatch.
//
// Only workers made with worker.NewServer keep a batch's counts.
func (c *Client) EnqueueBatch(ctx context.Context, batch Batch) (BatchInfo, error) {
	q, _, err := c.feed(ctx, batch, nil)
	if err != nil {
		return BatchInfo{}, batchError(batch.ID, err)
	}
	info, err := c.readBatch(ctx, q, batch.ID)
	return info, batchError(batch.ID, err)
}

// CancelBatch deletes the batch's waiting tasks and refuses more. Running tasks
// go on, but are not retried. A batch that has ended stays as it is.
func (c *Client) CancelBatch(ctx context.Context, id string) error {
	q, err := c.findBatch(ctx, id)
	if err == nil {
		err = batch.Cancel(ctx, q, id)
	}
	return batchError(id, err)
}

func (b Batch) checked() (Batch, error) {
	if err := batch.CheckID(b.ID); err != nil {
		return b, err
	}
	switch {
	case b.Tasks == nil:
		return b, errors.New("the Tasks field is nil")
	case len(b.Fingerprint) > maxFingerprintBytes:
		return b, fmt.Errorf("the Fingerprint is longer than %d bytes", maxFingerprintBytes)
	case b.Keep != 0 && b.Keep < time.Second:
		return b, fmt.Errorf("the Keep of %v is less than a second", b.Keep)
	}
	b.Keep = cmp.Or(b.Keep, defaultKeep)
	return b, checkBatchOptions(b.Options)
}

func checkBatchOptions(opts []asynq.Option) error {
	return refuseOptions(opts, "a batch", asynq.TaskIDOpt, asynq.UniqueOpt, asynq.GroupOpt, asynq.ProcessAtOpt, asynq.ProcessInOpt)
}

func refuseOptions(opts []asynq.Option, where string, refused ...asynq.OptionType) error {
	for _, opt := range opts {
		if opt != nil && slices.Contains(refused, opt.Type()) {
			return fmt.Errorf("the option %v cannot be used in %s", opt, where)
		}
	}
	return nil
}

func checkName(name string, maxBytes int) error {
	if name == "" || len(name) > maxBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("must be 1 to %d bytes of UTF-8 without control characters", maxBytes)
	}
	return nil
}

func batchError(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("batch %.200q: %w", id, err)
}

// knownQueues lists the queues in which a batch may be.
func (c *Client) knownQueues(ctx context.Context) ([]*queue.Queue, error) {
	names, err := queue.RegisteredQueues(ctx, c.rdb)
	if err != nil {
		return nil, err
	}
	names = append(names, c.cfg.Queues...)
	slices.Sort(names)
	var queues []*queue.Queue
	for _, name := range slices.Compact(names) {
		queues = append(queues, c.queue(name))
	}
	return queues, nil
}

func (c *Client) findBatch(ctx context.Context, id string) (*queue.Queue, error) {
	queues, err := c.knownQueues(ctx)
	if err != nil {
		return nil, err
	}
	return batch.Find(ctx, queues, id)
}
