package dispatch

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// Rounds take pending tasks from the old end of the list, and only while slots are free. So an urgent task
// could stand behind any number of others there. This file moves it to its urgent lane, which rounds serve first.

const (
	findInterval = 25 * time.Millisecond
	// findIntervalPerQueue bounds the calls of a worker with many queues.
	findIntervalPerQueue = 2 * time.Millisecond
)

// startFindingUrgent does nothing until a setup has urgent types. It needs d.mu.
func (d *Dispatcher) startFindingUrgent() {
	if d.findingUrgent || !d.planning || d.stopping.Err() != nil || len(d.setup.Load().Rules.UrgentTypes) == 0 {
		return
	}
	d.findingUrgent = true
	for _, q := range d.planner.queues {
		d.goroutines.Go(func() { d.keepFindingUrgent(q) })
	}
}

func (d *Dispatcher) keepFindingUrgent(q *queueState) {
	interval := max(findInterval, time.Duration(len(d.cfg.Queues))*findIntervalPerQueue)
	for pause := time.Duration(0); sleep(d.stopping, pause); {
		// A round has the first try at a task that has just come, which is quicker than parking it.
		for d.sleepWhileDrained(q) {
			if !sleep(d.stopping, findInterval) {
				return
			}
		}
		switch more, err := d.parkUrgent(q); {
		case err != nil: // the rounds report a queue that is away
			pause = max(interval, retryPause)
		case more:
			pause = 0
		default:
			pause = interval
		}
	}
}

func (d *Dispatcher) parkUrgent(q *queueState) (more bool, err error) {
	store, now, rules := d.cfg.Queues[q.name].Store, d.now(), d.setup.Load().Rules
	if len(rules.UrgentTypes) == 0 {
		return false, nil
	}
	found, err := store.FindUrgent(d.stopping, now, now+baseClaimLife.Microseconds(), rules.UrgentTypes)
	if err != nil {
		return false, err
	}
	if len(found.Tasks) > 0 {
		dec := d.newDecision(0)
		for i, task := range found.Tasks {
			// A round that claims the tasks behind these may give its places before this reply has come.
			task.Place = cmp.Or(task.Place, now+int64(i))
			if c := d.applyRules(task); c.limited() && limit.AnyUrgent(c.needs) {
				dec.parkUnasked(c)
			} else {
				dec.move(c, lanes.Move{Action: lanes.Leave})
			}
		}
		// If this fails the tasks stay pending, and rounds come to them in the end.
		if _, found.View, err = store.Commit(d.gone, d.now(), dec.commit); err != nil {
			return false, err
		}
		if rules.Tiered {
			d.wakeForNewTiers(dec.tasks)
		}
	}
	if !found.View.UrgentGate.IsZero() {
		d.update(func(_ *planner, now time.Time) { q.view = d.localView(store, found.View, now) })
	}
	return found.More, nil
}
