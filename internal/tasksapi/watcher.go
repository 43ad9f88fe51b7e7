package tasksapi

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/queue/stored"
)

// A watcher looks for the ends of all the tasks that long polls wait for. A look takes three commands for each queue, however many they are.
type watcher struct {
	mu      sync.Mutex
	waiters map[*waiter]bool // nil unless the watcher runs
}

type waiter struct {
	task  stored.Ref
	woken chan error
}

// await returns once the task has ended or is gone, or ctx ends. An error is Redis's.
func (w *watcher) await(ctx context.Context, task stored.Ref) error {
	me := &waiter{task, make(chan error, 1)}
	w.mu.Lock()
	if w.waiters == nil {
		w.waiters = map[*waiter]bool{}
		go w.run()
	}
	w.waiters[me] = true
	w.mu.Unlock()
	select {
	case err := <-me.woken:
		return err
	case <-ctx.Done():
		w.wake(me, nil)
		return nil
	}
}

func (w *watcher) wake(one *waiter, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters[one] {
		delete(w.waiters, one)
		one.woken <- err
	}
}

func (w *watcher) run() {
	// The pause grows with the work that a look gives Redis.
	const shortestPause, pauseForEach, longestPause = 50 * time.Millisecond, 100 * time.Microsecond, time.Second
	for pause := shortestPause; ; {
		time.Sleep(pause)
		waiters := w.current()
		if len(waiters) == 0 {
			return
		}
		w.look(waiters)
		pause = min(shortestPause+time.Duration(len(waiters))*pauseForEach, longestPause)
	}
}

// current marks the watcher as stopped if it gives none.
func (w *watcher) current() []*waiter {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiters) == 0 {
		w.waiters = nil
	}
	return slices.Collect(maps.Keys(w.waiters))
}

func (w *watcher) look(waiters []*waiter) {
	byQueue := map[string][]*waiter{}
	for _, one := range waiters {
		byQueue[one.task.Queue.Name] = append(byQueue[one.task.Queue.Name], one)
	}
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	for _, ofQueue := range byQueue {
		ids := make([]string, len(ofQueue))
		for i, one := range ofQueue {
			ids[i] = one.task.ID
		}
		over, err := stored.AreOver(ctx, ofQueue[0].task.Queue, ids)
		for i, one := range ofQueue {
			if err != nil || over[i] {
				w.wake(one, err)
			}
		}
	}
}
