package lanes

import (
	"testing"

	"github.com/sluice/sluice/internal/queue"
)

func TestRoundsSideBySideServeDifferentLanesOfAWeightedGate(t *testing.T) {
	const rounds, slots = 4, 5
	f := newFixture(t)
	shared := queue.GateOf("shared", "")
	parking := Commit{Gates: []GateUpdate{{Gate: shared, Due: f.now, Width: Width{Open: true}}}}
	for _, key := range numbered("tenant", 2*rounds*slots) {
		ids := numbered(key+"-", rounds)
		f.enqueue(ids...)
		for _, id := range ids {
			parking.Moves = append(parking.Moves, f.parkMove(id, queue.LaneOf(gateFor(key), shared), shared, f.now))
		}
	}
	f.commit(parking)
	// The gate learns of a weight when a task starts.
	start := startMove(shared, tasksAt(f.claim(1).Gates[0])[0], 1)
	start.Weight = 0.5
	f.commit(Commit{Moves: []Move{start}})

	claims := map[queue.Lane]int{}
	for range rounds {
		for _, task := range tasksAt(f.claim(slots).Gates[0]) {
			claims[task.Lane]++
		}
	}
	if len(claims) != rounds*slots {
		t.Errorf("%d rounds of %d slots served %d lanes, want %d: %v", rounds, slots, len(claims), rounds*slots, claims)
	}
}
