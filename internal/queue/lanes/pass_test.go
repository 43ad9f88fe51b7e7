package lanes

import "testing"

func TestACommitThatStartsOneTaskStartsNoOtherWhenSentAgain(t *testing.T) {
	f := newFixture(t)
	gate := gateFor("a")
	f.park("a", Width{Tasks: 3}, "first", "second", "third")
	tasks := tasksAt(f.claim(3).Gates[0])
	pass := Commit{Attempt: "pass", StartsOne: true}
	for _, task := range tasks {
		pass.Moves = append(pass.Moves, startMove(gate, task, 1))
	}
	f.wantOutcomes(Commit{Attempt: "other", Moves: pass.Moves[:1]}, Started)
	f.wantOutcomes(pass, Left, Started, Left)
	// The first task is deferred, and is at the front of the lane again.
	f.check(f.Park(t.Context(), f.now, "other", tasks[0], Parking{Lane: laneFor("a"), Gate: gate, Due: f.now}))
	f.wantOutcomes(pass, Left, Started, Left)
}
