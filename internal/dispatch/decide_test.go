package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
)

const decidedAt, aSecondLater = 5_000_000, 6_000_000

var passes = admit.Verdict{}

func refusedBy(key string) admit.Verdict {
	return admit.Verdict{Refusal: limit.Refusal{Limit: "api", Key: key, Reason: limit.ReasonRate, RetryAfter: time.Second}}
}

func tooHeavyFor(key string, cost int64) admit.Verdict {
	v := refusedBy(key)
	v.Refusal.Cost, v.Refusal.LighterFits = cost, true
	return v
}

func tenantLane(tenant string) queue.Lane { return queue.LaneOf(gateFor("shared"), gateFor(tenant)) }

// waiting makes a parked task that needs the key "shared" and its tenant's key.
func waiting(tenant string, verdict admit.Verdict) *candidate {
	return &candidate{
		Task: lanes.Task{Mark: queue.Mark{Lane: tenantLane(tenant)}}, from: tenantLane(tenant), verdict: verdict,
		needs: []limit.Need{{Limit: "api", Key: "shared", Cost: 1}, {Limit: "api", Key: tenant, Cost: 1}},
	}
}

func decide(slots int, g *group) lanes.Commit {
	d := decision{slotsLeft: slots, now: decidedAt, pace: newLimiter().Pace}
	d.add(g)
	return d.commit
}

func TestTheVerdictsAtAGateBecomeOneCommit(t *testing.T) {
	const start, leave, slots = lanes.Start, lanes.Leave, 3
	shared, roomy := gateFor("shared"), admit.Verdict{Room: 1000}
	for name, c := range map[string]struct {
		tasks   []*candidate
		actions []lanes.Action
		due     int64
		width   lanes.Width
		moves   []lanes.LaneMove
	}{
		"a gate that refuses sleeps, and keeps its lanes": {
			tasks:   []*candidate{waiting("a", passes), waiting("b", passes), waiting("a", refusedBy("shared")), waiting("b", refusedBy("shared"))},
			actions: []lanes.Action{start, start, leave, leave}, due: aSecondLater, width: lanes.Width{Tasks: 3},
		},
		"a lane moves once to the gate that refused it": {
			tasks:   []*candidate{waiting("a", refusedBy("a")), waiting("b", passes), waiting("a", refusedBy("a"))},
			actions: []lanes.Action{leave, start, leave}, due: decidedAt, width: lanes.Width{Tasks: 6},
			moves: []lanes.LaneMove{{Lane: tenantLane("a"), From: shared, To: gateFor("a"), Due: aSecondLater, ForRoom: true}},
		},
		"a heavy lane moves to a side gate, and those behind it stay due": {
			tasks:   []*candidate{waiting("heavy", tooHeavyFor("shared", 50)), waiting("light", tooHeavyFor("shared", 50))},
			actions: []lanes.Action{leave, leave}, due: decidedAt, width: lanes.Width{Tasks: 4},
			moves: []lanes.LaneMove{{Lane: tenantLane("heavy"), From: shared, To: shared.Side(50), Due: aSecondLater, ForRoom: true}},
		},
		"a gate with much room opens": {
			tasks:   []*candidate{waiting("a", roomy), waiting("b", roomy)},
			actions: []lanes.Action{start, start}, due: decidedAt, width: lanes.Width{Open: true},
		},
		"admitted tasks beyond the slots are left": {
			tasks:   slices.Repeat([]*candidate{waiting("a", passes)}, 4),
			actions: []lanes.Action{start, start, start, leave}, due: decidedAt, width: lanes.Width{Tasks: 8},
		},
	} {
		t.Run(name, func(t *testing.T) {
			commit := decide(slots, &group{gate: shared, tasks: c.tasks})
			var actions []lanes.Action
			for _, m := range commit.Moves {
				actions = append(actions, m.Action)
			}
			if !slices.Equal(actions, c.actions) {
				t.Errorf("actions %v, want %v", actions, c.actions)
			}
			if want := []lanes.GateUpdate{{Gate: shared, Due: c.due, Width: c.width}}; !slices.Equal(commit.Gates, want) {
				t.Errorf("gate updates %+v, want %+v", commit.Gates, want)
			}
			if !slices.Equal(commit.Lanes, c.moves) {
				t.Errorf("lane moves %+v, want %+v", commit.Lanes, c.moves)
			}
		})
	}
}

func TestARefusedPendingTaskIsParkedAtTheGateThatRefusedIt(t *testing.T) {
	for gate, verdict := range map[queue.Gate]admit.Verdict{gateFor("a"): refusedBy("a"), gateFor("shared").Side(50): tooHeavyFor("shared", 50)} {
		task := &candidate{needs: waiting("a", passes).needs, verdict: verdict}
		want := []lanes.Move{{Action: lanes.Park, Parking: lanes.Parking{Lane: tenantLane("a"), Gate: gate, Due: aSecondLater, Asks: task.asks()}}}
		if got := decide(1, &group{tasks: []*candidate{task}}).Moves; !slices.Equal(got, want) {
			t.Errorf("moves %+v, want %+v", got, want)
		}
	}
}

func TestATaskWhoseNeedsHaveChangedMovesToItsNewLaneUnasked(t *testing.T) {
	claim := lanes.GateClaim{Gate: gateFor("old"), Quota: 1, Lanes: []lanes.LaneClaim{{Lane: tenantLane("old"), Tasks: []lanes.Task{{Mark: queue.Mark{Lane: tenantLane("old")}}}}}}
	g := groupAtGate(claim, func(task lanes.Task) *candidate { return &candidate{Task: task, needs: waiting("new", passes).needs} })
	if len(g.tasks) != 0 {
		t.Error("the task goes to the limiter, ahead of those in its new lane")
	}
	if moves := decide(1, g).Moves; len(moves) != 1 || moves[0].Action != lanes.Park || moves[0].From != tenantLane("old") || moves[0].Lane != tenantLane("new") {
		t.Errorf("moves %+v, want one to the new lane", moves)
	}
}
