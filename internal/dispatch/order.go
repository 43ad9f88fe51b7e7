package dispatch

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/turns"
)

// laneAtGate is the claimed tasks of one lane.
type laneAtGate struct {
	turn    turns.Turn
	tasks   []*candidate
	hasMore bool // than were claimed
}

// inTurnOrder picks up to quota tasks. Each time, the lane with the lowest turn gives its first task,
// and its turn rises by that task's tokens over its weight. At an urgent gate the turn is the
// place of the lane's first task. It stops when the turn passes to a task that was not claimed.
func inTurnOrder(gate queue.Gate, atGate []*laneAtGate, leftOut turns.Turn, quota int) (picked []*candidate) {
	var order turns.Order[*laneAtGate]
	unclaimed := turns.Turn(math.Inf(1)) // the lowest turn of a lane whose claimed tasks have run out
	setTurn := func(lane *turns.Taker[*laneAtGate], turn turns.Turn) {
		switch tasks := lane.Value.tasks; {
		case len(tasks) == 0:
			order.Remove(lane)
			if lane.Value.hasMore {
				unclaimed = min(unclaimed, turn)
			}
		case gate.IsUrgent():
			order.Set(lane, turns.Turn(tasks[0].Place))
		default:
			order.Set(lane, turn)
		}
	}
	for _, lane := range atGate {
		setTurn(&turns.Taker[*laneAtGate]{Value: lane}, lane.turn)
	}
	for len(picked) < quota && order.Len() > 0 {
		next := order.First()
		c := next.Value.tasks[0]
		weight := cmp.Or(c.weight, 1)
		// Less than a token ahead of a lane that was left out counts as level with it.
		inWholeTokens := turns.Turn(math.Floor(float64(next.Turn())*weight) / weight)
		if len(picked) > 0 && inWholeTokens > min(leftOut, unclaimed) || len(picked) == 0 && next.Turn() > unclaimed {
			break
		}
		picked, next.Value.tasks = append(picked, c), next.Value.tasks[1:]
		setTurn(next, next.Turn().After(c.tokensAt(gate), weight))
	}
	return picked
}
