package tasksapi

import (
	"context"
	"slices"
	"sync"
)

const (
	maxBatch   = 128
	maxSenders = 3
	// worthASender is how many requests wait before another batch is sent beside those in flight.
	worthASender = 12
)

// A batcher goes to Redis for many requests at once, with a few batches in flight at most. So a burst of
// requests shares its round trips, and leaves the Redis client's connections to the worker.
type batcher[K, V any] struct {
	// send gives a value for each input.
	send func(ctx context.Context, inputs []K) ([]V, error)

	mu      sync.Mutex
	waiting []*question[K, V]
	senders int
}

type question[K, V any] struct {
	input    K
	left     func() error // not nil once the caller has
	answered chan struct{}
	value    V
	err      error
}

// get returns as soon as ctx ends, even if the Redis client goes on waiting. Its batch is sent after the call began.
func (b *batcher[K, V]) get(ctx context.Context, input K) (value V, err error) {
	q := &question[K, V]{input: input, left: ctx.Err, answered: make(chan struct{})}
	b.mu.Lock()
	if b.waiting = append(b.waiting, q); b.senders == 0 || b.senders < maxSenders && len(b.waiting) == worthASender {
		b.senders++
		go b.run()
	}
	b.mu.Unlock()
	select {
	case <-q.answered:
		return q.value, q.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (b *batcher[K, V]) run() {
	for batch := b.next(); len(batch) > 0; batch = b.next() {
		inputs := make([]K, len(batch))
		for i, q := range batch {
			inputs[i] = q.input
		}
		ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
		values, err := b.send(ctx, inputs)
		cancel()
		for i, q := range batch {
			if q.err = err; err == nil {
				q.value = values[i]
			}
			close(q.answered)
		}
	}
}

func (b *batcher[K, V]) next() (batch []*question[K, V]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(q *question[K, V]) bool { return q.left() != nil })
	count := min(len(b.waiting), maxBatch)
	if batch = slices.Clone(b.waiting[:count]); count == 0 {
		b.senders--
	}
	b.waiting = slices.Delete(b.waiting, 0, count)
	return batch
}
