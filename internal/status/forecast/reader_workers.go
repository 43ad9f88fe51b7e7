package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/plain"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/status/activity"
)

// usualTurnaround is the seconds for which a slot stays empty between two tasks, unless that was measured.
const usualTurnaround = 0.005

// assumedRunTime is in seconds. It only decides whether slots may matter to tasks that have not been timed.
const assumedRunTime = 1

// A queueState is all that was read of one queue.
type queueState struct {
	survey.Census
	name   string
	active int64
	runs   activity.Runs
	// pools are the workers' slots that its tasks need, each at once.
	pools []*pool
	// stop and doubt hold for all its lanes.
	stop, doubt obstacle
}

func newQueueState(figures survey.QueueFigures) *queueState {
	q := &queueState{name: figures.Name, active: figures.Active}
	if figures.Paused {
		q.stop = obstacle{cause{reason: QueuePaused}, fmt.Sprintf("queue %q is paused", q.name)}
	}
	return q
}

// A pool is the slots of some workers, or of a concurrency limit.
type pool struct {
	resource
	count, busy int64
	// workers has the slots of each worker, unless the pool is a concurrency limit's.
	workers []int64
	// queues are those whose tasks take the workers' slots.
	queues []*queueState
}

func newPool(c cause, count, busy int64) *pool {
	return &pool{resource: resource{cause: c}, count: max(count, 1), busy: busy}
}

// usable gives the slots that tasks of this run time can have, since workers keep some free. The time is 0 if it is not known.
func (p *pool) usable(run float64) int64 {
	count := p.count
	for _, slots := range p.workers {
		count -= slots - dispatch.MostSlots(slots, time.Duration(run*float64(time.Second)))
	}
	return count
}

// admit puts a lane in the turns for the slots. With no run time, it only notes that they may hold the lane.
func (p *pool) admit(l *lane, run, turnaround, turn, copies float64) {
	usable := p.usable(run)
	if run == 0 {
		if p.busy >= usable {
			l.doubt = obstacle{p.cause, noteUntimed}
		}
		l.untimed = max(l.untimed, l.tasks*copies/float64(p.count)*assumedRunTime)
		return
	}
	l.use(&p.resource, run+turnaround, turn, copies)
	p.supply = slots(usable, p.busy, max(run+turnaround, p.burst/float64(usable)))
}

// readWorkers makes a pool of the workers that serve each queue. A queue takes slots from every pool that has all its workers.
func (r *Reader) readWorkers(ctx context.Context, queues []*queueState) {
	servers, err := plain.Servers(ctx, r.rdb)
	staff := make([][]*queue.Server, len(queues))
	for i, q := range queues {
		for j, server := range servers {
			if server.Active && slices.Contains(server.Queues, q.name) {
				staff[i] = append(staff[i], &servers[j])
			}
		}
		if err != nil {
			q.doubt = obstacle{note: "the workers' state cannot be read"}
		} else if len(staff[i]) == 0 {
			q.doubt = obstacle{cause{reason: NoWorkers}, fmt.Sprintf("no worker has lately reported for queue %q", q.name)}
		}
	}
	for i, members := range staff {
		if len(members) == 0 || slices.ContainsFunc(staff[:i], func(other []*queue.Server) bool { return slices.Equal(other, members) }) {
			continue
		}
		var count int64
		var workers []int64
		for _, server := range members {
			count, workers = count+server.Slots, append(workers, server.Slots)
		}
		p := newPool(cause{reason: Slots}, count, 0)
		p.workers = workers
		for j, q := range queues {
			if len(staff[j]) > 0 && !slices.ContainsFunc(staff[j], func(s *queue.Server) bool { return !slices.Contains(members, s) }) {
				q.pools, p.queues, p.busy = append(q.pools, p), append(p.queues, q), p.busy+q.active
			}
		}
	}
}

func (q *queueState) isFull() bool {
	return slices.ContainsFunc(q.pools, func(p *pool) bool { return p.busy >= p.count })
}

func (q *queueState) slotCount() (count int64) {
	for _, p := range q.pools {
		count = max(count, p.count)
	}
	return count
}

// runTime gives how many seconds the tasks with these limits run, or 0 if too few have.
func (q *queueState) runTime(needs []limit.Need) float64 {
	if s, timed := q.runs.Seconds[activity.KindOf(needs)]; timed {
		return max(s.Mean, 1e-6)
	}
	return 0
}

// meanRunTime is the same for tasks whose limits are not known.
func (q *queueState) meanRunTime() float64 {
	var seconds, count float64
	for _, s := range q.runs.Seconds {
		seconds, count = seconds+max(s.Mean, 1e-6)*s.Count, count+s.Count
	}
	return seconds / cmp.Or(count, 1)
}

// A slotClaim is a lane's on the workers' slots.
type slotClaim struct {
	lane        *lane
	run, weight float64
	// ready means that no limit has held the lane back lately.
	ready bool
}

// shareSlots puts lanes in the turns for the workers' slots, which go by tasks, however long those run.
func (q *queueState) shareSlots(claims []slotClaim) {
	claims = slices.DeleteFunc(claims, func(c slotClaim) bool { return c.lane.stop.note != "" })
	for _, p := range q.pools {
		turnaround := usualTurnaround
		// Slots also stay empty for lack of work. So that time is the turnaround only if work was ready all along.
		if idle, measured := p.idleTime(); measured && (idle < turnaround || slices.ContainsFunc(claims, func(c slotClaim) bool { return c.ready })) {
			turnaround = idle
		}
		for _, c := range claims {
			p.admit(c.lane, c.run, turnaround, 1/c.weight, c.lane.copies)
		}
	}
}

// idleTime gives the seconds for which the slots have lately stood empty, for each task that ran.
// It matters for short tasks, whose pace is set by the workers and Redis more than by their handlers.
func (p *pool) idleTime() (idle float64, measured bool) {
	var bySecond [activity.SecondsWatched]activity.Ends
	for _, q := range p.queues {
		for i, ends := range q.runs.Ends {
			bySecond[i] = activity.Ends{Runs: bySecond[i].Runs + ends.Runs, Ran: bySecond[i].Ran + ends.Ran}
		}
	}
	var values []float64
	for _, ends := range bySecond {
		// Where tasks run for long, those that end in a second say little of that second.
		if ends.Runs >= 2*p.count {
			values = append(values, max(float64(p.count)-ends.Ran.Seconds(), 0)/float64(ends.Runs))
		}
	}
	if len(values) < 2 { // the work may have begun halfway through the only one
		return 0, false
	}
	slices.Sort(values)
	return values[(len(values)-1)/2], true
}
