package dispatch

import (
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
)

// urgentParty names the urgent tasks of a gate, or of a lane that is still pending. A pool's tasks keep one name from the pending
// list to any of its gates. Each member holds room under that name, and would go on holding it for a task that another has served.
func urgentParty(queueName string, gate queue.Gate, first *candidate) string {
	pool := limit.PoolOf(first.needs)
	if pool != "" && gate.IsZero() {
		gate = first.lane().WaitsAt(queue.GateOf(first.needs[0].Limit, pool))
	}
	if pool != "" && gate.Key == pool {
		return partyOf(queueName, pool, gate.SideSuffix())
	}
	return partyOf(queueName, gate.String())
}
