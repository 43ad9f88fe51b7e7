package dispatch

import (
	"time"

	"github.com/sluice/sluice/internal/queue/lanes"
)

// memoryPause is how long a lane rests after Redis had no memory for the reply of its first task.
const memoryPause = 250 * time.Millisecond

// awaitMemory puts aside the tasks that a commit could not start, since Redis is full. Other tasks, which may free memory, go on.
func (d *Dispatcher) awaitMemory(r *round, tried *decision, results []lanes.Result) {
	var dec *decision
	for i, c := range tried.tasks {
		if results[i].Outcome != lanes.Full {
			continue
		}
		if dec == nil {
			dec = d.newDecision(0)
		}
		c.verdict.Admission = nil // it has been cancelled
		if c.from.IsZero() {
			dec.parkUnasked(c)
			continue
		}
		update := lanes.GateUpdate{Gate: tried.commit.Moves[i].Gate}
		if dec.rest(c.from, &update, memoryPause); update.Due != 0 {
			dec.commit.Gates = append(dec.commit.Gates, update)
		}
		dec.move(c, lanes.Move{Action: lanes.Leave})
	}
	if dec == nil {
		return
	}
	d.memoryWarning.Do(func() {
		d.cfg.Logger.Warn("Redis is full, so tasks wait that keep their result or have a callback: raise maxmemory", "queue", r.queue.name)
	})
	d.commit(r, dec, 0, time.Now())
}
