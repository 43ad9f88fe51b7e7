package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

// A task that has saved its progress gives its slot to tasks of other lanes. It keeps its place, so those behind it do not count.

const (
	// giveWayInterval lets one freed slot be filled before another task is asked for its own.
	giveWayInterval = 100 * time.Millisecond
	// headStart is how long the others have to claim the slot.
	headStart = 50 * time.Millisecond
)

// ErrGiveWay asks a handler to return, so that other tasks can have its slot.
var ErrGiveWay = errors.New("the checkpoint is saved, and the task is to resume from it after others have had its slot")

// progress is what one run has done with checkpoints.
type progress struct {
	mu sync.Mutex
	// resumes means that the run has read its checkpoint, which was loaded. Only such a handler is known to carry on from one.
	resumes bool
	loaded  string
	// asked means that the run has been given ErrGiveWay, and wentOn that it has saved another checkpoint since.
	asked, wentOn bool
}

func (g *progress) noteLoaded(data []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.resumes {
		g.resumes, g.loaded = true, string(data)
	}
}

// noteSaved tells whether the run may be asked to give way. One that has got no further would never finish.
func (g *progress) noteSaved(data []byte) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wentOn = g.asked
	return g.resumes && !g.asked && g.loaded != string(data)
}

func (g *progress) noteAsked() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.asked = true
}

// gaveWay tells whether the handler's error comes from being asked to. It may have hidden the cause.
func (g *progress) gaveWay(err error) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	isFinal := errors.Is(err, asynq.SkipRetry) || errors.Is(err, asynq.RevokeTask)
	return g.asked && (errors.Is(err, ErrGiveWay) || !g.wentOn && !isFinal)
}

// slotIsWanted tells whether the task has had its slot for a while, and others wait that could start in it.
func (p *Pickup) slotIsWanted(ctx context.Context) bool {
	d := p.dispatcher
	d.mu.Lock()
	plan, now := d.planner, time.Now()
	if now.Sub(p.seat.since) < quickRun || now.Before(d.nextGiveWayAt) || d.stopping.Err() != nil {
		d.mu.Unlock()
		return false
	}
	free := plan.shares.free()
	gates := plan.openSlotGates(p.queue, free+1, now)
	wanted := slices.ContainsFunc(plan.queues, func(q *queueState) bool { return q != p.queue && plan.wantsSlotOf(q, p.queue, now) })
	askRedis := !wanted && (free <= 0 || len(gates) > 0)
	if wanted || askRedis {
		d.nextGiveWayAt = now.Add(giveWayInterval)
	}
	d.mu.Unlock()
	if !askRedis {
		return wanted
	}
	// A worker with no free slot does not look at its only queue, and a view does not show lanes.
	wanted, err := p.store().OthersWait(ctx, d.now(), p.task.laneToResumeIn(), gates, free <= 0)
	if !wanted && err == nil { // a task of another lane may get another answer
		d.mu.Lock()
		d.nextGiveWayAt = now
		d.mu.Unlock()
	}
	return wanted
}

// wantsSlotOf tells whether a queue has tasks that could start if a task of another gave up its slot.
func (p *planner) wantsSlotOf(q, holder *queueState, now time.Time) bool {
	free := p.shares.free()
	if p.strict && q.priority < holder.priority && !p.urgentIsDue(q, now) {
		return false
	}
	return free <= 0 && p.backlog(q, now) > 0 || len(p.openSlotGates(q, free+1, now)) > 0
}

func (c *candidate) laneToResumeIn() queue.Lane {
	if gates := c.from.Gates(); !c.limited() && len(gates) > 0 && gates[0].Kind == queue.ForBatch {
		return c.from
	}
	return c.lane().Plain()
}

// GiveWay parks the task if its handler has returned err because it was asked to give way, and tells whether that is so.
func (p *Pickup) GiveWay(ctx context.Context, err error) bool {
	if !p.progress.gaveWay(err) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOver {
		return true
	}
	d, c := p.dispatcher, p.task
	p.didItsWork.Store(true)
	c.Hold, c.Wait = queue.Hold{}, queue.Wait{}
	// At a side gate, the lane's wait holds up no other lane.
	lane := c.laneToResumeIn()
	parking := lanes.Parking{Lane: lane, Gate: lane.WaitsAt(lane.Gates()[0].Side(0)), Due: d.now() + headStart.Microseconds(), Pace: d.cfg.Limiter.Pace(c.needs...)}
	if p.parkAt(ctx, parking, time.Now()) {
		d.countDeferral(p.queue.name, queue.Gate{}, ReasonSlot)
	}
	return true
}
