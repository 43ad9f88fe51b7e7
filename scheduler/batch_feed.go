package scheduler

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/telemetry"
)

// A chunk is one script, during which Redis serves nobody else.
const (
	chunkTasks = 50
	chunkBytes = 256 << 10
	chunkDelay = 20 * time.Millisecond // how long a partial chunk waits for an iterator that stalls
)

// An inputError is a fault in a batch's tasks, as opposed to one of Redis.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// A digest stands for the types and payloads of a batch's tasks up to some index.
type digest [sha256.Size]byte

func (d digest) with(taskType string, payload []byte) (next digest) {
	hash := sha256.New()
	hash.Write(binary.AppendUvarint(d[:], uint64(len(taskType))))
	hash.Write([]byte(taskType))
	hash.Write(payload)
	hash.Sum(next[:0])
	return next
}

func (d digest) String() string { return fmt.Sprintf("%x", d[:]) }

// A feeder is one attempt to enqueue a batch. It reads the input from its
// start, and passes over what Redis already has.
type feeder struct {
	client *Client
	batch  Batch
	skip   unfinished

	mu      sync.Mutex // guards the fields below, since the timer's goroutine also flushes
	timer   *time.Timer
	err     error
	queue   *queue.Queue // nil until the first task names it
	span    telemetry.Span
	headers map[string]string
	notice  *queue.Notice // until the batch has it
	stored  batch.Position
	read    int64
	chunk   []batch.Task // the last tasks read, which Redis does not have
	digests []digest     // before each task of the chunk, and after all that were read
	bytes   int
}

// feed enqueues a batch. Tasks that are in skip are counted, and not enqueued.
func (c *Client) feed(ctx context.Context, b Batch, skip unfinished) (_ *queue.Queue, _ batch.Position, err error) {
	if b, err = b.checked(); err != nil {
		return nil, batch.Position{}, inputError{err}
	}
	f := &feeder{client: c, batch: b, skip: skip, digests: []digest{{}}}
	defer func() { f.close(err) }()
	for task, err := range b.Tasks {
		if err := f.step(func() error { return f.add(ctx, task, err) }); err != nil {
			return nil, batch.Position{}, err
		}
	}
	err = f.step(func() error { return f.finish(ctx) })
	return f.queue, f.stored, err
}

// step runs do unless an earlier step has failed.
func (f *feeder) step(do func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = do()
	}
	return f.err
}

func (f *feeder) close(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = context.Canceled // for a timer that has already fired
	if f.timer != nil {
		f.timer.Stop()
	}
	if f.queue != nil {
		f.span.End(err)
	}
}

func (f *feeder) add(ctx context.Context, task *asynq.Task, readErr error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if readErr == nil && task == nil {
		readErr = errors.New("the task is nil")
	}
	if readErr != nil {
		return f.refuse(ctx, readErr)
	}
	if f.queue == nil {
		if err := f.open(ctx, task); err != nil {
			return err
		}
	}
	after := f.digests[len(f.chunk)].with(task.Type(), task.Payload())
	skipped := f.skip.take(task.Type(), task.Payload())
	if f.read < f.stored.Total {
		f.read++
		f.digests[0] = after
		return f.checkDigest(ctx)
	}
	if f.stored.Sealed {
		return f.mismatch("it has more than the %d tasks of the first", f.stored.Total)
	}

	next, err := f.encode(task)
	if err != nil {
		return f.refuse(ctx, err)
	}
	next.Skipped = skipped
	f.read++
	f.chunk, f.digests, f.bytes = append(f.chunk, next), append(f.digests, after), f.bytes+next.Task.Size()
	switch {
	case len(f.chunk) >= chunkTasks || f.bytes >= chunkBytes:
		return f.flush(ctx, false)
	case len(f.chunk) == 1:
		f.timer = time.AfterFunc(chunkDelay, func() {
			_ = f.step(func() error { return f.flush(ctx, false) }) // the next step returns the error
		})
	}
	return nil
}

// refuse stores the tasks before a bad one, so that the result does not depend on timing.
func (f *feeder) refuse(ctx context.Context, cause error) error {
	if err := f.flush(ctx, false); err != nil {
		return err
	}
	return inputError{fmt.Errorf("task at index %d: %w", f.read, cause)}
}

func (f *feeder) mismatch(format string, args ...any) error {
	return inputError{fmt.Errorf("%w: %s", ErrBatchMismatch, fmt.Sprintf(format, args...))}
}

func (f *feeder) encode(task *asynq.Task) (batch.Task, error) {
	id := asynq.TaskID(BatchTaskID(f.batch.ID, f.read))
	encoded, route, err := f.client.prepare(task, append(slices.Clip(f.batch.Options), id))
	switch {
	case err != nil:
		return batch.Task{}, err
	case encoded.Unique() || encoded.Info.State != asynq.TaskStatePending:
		return batch.Task{}, errors.New("the options Unique, Group, ProcessAt and ProcessIn cannot be used in a batch")
	case f.queue != nil && encoded.Info.Queue != f.queue.Name:
		return batch.Task{}, fmt.Errorf("it is for queue %q, and the batch for queue %q", encoded.Info.Queue, f.queue.Name)
	}
	encoded.AddHeaders(f.headers)
	return batch.Task{Task: encoded, Route: inBatch(f.batch.ID, route), Callback: f.client.policies.Callback(task.Type())}, nil
}

