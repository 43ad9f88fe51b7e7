package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// Rounds take tasks from the front, and only while slots are free. A search sees to the tasks that cannot wait for that.
// It moves urgent ones to their lanes, puts others in their sequences, notes their expiries, and ends those that have expired.

const (
	searchInterval = 25 * time.Millisecond
	// searchIntervalPerQueue bounds the calls of a worker with many queues.
	searchIntervalPerQueue = 2 * time.Millisecond
	// deadlineSearchInterval is for a worker that has no types to find, and so looks only for asynq's Deadline.
	deadlineSearchInterval = time.Second
)

// searchState is what the planner knows of one queue's searches.
type searchState struct {
	running bool
	// endedAt is when the last one ended, and arrivedAt when a task last came to an empty list and a free slot.
	endedAt, arrivedAt time.Time
	// missed is a pending task that a round has left for a search. Rounds then leave the list alone until restUntil.
	missed    string
	restUntil time.Time
}

// searchAt is when to search the queue, if that is wanted. interval is the pause between looks at its pending list.
func (q *queueState) searchAt(interval time.Duration) (at time.Time, wanted bool) {
	s, isDrained := q.search, q.watch.blocked && q.view.Drained
	// A round has the first try at a task that has just come, which is quicker.
	pendingAt := later(s.endedAt, s.arrivedAt).Add(interval)
	dueAt := later(q.view.searchDue, s.endedAt.Add(searchInterval))
	switch {
	case s.running || q.seenAt.IsZero():
		return at, false
	case s.missed != "":
		at = s.endedAt.Add(shortestPoll)
	case !q.view.searchDue.IsZero() && (isDrained || dueAt.Before(pendingAt)):
		at = dueAt
	case isDrained:
		return at, false
	default:
		at = pendingAt
	}
	return later(at, q.retryAt), true
}

// startSearches gives the time by which it wants to be called again, which is again at the latest. It needs d.mu.
func (d *Dispatcher) startSearches(now, again time.Time) time.Time {
	interval := deadlineSearchInterval
	if rules := &d.setup.Load().Rules; len(rules.UrgentTypes)+len(rules.EarlyTypes) > 0 {
		interval = max(searchInterval, time.Duration(len(d.cfg.Queues))*searchIntervalPerQueue)
	}
	for _, q := range d.planner.queues {
		if at, wanted := q.searchAt(interval); wanted && !at.After(now) {
			missed := q.search.missed
			q.search.running, q.search.missed = true, ""
			d.goroutines.Go(func() { d.search(q, missed) })
		} else if wanted && at.Before(again) {
			again = at
		}
	}
	return again
}

// leaveForSearch is for pending tasks that have yet to join their sequences. Only a search sees them in order.
func (q *queueState) leaveForSearch(tasks []*candidate, now time.Time) {
	if i := slices.IndexFunc(tasks, func(c *candidate) bool { return c.fate == joins }); i >= 0 {
		q.search.missed, q.search.restUntil = tasks[i].ID, now.Add(searchInterval)
	}
}

// search goes on until it has caught up. If Redis fails, the rounds report that, and the next search finds the same tasks.
func (d *Dispatcher) search(q *queueState, missed string) {
	store, rules := d.cfg.Queues[q.name].Store, d.setup.Load().Rules
	request := lanes.SearchRequest{Worker: d.name, UrgentTypes: rules.UrgentTypes, OtherTypes: rules.EarlyTypes, Missed: missed}
	var err error
	var pause time.Duration
	for more := true; more && err == nil; {
		request.Now = d.now()
		request.ClaimEnd = claimEndFrom(request.Now, store.RoundTrip())
		var found lanes.Found
		if found, err = store.Search(d.stopping, request); err != nil {
			break
		}
		more, request.Missed, request.Seen, request.Finishes = found.More, "", nil, false
		if len(found.Pending)+len(found.Ending) > 0 {
			request.Seen, found.View, err = d.seeTo(q, request, found)
			more, request.Finishes = true, !found.More || request.Seen == nil
			if request.Seen == nil { // the next search would only read the same tasks again
				pause = retryPause
			}
		}
		if err == nil {
			d.update(func(_ *planner, now time.Time) {
				if q.view = d.localView(store, found.View, now); !found.Busy {
					q.search.restUntil, q.restUntil = time.Time{}, time.Time{}
				}
			})
		}
	}
	if err != nil {
		pause = retryPause
	}
	d.update(func(_ *planner, now time.Time) { q.search.running, q.search.endedAt = false, now.Add(pause) })
}

// seeTo commits what a search has found. It gives the cursors to go on from, or nil if some tasks have to be found again.
func (d *Dispatcher) seeTo(q *queueState, request lanes.SearchRequest, found lanes.Found) (seen []lanes.Cursor, after lanes.View, err error) {
	dec := d.newDecision(0)
	dec.commit.SearchEnd = request.ClaimEnd
	var stayed lanes.Cursor
	for i, task := range found.Pending {
		// A round that claims the tasks behind these may give its places before this reply has come.
		task.Place = cmp.Or(task.Place, request.Now+int64(i))
		switch c := d.examine(task); {
		case c.fate == joins:
			dec.join(c)
		case c.fate == ends:
			dec.end(c)
		case c.limited() && limit.AnyUrgent(c.needs):
			dec.parkUnasked(c)
		default:
			dec.move(c, lanes.Move{Action: lanes.Leave})
			stayed = lanes.CursorAt(task)
		}
	}
	for _, ending := range found.Ending {
		c := d.examine(ending.Task)
		if c.from = ending.From; c.fate == ends {
			dec.end(c)
		} else { // this worker's policy gives it longer, or the commit merges it
			dec.move(c, lanes.Move{Action: lanes.Leave})
		}
	}
	// A commit that fails may still have ended tasks, and only sending it again can tell.
	var results []lanes.Result
	err = d.Retry(d.stopping, func() (err error) {
		results, after, err = d.cfg.Queues[q.name].Store.Commit(d.gone, d.now(), dec.commit)
		return err
	})
	if err != nil {
		return nil, after, err
	}
	d.reportEnded(q.name, dec.tasks, results)
	if d.setup.Load().Rules.Tiered {
		d.wakeForNewTiers(dec.tasks[:len(found.Pending)])
	}
	for i, c := range dec.tasks {
		if c.fate == joins && results[i].Outcome == lanes.NoRoom {
			d.warnOfMemory(q.name)
			return nil, after, nil
		}
	}
	return []lanes.Cursor{found.Last, stayed, found.Kept}, after, nil
}

func (d *Dispatcher) warnOfMemory(queueName string) {
	d.memoryWarning.Do(func() {
		d.cfg.Logger.Warn("Redis is short of memory, so tasks stay pending and those behind them wait: raise maxmemory", "queue", queueName)
	})
}
