package dispatch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A gate sleeps until the time that its refusal named. This file has the two ways in which it is tried sooner.
//
// A change to one key, such as a refund or the end of a call under a concurrency limit, wakes that key's gate at once.
// A change to a whole limit has all its gates rechecked, which yields to gates that are due.

// noteChange wakes the gate of a key that has changed.
func (d *Dispatcher) noteChange(c limit.Change) {
	d.update(func(p *planner, now time.Time) {
		if c.AllKeys { // KeepRechecking sees to those
			d.changes.noteAll(now)
			clear(p.asleepUntil)
			return
		}
		gate := queue.GateOf(c.Limit, c.Key)
		switch {
		case c.Ended == nil:
			p.wake(gate, now)
		case d.passSlot(gate, now):
			c.Ended.IsKept = true
			return
		default:
			p.wakeForOwnUse(gate, now)
		}
		d.changes.note(gate, now)
	})
}

// comeBack wakes a gate that this worker has kept, a round trip before it is due.
func (d *Dispatcher) comeBack(q *queueState, gate queue.Gate, dueIn time.Duration) {
	if wait := dueIn - q.view.roundTrip; wait > 0 {
		time.AfterFunc(wait, func() { d.update(func(p *planner, now time.Time) { p.wakeForOwnUse(gate.Main(), now) }) })
	} else {
		d.planner.wakeForOwnUse(gate.Main(), time.Now())
	}
}

// wakeIfChanged is for a gate that has just been put to sleep. A change that came after
// the limiter was asked may have woken it too early to count. It needs d.mu.
func (d *Dispatcher) wakeIfChanged(gate queue.Gate, askedAt, now time.Time) {
	if d.changes.since(gate.Main(), askedAt) {
		d.planner.wake(gate.Main(), now)
	}
}

// changeLog remembers when gates last changed. It may report a change that never was, but misses none.
type changeLog struct {
	byGate map[queue.Gate]time.Time
	all    time.Time
}

func (l *changeLog) noteAll(now time.Time) { l.all, l.byGate = now, nil }

func (l *changeLog) note(gate queue.Gate, now time.Time) {
	if len(l.byGate) >= maxWakes {
		l.noteAll(now)
	}
	if l.byGate == nil {
		l.byGate = map[queue.Gate]time.Time{}
	}
	l.byGate[gate] = now
}

func (l *changeLog) since(gate queue.Gate, t time.Time) bool {
	return !l.all.Before(t) || !l.byGate[gate].Before(t)
}

// everyLimit also stands for limits that are no longer declared.
const everyLimit = ""

// KeepRechecking has the queues' sleeping gates rechecked whenever a whole limit changes, until ctx ends.
func KeepRechecking(ctx context.Context, limiter Limiter, stores []lanes.Store) {
	r := rechecker{limiter: limiter, stores: stores, changed: map[string]struct{}{}, arrived: make(chan struct{}, 1)}
	defer limiter.Watch(func(c limit.Change) {
		if c.AllKeys {
			r.note(c.Limit)
		}
	})()
	// This process may declare other limits than the one that parked the tasks.
	r.note(everyLimit)
	for {
		select {
		case <-r.arrived:
		case <-ctx.Done():
			// The remaining workers may declare other limits, so make them recheck every gate.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = r.recheck(ctx, everyLimit)
			return
		}
		if name, changed := r.take(); changed && r.recheck(ctx, name) != nil && sleep(ctx, 2*retryPause) {
			r.note(name)
		}
	}
}

type rechecker struct {
	limiter Limiter
	stores  []lanes.Store
	arrived chan struct{}

	mu      sync.Mutex
	changed map[string]struct{} // limits
}

func (r *rechecker) note(limit string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed[limit] = struct{}{}
	select {
	case r.arrived <- struct{}{}:
	default:
	}
}

// take gives the limit that changed, or everyLimit for several, since one scan then serves them all.
func (r *rechecker) take() (limit string, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.changed)
	if len(r.changed) > 1 {
		return everyLimit, true
	}
	for limit = range r.changed {
		changed = true
	}
	return limit, changed
}

func (r *rechecker) recheck(ctx context.Context, limit string) error {
	// Before its first reading, the limiter's time is this machine's wall clock.
	if _, err := r.limiter.ReadClock(ctx); err != nil {
		return err
	}
	const queuesAtOnce = 8
	var queues errgroup.Group
	queues.SetLimit(queuesAtOnce)
	for _, store := range r.stores {
		queues.Go(func() error { return store.Recheck(ctx, limit, r.limiter.Now().UnixMicro()) })
	}
	return queues.Wait()
}
