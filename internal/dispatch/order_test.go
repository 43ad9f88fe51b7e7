package dispatch

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/turns"
)

var noOtherLane = turns.Turn(math.Inf(1))

// laneOfTasks makes tasks that each take cost tokens at the key "shared".
func laneOfTasks(name string, count int, cost int64, turn turns.Turn) *laneAtGate {
	l := &laneAtGate{turn: turn}
	for _, id := range ids(name, count) {
		needs := []limit.Need{{Limit: "api", Key: "shared", Cost: cost}, {Limit: "api", Key: name, Cost: 7}}
		l.tasks = append(l.tasks, &candidate{Task: lanes.Task{ID: id}, needs: needs})
	}
	return l
}

func pick(nextTurn turns.Turn, quota int, atGate ...*laneAtGate) (picked []string) {
	for _, c := range inTurnOrder(gateFor("shared"), atGate, nextTurn, quota) {
		picked = append(picked, c.ID)
	}
	return picked
}

func TestLanesTakeTurnsByTokens(t *testing.T) {
	light := ids("light", 100)
	wantIDs(t, "picked", pick(noOtherLane, 102, laneOfTasks("heavy", 10, 50, 0), laneOfTasks("light", 200, 1, 0)),
		slices.Concat([]string{"heavy0"}, light[:50], []string{"heavy1"}, light[50:]))
}

func TestAnAllowanceCountsTowardALanesTurn(t *testing.T) {
	deferred := laneOfTasks("deferred", 2, 1, 0)
	deferred.tasks[0].allowance = limit.Need{Limit: "api", Key: "shared", Cost: 2}
	wantIDs(t, "picked", pick(noOtherLane, 5, deferred, laneOfTasks("a", 5, 1, 0)), []string{"deferred0", "a0", "a1", "a2", "deferred1"})
}

func TestPickingStopsWhenTheTurnPassesToATaskThatWasNotClaimed(t *testing.T) {
	light := laneOfTasks("light", 2, 1, 0)
	light.hasMore = true
	wantIDs(t, "beside a lane with more tasks", pick(noOtherLane, 10, laneOfTasks("heavy", 5, 50, 0), light), []string{"heavy0", "light0", "light1"})
	wantIDs(t, "beside a lane that ran out", pick(noOtherLane, 10, laneOfTasks("heavy", 2, 50, 0), laneOfTasks("light", 1, 1, 0)), []string{"heavy0", "light0", "heavy1"})
	wantIDs(t, "ahead of a lane that was left out", pick(2, 10, laneOfTasks("a", 10, 1, 0)), ids("a", 3))
}
