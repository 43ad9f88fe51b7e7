package forecast

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
)

// A Plan is work that is not in Redis, or not all of it, and that has its limits to itself.
type Plan struct {
	// Loads are those of the keys that have most to admit.
	Loads []Load
	// Tasks run in so many Slots of a worker of the Queue. With no Slots, only rates and pauses count.
	Queue        string
	Tasks, Slots int64
}

// A Load is what a plan asks of one key.
type Load struct {
	// Need has the cost of all the tasks.
	Need  limit.Need
	Tasks int64
}

// Plan tells when the last task of a plan will start, and what holds it. The Reason is empty if nothing does.
// A plan does not say which keys go together, so each is taken by itself.
func (r *Reader) Plan(ctx context.Context, plan Plan) (Holder, error) {
	var needs []limit.Need
	for _, load := range plan.Loads {
		needs = append(needs, load.Need)
	}
	keys, err := r.readKeys(ctx, needs)
	if err != nil {
		return Holder{}, err
	}
	q := &queueState{name: plan.Queue}
	if plan.Slots > 0 {
		if q.runs, err = r.activity.Runs(ctx, plan.Queue, keys.now); err != nil {
			return Holder{}, err
		}
	}
	f := &Forecast{now: keys.now}
	var demands []demand
	for _, load := range plan.Loads {
		l := q.newLine(load.Tasks, 1)
		d := demand{keys.byGate[queue.GateOf(load.Need.Limit, load.Need.Key)], float64(load.Need.Cost) / float64(load.Tasks), 1, 1}
		if l.urgent = load.Need.Urgent; plan.Slots == 0 {
			d.concurrency = nil
		}
		l.pass(append(keys.widerDemands(load.Need.Limit, "", 1, 1), d), q.runTime(needs))
		f.lines, demands = append(f.lines, l), append(demands, d)
	}
	if plan.Slots > 0 && plan.Tasks > 0 {
		// The worker's slots count as taken, so that nothing is promised before a task has been timed.
		workers, all := newPool(cause{reason: Slots}, plan.Slots, plan.Slots), q.newLine(plan.Tasks, 1)
		q.pools, workers.queues = []*pool{workers}, []*queueState{q}
		q.shareSlots([]slotClaim{{&all.lane, q.runTime(needs), 1, !slices.ContainsFunc(demands, demand.isTight)}})
		f.lines = append(f.lines, all)
	}
	solve(f.lanes())
	h, _ := f.Holder()
	h.Estimate, _ = f.latest(whole(f.lines))
	return h, nil
}
