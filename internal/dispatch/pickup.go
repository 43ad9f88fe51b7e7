package dispatch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/follow"
	"github.com/sluice/sluice/internal/limit/iolock"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// Pickup is one stay of a task in a worker's slot. It ends with the task
// parked or with asynq recording how it went, never both.
type Pickup struct {
	dispatcher *Dispatcher
	queue      *queueState
	attempt    string
	task       *candidate
	waitedAt   queue.Gate // zero if it came from the pending list

	seat *seat
	// didItsWork means that the handler has succeeded, or has saved its progress and given way.
	didItsWork atomic.Bool
	progress   progress

	// writing is closed by noteWriting, once all that is left of the run is to tell Redis.
	writing      chan struct{}
	closeWriting sync.Once

	gone chan struct{} // closed when asynq is done with it
	// watch is guarded by the dispatcher's pickups.
	watch watch

	// mu is held while the task is started or parked. At a timeout asynq
	// ends a task without waiting for its handler, and so has to wait for this.
	mu                      iolock.Mutex
	running, parked, isOver bool
	// failed means that the handler has reported a failure that leaves no doubt about its call.
	failed bool
}

func (d *Dispatcher) newPickup(q *queueState, attempt string, gate queue.Gate, c *candidate) *Pickup {
	if gate.Kind != queue.ForLimit {
		gate = queue.Gate{}
	}
	return &Pickup{dispatcher: d, queue: q, attempt: attempt, task: c, waitedAt: gate, gone: make(chan struct{}), writing: make(chan struct{})}
}

func (p *Pickup) noteWriting() { p.closeWriting.Do(func() { close(p.writing) }) }

// Needs gives the task's needs.
func (p *Pickup) Needs() []limit.Need { return p.task.needs }

// Handler gives the handler of the setup that admitted the task.
// If an earlier run has done the work, it gives one that does nothing.
func (p *Pickup) Handler() asynq.Handler {
	if p.task.Call == lanes.CallAnswered {
		return asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })
	}
	return p.task.setup.Handler
}

// History gives what the task's earlier pushbacks say of it.
func (p *Pickup) History() follow.History {
	return follow.History{Type: p.task.taskType, Refusals: p.task.Hold.Refusals, WasAtFault: p.task.Hold.AtFault}
}

// Waited gives how long the task waited in a lane, and for which limit, if it did.
func (p *Pickup) Waited() (waited time.Duration, limit string) {
	if limit, _ = p.waitedAt.Split(); limit == "" {
		return 0, ""
	}
	return time.Duration(max(0, p.dispatcher.now()-p.task.Place)) * time.Microsecond, limit
}

// Start comes just before the handler, with the context that asynq made for it. It gives
// the task's admission, which is nil if it has no limits. The handler must not run if there
// is an error, or if the admission had expired and the task was parked again.
func (p *Pickup) Start(ctx context.Context) (admission *admit.Admission, parked bool, err error) {
	p.dispatcher.pickups.follow(ctx, p)
	p.mu.Lock()
	defer p.mu.Unlock()
	admission = p.task.verdict.Admission
	switch {
	case p.isOver:
		return nil, false, cmp.Or(ctx.Err(), context.Canceled)
	case admission == nil:
		p.running = true
		return nil, false, p.task.err
	}
	askedAt, lag := time.Now(), &p.dispatcher.startLag
	lag.Add((int64(min(askedAt.Sub(p.task.admittedAt), longestStartLag)) - lag.Load()) / 16)
	refusal, err := admission.Start(ctx)
	if err == nil && !refusal.Refused() {
		if err = ctx.Err(); err == nil {
			p.running = true
			return admission, false, nil
		}
		admission.Cancel()
	}
	if !refusal.Refused() {
		first := p.task.needs[0]
		refusal = limit.Refusal{Limit: first.Limit, Key: first.Key, Reason: limit.ReasonUnavailable, RetryAfter: retryPause}
	}
	p.park(ctx, p.task.lane(), gateOf(refusal), refusal, askedAt)
	return nil, true, nil
}

// Deferral is why a task whose handler has run must wait and run again.
type Deferral struct {
	Refusal limit.Refusal
	// Allowance is what the task's requests asked of the refusing key, beyond the task's own cost.
	Allowance int64
	// Tried is all that they asked of it, if the task ran out of room midway and may need much more.
	Tried int64
	// Alone means that the key itself may have room, so the task waits by itself while its lane carries on.
	Alone bool
	// PushedBack means that the API refused, which a task puts up with only for so long.
	PushedBack bool
	// Since is a time before the refusal. Room that has opened early since then wakes the task at once.
	Since time.Time
}

// A task that the API keeps refusing backs off by itself, doubling between these.
const firstBackoff, longestBackoff = time.Second, 5 * time.Minute

// ownWait tells whether a task that the API has refused so many times in a row waits alone, and for how long.
func ownWait(refusal limit.Refusal, refusals int) (wait time.Duration, alone bool) {
	const mostDoublings = 16 // so that the shift cannot overflow
	switch {
	case refusals < 2:
		return 0, false
	case refusal.Strike == limit.KeyWasTold: // others go first after the pause, which shows whether they pass
		return refusal.RetryAfter + firstBackoff, true
	default:
		return max(refusal.RetryAfter, min(firstBackoff<<min(refusals-2, mostDoublings), longestBackoff)), true
	}
}

