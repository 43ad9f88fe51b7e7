package rules

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
)

// Route says where a task with these needs waits. It is zero if there are none.
func Route(needs []limit.Need, limiter *admit.Limiter) queue.Route {
	if len(needs) == 0 {
		return queue.Route{}
	}
	route := queue.Route{Demands: make(map[queue.Gate]queue.Demand, len(needs))}
	for _, need := range needs {
		route.Demands[queue.GateOf(need.Limit, need.Key)] = queue.Demand{
			Cost: max(need.Cost, 1),
			Tier: need.Tier,
			Pace: limiter.Pace(need),
		}
		route.Tiered = route.Tiered || need.Tier != ""
	}
	route.Lane = queue.LaneOf(slices.Collect(maps.Keys(route.Demands))...)
	if limit.AnyUrgent(needs) {
		route.Lane = route.Lane.Urgent()
	}
	return route
}