// inBatch gives a task with no limits a lane too, or a large batch would fill pending.
func inBatch(id string, route queue.Route) queue.Route {
	if route.Lane.IsZero() {
		route.Lane = batch.Lane(id)
	}
	return route
}

// open finds or creates the batch's record, in the queue of its first task.
func (f *feeder) open(ctx context.Context, first *asynq.Task) error {
	encoded, err := f.encode(first)
	if err != nil {
		return f.refuse(ctx, err)
	}
	return f.openIn(ctx, encoded.Task.Info.Queue, first.Type())
}

func (f *feeder) openIn(ctx context.Context, queueName, taskType string) error {
	found, err := f.client.findBatch(ctx, f.batch.ID)
	if err == nil && found.Name != queueName {
		return f.mismatch("the first was for queue %q", found.Name)
	} else if err != nil && !errors.Is(err, ErrBatchNotFound) {
		return err
	}
	if f.notice, err = f.client.notice(f.batch.Notify, queueName, Summary{ID: f.batch.ID, Schedule: f.batch.schedule}); err != nil {
		return inputError{err}
	}
	f.queue = f.client.queue(queueName)
	ctx, f.span = f.client.telemetry.Send(ctx, queueName, taskType)
	f.headers = f.client.telemetry.Headers(ctx)
	if f.notice != nil {
		f.notice.Task.AddHeaders(f.headers)
	}
	if err := f.queue.Register(ctx); err != nil {
		return err
	}
	return f.send(ctx, false)
}

func (f *feeder) finish(ctx context.Context) error {
	// An iterator may stop early, and quietly, because ctx has ended.
	if err := ctx.Err(); err != nil {
		return err
	}
	if f.queue == nil {
		queueName, err := queueOf(f.batch.Options)
		if err != nil {
			return inputError{err}
		}
		if err := f.openIn(ctx, queueName, ""); err != nil {
			return err
		}
	}
	if err := f.flush(ctx, true); err != nil {
		return err
	}
	if f.read < f.stored.Total {
		return f.mismatch("it has %d tasks, and %d are already enqueued", f.read, f.stored.Total)
	}
	return nil
}

// queueOf returns the queue that the options choose.
func queueOf(opts []asynq.Option) (string, error) {
	encoded, err := queue.Encode(asynq.NewTask("none", nil), opts...)
	if err != nil {
		return "", err
	}
	return encoded.Info.Queue, nil
}

// flush stores the chunk. It takes more than one call only when another producer has stored part of the chunk.
func (f *feeder) flush(ctx context.Context, last bool) error {
	if f.timer != nil {
		f.timer.Stop()
	}
	for len(f.chunk) > 0 || (last && !f.stored.Sealed && f.read == f.stored.Total) {
		if err := f.send(ctx, last); err != nil {
			return err
		}
	}
	f.bytes = 0
	return nil
}

// send appends the chunk, then drops from it the tasks that Redis now has.
func (f *feeder) send(ctx context.Context, last bool) error {
	place, err := f.client.reservePlaces(ctx, len(f.chunk))
	if err != nil {
		return err
	}
	from := f.read - int64(len(f.chunk))
	f.stored, err = batch.Append(ctx, f.queue, batch.Chunk{
		Batch: f.batch.ID, Fingerprint: f.batch.Fingerprint, Keep: f.batch.Keep,
		From: from, Before: f.digests[0].String(), After: f.digests[len(f.chunk)].String(),
		Tasks: f.chunk, Last: last,
	}, place)
	switch {
	case err != nil:
		return err
	case f.stored.Fingerprint != f.batch.Fingerprint:
		return f.mismatch("its fingerprint is not that of the first")
	case f.stored.Cancelled:
		return ErrBatchCancelled
	case f.stored.Total < from:
		return fmt.Errorf("the tasks from index %d on have gone from Redis; enqueue the batch again to restore them", f.stored.Total)
	case f.stored.Sealed && f.stored.Total < f.read:
		return f.mismatch("it has more than the %d tasks of the first", f.stored.Total)
	}
	stored := int(min(f.stored.Total, f.read) - from)
	f.chunk, f.digests = slices.Delete(f.chunk, 0, stored), slices.Delete(f.digests, 0, stored)
	return f.checkDigest(ctx)
}

// checkDigest compares the input with the stored tasks, once it has been read as far as they go.
func (f *feeder) checkDigest(ctx context.Context) error {
	if f.read < f.stored.Total {
		return nil
	}
	if f.digests[0].String() != f.stored.Digest {
		return f.mismatch("it differs in the %d tasks already enqueued", f.stored.Total)
	}
	// Only now is the batch known to be this caller's. A new one has no tasks yet.
	if f.notice != nil {
		if err := batch.Notify(ctx, f.queue, f.batch.ID, f.notice); err != nil {
			return err
		}
		f.notice = nil
	}
	if f.batch.Progress != nil {
		f.batch.Progress(f.stored.Total)
	}
	return nil
}
