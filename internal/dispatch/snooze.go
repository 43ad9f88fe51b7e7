package dispatch

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// ReasonSnooze is why a task waits whose handler has asked for that.
const ReasonSnooze limit.Reason = "snooze"

// Snooze parks the task by itself. It then takes its place among the tasks that came at the end of that wait.
func (p *Pickup) Snooze(ctx context.Context, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOver {
		return
	}
	d, c := p.dispatcher, p.task
	p.didItsWork.Store(true)
	until := d.now() + wait.Microseconds()
	c.Place, c.Hold, c.Wait = until, queue.Hold{NotBefore: until}, queue.Wait{}
	lane, gate := queue.SnoozeLane(c.taskType, c.ID)
	if p.parkAt(ctx, lanes.Parking{Lane: lane, Gate: gate, Due: until}, time.Now()) {
		d.countDeferral(p.queue.name, gate, ReasonSnooze)
	}
}

func (c *candidate) isSnoozed() bool {
	lane, _ := queue.SnoozeLane(c.taskType, c.ID)
	return c.Lane == lane
}
