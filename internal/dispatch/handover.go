package dispatch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// This file hands started tasks to asynq, and follows them until asynq is done with them.

const (
	// handOverLead allows for a late timer, and for asynq's way to the handler.
	handOverLead = 3 * time.Millisecond
	// longestBlock is short next to the lease, which asynq starts to count before it asks.
	longestBlock = time.Second
	// Once a task's lease has run out, asynq drops it without recording its end. So a pickup
	// is forgotten a while after its context has ended, or if its handler is never called.
	forgetAfterEnd, forgetUnstarted = 2 * time.Second, time.Minute
	// watchInterval is how often all pickups are checked for that. It is cheaper than a timer for each.
	watchInterval = time.Second / 2
)

type taskRef struct{ queue, id string }

// pickups are the tasks that asynq has been handed and is not done with.
type pickups struct {
	mu     sync.Mutex
	byTask map[taskRef]*Pickup
	// watched has them too, with any whose task has been handed out again. nextCheck is nil once a check finds none.
	watched   map[*Pickup]struct{}
	nextCheck *time.Timer
}

// A watch serves for when asynq drops a task without a word.
type watch struct {
	handedAt time.Time
	// ctx is nil until the handler is called. asynq ends it when it is done with the task.
	ctx context.Context
	// isFinished means that the slot has been freed.
	isFinished bool
}

// handOver gives started tasks to asynq. One whose tokens have yet to open stays here until just
// before they do, so that the wait is no part of its timeout. It needs d.mu.
func (d *Dispatcher) handOver(started []*Pickup) {
	var ahead []*Pickup
	for _, p := range started {
		if time.Until(p.task.opensAt) > handOverLead {
			ahead = append(ahead, p)
		} else {
			d.ready <- p // there is room for one in each slot
		}
	}
	if ahead == nil {
		return
	}
	slices.SortStableFunc(ahead, func(a, b *Pickup) int { return a.task.opensAt.Compare(b.task.opensAt) })
	d.goroutines.Go(func() {
		for i, p := range ahead {
			wait := time.Until(p.task.opensAt) - handOverLead
			if wait > 0 && !sleep(d.stopping, wait) || !d.makeReady(p) {
				d.putBack(ahead[i:])
				return
			}
		}
	})
}

// makeReady tells false once the dispatcher has stopped.
func (d *Dispatcher) makeReady(p *Pickup) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopping.Err() != nil {
		return false
	}
	p.task.admittedAt = time.Now()
	d.ready <- p
	return true
}

// Next answers asynq's dequeue. It waits a while for a task, so asynq never polls by itself.
func (d *Dispatcher) Next() (message string) {
	var p *Pickup
	select {
	case p = <-d.ready:
	default:
		timeout := time.NewTimer(longestBlock)
		defer timeout.Stop()
		select {
		case p = <-d.ready:
		case <-timeout.C:
			return ""
		case <-d.stopping.Done():
			return ""
		}
	}
	// A task can be parked and started again before asynq is done with its
	// last pickup. asynq tracks tasks by ID, so that one has to end first.
	if earlier := d.Find(p.queue.name, p.task.ID); earlier != nil && earlier.Parked() {
		<-earlier.gone
		time.Sleep(time.Millisecond)
	}
	d.pickups.add(p)
	return p.task.Message
}

// Find gives the pickup of a task that asynq is working on, or nil.
func (d *Dispatcher) Find(queue, id string) *Pickup {
	d.pickups.mu.Lock()
	defer d.pickups.mu.Unlock()
	return d.pickups.byTask[taskRef{queue, id}]
}

// Ending hears that asynq is about to record a task's end. It tells whether the task was parked, and
// else whether this worker saw it fail in a way that leaves no doubt about its call.
func (d *Dispatcher) Ending(queue, id string) (parked, surelyFailed bool) {
	p := d.Find(queue, id)
	if p == nil {
		return false, false
	}
	if d.pickups.finish(p) {
		return true, false
	}
	return false, p.settleCall()
}

// AwaitRunning waits for the work of the tasks that asynq has been handed so far.
// It does not wait for Redis to hear of that, which may be never.
func (d *Dispatcher) AwaitRunning() {
	d.pickups.mu.Lock()
	running := slices.Collect(maps.Values(d.pickups.byTask))
	d.pickups.mu.Unlock()
	for _, p := range running {
		select {
		case <-p.gone:
		case <-p.writing:
		}
	}
}

func (ps *pickups) add(p *Pickup) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byTask == nil {
		ps.byTask, ps.watched = map[taskRef]*Pickup{}, map[*Pickup]struct{}{}
	}
	ps.byTask[taskRef{p.queue.name, p.task.ID}] = p
	ps.watched[p], p.watch.handedAt = struct{}{}, time.Now()
	if ps.nextCheck == nil {
		ps.nextCheck = time.AfterFunc(watchInterval, ps.forgetDropped)
	}
}

// follow ties a pickup to its handler's context.
func (ps *pickups) follow(ctx context.Context, p *Pickup) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.watch.ctx = ctx
}

// forgetDropped has the pickups finished that asynq seems to have dropped.
func (ps *pickups) forgetDropped() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p := range ps.watched {
		switch ctx := p.watch.ctx; {
		case ctx == nil && time.Since(p.watch.handedAt) >= forgetUnstarted:
			delete(ps.watched, p)
			go ps.finish(p)
		case ctx != nil && ctx.Err() != nil:
			delete(ps.watched, p)
			go func() {
				p.Parked() // waits for a parking under way
				time.AfterFunc(forgetAfterEnd, func() { ps.finish(p) })
			}()
		}
	}
	if len(ps.watched) == 0 {
		ps.nextCheck = nil
	} else {
		ps.nextCheck.Reset(watchInterval)
	}
}

// finish may be called again.
func (ps *pickups) finish(p *Pickup) (parked bool) {
	parked = p.end()
	ps.mu.Lock()
	first := !p.watch.isFinished
	if first {
		p.watch.isFinished = true
		delete(ps.watched, p)
		if ref := (taskRef{p.queue.name, p.task.ID}); ps.byTask[ref] == p {
			delete(ps.byTask, ref)
		}
		close(p.gone)
	}
	ps.mu.Unlock()
	if first {
		p.dispatcher.updateSoon(func(plan *planner, now time.Time) {
			plan.slotFreed()
			if p.task.InSequence {
				p.queue.watch.answersBellUntil = now.Add(plan.patience(p.queue))
			}
			plan.shares.ended(p.seat, p.didItsWork.Load(), now)
		})
	}
	return parked
}
