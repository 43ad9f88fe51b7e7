package tasksapi

import (
	"context"
	"slices"
	"sync"
)

// A batcher reads something about a task for many requests, one batch at a time. So a burst of
// requests shares its round trips, and leaves the Redis client's connections to the worker.
type batcher[V any] struct {
	// read gives a value for each ID.
	read func(ctx context.Context, ids []string) ([]V, error)

	mu      sync.Mutex
	waiting []*question[V]
	running bool
}

type question[V any] struct {
	id       string
	left     func() error // not nil once the caller has
	answered chan struct{}
	value    V
	err      error
}

// get returns as soon as ctx ends, even if the Redis client goes on waiting. Its value is read after the call began.
func (b *batcher[V]) get(ctx context.Context, id string) (value V, err error) {
	q := &question[V]{id: id, left: ctx.Err, answered: make(chan struct{})}
	b.mu.Lock()
	if b.waiting = append(b.waiting, q); !b.running {
		b.running = true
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

func (b *batcher[V]) run() {
	for batch := b.next(); len(batch) > 0; batch = b.next() {
		ids := make([]string, len(batch))
		for i, q := range batch {
			ids[i] = q.id
		}
		ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
		values, err := b.read(ctx, ids)
		cancel()
		for i, q := range batch {
			if q.err = err; err == nil {
				q.value = values[i]
			}
			close(q.answered)
		}
	}
}

func (b *batcher[V]) next() (batch []*question[V]) {
	const maxBatch = 128
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(q *question[V]) bool { return q.left() != nil })
	count := min(len(b.waiting), maxBatch)
	batch, b.running = slices.Clone(b.waiting[:count]), count > 0
	b.waiting = slices.Delete(b.waiting, 0, count)
	return batch
}
