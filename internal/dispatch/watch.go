package dispatch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/queue/lanes"
)

// A worker need not poll a queue that it watches. It blocks on the pending list while that is empty, and
// listens for the queue's bell, which rings for other work. Whenever either is not in place, the planner polls.

// maxWatched bounds the connections of a worker with many queues, since each block takes one.
const maxWatched = 32

// Watcher waits for one queue's pending tasks. [lanes.Watcher] implements it.
type Watcher interface {
	Await(ctx context.Context, claimEnd int64) (c lanes.Claim, arrived bool, err error)
	Close(context.Context)
}

// watchState is what the planner knows of one queue's watcher.
type watchState struct {
	// orders is nil while there is no watcher. It has room for the one order that can be open.
	orders chan blockOrder
	// hangUp ends the latest watcher, if there has been one.
	hangUp context.CancelFunc
	// blocked means that an order is open.
	blocked bool
	// rung means that the bell has rung since the last claim was sent.
	rung bool
	// answersBellUntil is set when a task of a sequence ends here. The bell then tells of the next, which is this worker's to start at once.
	answersBellUntil time.Time
	// A task wakes every worker. One that gets none rests before its next block, so that a fleet does not race for each.
	rest      time.Duration
	restUntil time.Time
}

type blockOrder struct{ claims bool }

func (w *watchState) won() { w.rest, w.restUntil = 0, time.Time{} }

// orderBlocks has the watchers of drained queues block.
func (p *planner) orderBlocks(now time.Time) {
	for _, q := range p.queues {
		if w := &q.watch; !w.blocked && w.orders != nil && q.view.Drained && !now.Before(w.restUntil) {
			w.blocked = true
			w.orders <- blockOrder{claims: p.running < p.slots}
		}
	}
}

// blockEnded gives the round for the task that the block has claimed. It gives nil if
// there is none, or if the worker has since found other work, whose turn it may be.
func (p *planner) blockEnded(q *queueState, c lanes.Claim, v view, arrived bool, now time.Time) *round {
	w := &q.watch
	if w.blocked = false; arrived || !v.Drained {
		if p.running < p.slots {
			q.search.arrivedAt = now
		}
		w.rest = min(max(w.rest*lagGrowth, firstLag), maxLag, p.poll) // until a claim brings a task
		w.restUntil = now.Add(w.rest)
	}
	if len(c.Pending) == 0 {
		q.saw(v, now)
		return nil
	}
	if p.freeSlots() <= p.keptFrom(q, now) || q.claiming != nil || !q.pendingIsFree(now) || len(p.readyInOrder(now)) > 0 {
		return nil
	}
	q.turn = p.level.Rejoin(q.turn, q.offset)
	r := p.newRound(q, 1, now)
	r.arrival, q.claiming, q.deciding = &c, r, r
	return r
}

// claim makes a round's claim, unless a block has made it.
func (d *Dispatcher) claim(r *round, request lanes.ClaimRequest) (lanes.Claim, error) {
	if r.arrival != nil {
		return *r.arrival, nil
	}
	return d.store(r).Claim(d.gone, request)
}

// startWatching picks the queues of the highest priority. It needs d.mu.
func (d *Dispatcher) startWatching() {
	if d.cfg.Listen == nil || d.stopping.Err() != nil {
		return
	}
	queues := slices.Clone(d.planner.queues)
	slices.SortStableFunc(queues, func(a, b *queueState) int { return cmp.Compare(b.priority, a.priority) })
	for _, q := range queues[:min(len(queues), maxWatched)] {
		d.keepTrying("cannot block on a queue, so it is polled", func() error { return d.watchQueue(q) })
	}
	d.keepTrying("cannot subscribe to the queues' channels, so they are polled", d.listen)
}

// keepTrying does not warn, since the rounds report a Redis that is away, and polling loses no task.
func (d *Dispatcher) keepTrying(failure string, run func() error) {
	d.goroutines.Go(func() {
		for err := run(); d.stopping.Err() == nil; err = run() {
			d.cfg.Logger.Debug(failure, "cause", err)
			if !sleep(d.stopping, lanes.BlockLength) {
				return
			}
		}
	})
}

func (d *Dispatcher) listen() error {
	byName := map[string]*queueState{}
	for _, q := range d.planner.queues {
		byName[q.name] = q
	}
	defer d.update(func(p *planner, _ time.Time) { p.lostBells() })
	listening := func() {
		d.update(func(p *planner, _ time.Time) {
			p.hearsBells = true
			for _, q := range p.queues {
				q.watch.rung = true // it may have, unheard
			}
		})
	}
	return d.cfg.Listen(d.stopping, listening, func(name string) {
		d.update(func(_ *planner, now time.Time) {
			q := byName[name]
			q.watch.rung, q.viewIsStale = true, q.viewIsStale || now.Before(q.watch.answersBellUntil)
		})
	})
}

// lostBells ends the watchers too. If the bells were on a master that has been replaced, so are they, and they cannot tell.
func (p *planner) lostBells() {
	for _, q := range p.queues {
		if p.hearsBells && q.watch.hangUp != nil {
			q.watch.hangUp()
		}
	}
	p.hearsBells = false
}

// watchQueue carries out the planner's orders until the worker stops or the connection breaks.
func (d *Dispatcher) watchQueue(q *queueState) error {
	watching, hangUp := context.WithCancel(d.stopping)
	defer hangUp()
	watcher, err := d.cfg.Queues[q.name].Watch(watching)
	if err != nil {
		return err
	}
	orders := make(chan blockOrder, 1)
	d.update(func(*planner, time.Time) { q.watch.orders, q.watch.hangUp = orders, hangUp })
	for err == nil {
		select {
		case order := <-orders:
			err = d.block(watching, q, watcher, order)
		case <-watching.Done():
			err = watching.Err()
		}
	}
	d.update(func(*planner, time.Time) {
		q.watch.orders, q.watch.blocked = nil, false
	})
	ctx, cancel := context.WithTimeout(d.gone, retryPause)
	defer cancel()
	watcher.Close(ctx)
	return err
}

func (d *Dispatcher) block(ctx context.Context, q *queueState, watcher Watcher, order blockOrder) error {
	store := d.cfg.Queues[q.name].Store
	var claimEnd int64
	if order.claims {
		claimEnd = claimEndFrom(d.now(), store.RoundTrip())
	}
	claim, arrived, err := watcher.Await(ctx, claimEnd)
	if err != nil {
		return err
	}
	var r *round
	d.update(func(p *planner, now time.Time) {
		r = p.blockEnded(q, claim, d.localView(store, claim.View, now), arrived, now)
		if r == nil && len(claim.Pending) > 0 {
			q.view.Drained = false
		}
	})
	if r != nil {
		d.goroutines.Go(func() { d.run(r) })
	} else if len(claim.Pending) > 0 {
		d.release(q, claim.Pending)
	}
	return nil
}

// release gives up the claim on pending tasks. If that fails, the claim lapses.
func (d *Dispatcher) release(q *queueState, tasks []lanes.Task) {
	store, commit := d.cfg.Queues[q.name].Store, d.newDecision(0).commit
	for _, task := range tasks {
		commit.Moves = append(commit.Moves, lanes.Move{Task: task, Action: lanes.Leave})
	}
	if _, after, err := store.Commit(d.gone, d.now(), commit); err == nil {
		d.update(func(_ *planner, now time.Time) { q.saw(d.localView(store, after, now), now) })
	}
}