// refusalsInPlace is after how many refusals in a row a task goes to the back of its lane, as a retry does. At the front
// its tries would use up the room of the rest, or it and its like would keep the key paused in turn.
var refusalsInPlace = map[limit.Strike]int{limit.TaskAtFault: 2, limit.KeyWasTold: 3, limit.InDoubt: 6}

// Defer sends the task back to its place. It tells false, and does
// nothing, if the API has now pushed the task back for longer than patience.
func (p *Pickup) Defer(ctx context.Context, why Deferral, patience time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOver {
		return true
	}
	task, now := p.task, p.dispatcher.now()
	if why.PushedBack {
		if task.Wait = task.Wait.For(queue.PushedBack, now); task.Wait.Length(now) > patience {
			return false
		}
	}
	lane, gate := laneFor(task.needs), queue.GateOf(why.Refusal.Limit, why.Refusal.Key)
	ownGate := slices.Contains(lane.Gates(), gate)
	refusals := task.Hold.Refusals
	task.Hold = queue.Hold{}
	if why.Allowance > 0 {
		task.Hold = queue.Hold{Allowance: why.Allowance, AllowanceAt: gate, Tried: why.Tried}
		if why.Refusal.Reason == limit.ReasonRate {
			p.dispatcher.estimates.follow(typeAtLimit{task.taskType, why.Refusal.Limit})
		}
	}
	if why.Refusal.Strike != limit.NoStrike {
		task.Hold.Refusals, task.Hold.AtFault = refusals+1, why.Refusal.Strike == limit.TaskAtFault
	}
	if wait, alone := ownWait(why.Refusal, task.Hold.Refusals); alone {
		why.Alone, why.Refusal.RetryAfter = true, wait
	}
	switch {
	case why.Alone || !ownGate && len(task.needs) == limit.MaxNeeds: // a task with so many needs cannot add an allowance
		lane, gate = lane.Alone(task.ID)
		task.Hold.NotBefore = now + why.Refusal.RetryAfter.Microseconds()
		if most, counts := refusalsInPlace[why.Refusal.Strike]; counts && task.Hold.Refusals >= most {
			task.Place = task.Hold.NotBefore
		}
	case !ownGate:
		lane = lane.Awaiting(gate)
	}
	p.park(ctx, lane, gate, why.Refusal, why.Since)
	return true
}

// park needs p.mu.
func (p *Pickup) park(ctx context.Context, lane queue.Lane, gate queue.Gate, refusal limit.Refusal, askedAt time.Time) {
	d := p.dispatcher
	parking := lanes.Parking{Lane: lane, Gate: lane.WaitsAt(gate), Due: d.now() + refusal.RetryAfter.Microseconds(), Pace: d.cfg.Limiter.Pace(p.task.needs...)}
	if p.parkAt(ctx, parking, askedAt) {
		d.countDeferral(p.queue.name, queue.GateOf(refusal.Limit, refusal.Key), refusal.Reason)
	}
}

// parkAt tells whether Redis took the write. It needs p.mu.
func (p *Pickup) parkAt(ctx context.Context, parking lanes.Parking, askedAt time.Time) bool {
	d, gate := p.dispatcher, parking.Gate
	p.noteWriting()
	parking.Asks, parking.Type = p.task.asks(), p.task.taskType
	ctx = context.WithoutCancel(ctx)
	err := d.Retry(ctx, func() error {
		return p.store().Park(ctx, d.now(), p.attempt, p.task.Task, parking)
	})
	// Even if that failed, the task must not count as done. asynq recovers it when its lease ends.
	p.parked = true
	if err != nil {
		d.cfg.Logger.Error("could not park a task before shutting down", "queue", p.queue.name, "task", p.task.ID, "error", err)
		return false
	}
	d.update(func(plan *planner, now time.Time) {
		plan.parked(p.queue, gate, d.localTime(parking.Due, now), now)
		d.wakeIfChanged(gate, askedAt, now)
	})
	return true
}

// Parked tells whether the task was parked, once any parking under way has ended.
func (p *Pickup) Parked() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.parked
}

// end tells whether the task was parked. An admission that no handler has used goes back.
func (p *Pickup) end() (parked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isOver = true
	if admission := p.task.verdict.Admission; admission != nil && !p.running {
		admission.Cancel()
	}
	return p.parked
}

// sendBack undoes the start of tasks that found no slot. Those that can wait are parked, since from the pending list they would race their lane.
func (d *Dispatcher) sendBack(slotless []*Pickup, askedAt time.Time) {
	var others []*Pickup
	for _, p := range slotless {
		if d.stopping.Err() != nil || !d.mayWait(p.task) {
			others = append(others, p)
			continue
		}
		p.end()
		p.mu.Lock()
		p.parkAt(d.gone, p.task.unaskedParking(d.now(), d.cfg.Limiter.Pace(p.task.needs...)), askedAt)
		p.mu.Unlock()
	}
	d.putBack(others)
}

// putBack undoes the start of tasks that asynq will not be handed, last first so that they keep their order.
func (d *Dispatcher) putBack(unwanted []*Pickup) {
	for _, p := range slices.Backward(unwanted) {
		p.end()
		if err := d.Retry(d.gone, func() error { return p.store().PutBack(d.gone, p.attempt, p.task.Task) }); err != nil {
			d.cfg.Logger.Error("could not put a task back before shutting down", "queue", p.queue.name, "task", p.task.ID, "error", err)
		}
	}
}
