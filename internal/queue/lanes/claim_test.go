package lanes

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

func TestAClaimMovesNothingAndLapses(t *testing.T) {
	f := newFixture(t)
	f.park("narrow", DefaultWidth, "n")
	f.park("open", Width{Open: true}, "o")
	f.enqueue("p")
	var first Claim
	f.wantNoChange("asynq:*", func() {
		f.wantNoChange(f.queue.Key("lane:*"), func() { first = f.claim(9) })
	})
	f.wantClaimed(first, "p", "n", "o")

	f.now += claimLife - 2
	f.wantClaimed(f.claim(9))
	f.wantClaimed(f.claim(9), "p", "n", "o")
}

func TestAClaimThatIsSentTwiceGivesTheSameTasks(t *testing.T) {
	f := newFixture(t)
	f.park("a", DefaultWidth, "a0", "a1", "a2")
	f.enqueue("p0", "p1", "p2")
	r := f.request(4)
	r.MostPending = 2
	for range 2 {
		f.wantClaimed(f.send(r), "p0", "p1", "a0", "a1")
	}
}

func TestTwoClaimsNeverGetTheSameTask(t *testing.T) {
	f := newFixture(t)
	f.park("a", Width{Open: true}, numbered("a", 20)...)
	f.park("b", Width{Open: true}, numbered("b", 20)...)
	f.enqueue(numbered("p", 20)...)
	var got []string
	for range 30 {
		got = append(got, claimedIDs(f.claim(5))...)
	}
	want := slices.Concat(numbered("a", 20), numbered("b", 20), numbered("p", 20))
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("claimed %q, want each task once", got)
	}
}

func TestOneWorkerAtATimeDecidesOnAGateThatIsNotOpen(t *testing.T) {
	f, gate := newFixture(t), gateFor("a")
	f.park("a", Width{Tasks: 3}, numbered("a", 10)...)
	first := f.claim(8)
	f.wantClaimed(first, "a0", "a1", "a2")
	f.wantClaimed(f.claim(8))
	woken := f.request(8)
	woken.Wake = []queue.Gate{gate}
	f.wantClaimed(f.send(woken))

	tasks := tasksAt(first.Gates[0])
	f.commit(Commit{
		Moves: []Move{startMove(gate, tasks[0], 1), {Action: Leave, Task: tasks[1]}, {Action: Leave, Task: tasks[2]}},
		Gates: []GateUpdate{{Gate: gate, Due: f.now, Width: DefaultWidth}},
	})
	f.wantClaimed(f.claim(8), "a1", "a2")
}

func TestPendingTasksAndLanesShareTheSlots(t *testing.T) {
	for name, c := range map[string]struct{ pending, parked, slots, round, wantPending, wantParked int }{
		"half each":                  {20, 20, 10, 1, 5, 5},
		"few pending":                {2, 20, 10, 1, 2, 8},
		"few parked":                 {20, 2, 10, 1, 8, 2},
		"one slot, in an odd round":  {5, 5, 1, 1, 1, 0},
		"one slot, in an even round": {5, 5, 1, 2, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.park("a", Width{Open: true}, numbered("a", c.parked)...)
			f.enqueue(numbered("p", c.pending)...)
			r := f.request(c.slots)
			r.Serial = c.round
			claim, parked := f.send(r), 0
			for _, g := range claim.Gates {
				parked += g.Quota
			}
			if claim.PendingQuota != c.wantPending || parked != c.wantParked {
				t.Errorf("%d slots for pending tasks and %d for parked, want %d and %d", claim.PendingQuota, parked, c.wantPending, c.wantParked)
			}
		})
	}
}

func TestRechecksGetOnlyTheSlotsThatDueGatesLeave(t *testing.T) {
	const sleeping, withTasks = 5000, 20
	f := newFixture(t)
	// A claim looks into only the first few gates, so the others need no lanes. Equal scores sort by name.
	var others []redis.Z
	for _, key := range numbered("z", sleeping-withTasks) {
		others = append(others, redis.Z{Score: float64(f.now + hour), Member: gateFor(key).String()})
	}
	f.check(f.rdb.ZAdd(t.Context(), f.queue.Key("due"), others...).Err())
	for _, key := range numbered("asleep", withTasks) {
		f.enqueue(key)
		f.commit(Commit{Moves: []Move{f.parkMove(key, laneFor(key), gateFor(key), f.now+hour)}})
	}
	f.check(f.Recheck(t.Context(), "api", f.now))
	f.park("due", Width{Open: true}, numbered("due", 9)...)

	first := f.claim(4)
	f.wantClaimed(first, numbered("due", 4)...)
	if first.View.Rechecks != sleeping {
		t.Errorf("%d gates await a recheck, want %d", first.View.Rechecks, sleeping)
	}
	// Now and then one slot goes to a recheck first, so that rechecks cannot starve.
	fifth := f.request(4)
	fifth.Serial = 5
	f.wantClaimed(f.send(fifth), "asleep0", "due4", "due5", "due6")
	f.wantClaimed(f.claim(4), "due7", "due8", "asleep1", "asleep10")
}

func TestUrgentGatesAreRecheckedFirst(t *testing.T) {
	f := newFixture(t)
	f.enqueue("ordinary", "urgent")
	urgent := laneFor("k").Urgent()
	f.commit(Commit{Moves: []Move{
		f.parkMove("ordinary", laneFor("k"), gateFor("k"), f.now+hour),
		f.parkMove("urgent", urgent, urgent.WaitsAt(gateFor("k")), f.now+hour),
	}})
	sweep := f.request(0)
	sweep.Sweep = true
	if marked := f.send(sweep).View.Rechecks; marked != 2 {
		t.Fatalf("the sweep has marked %d gates, want both", marked)
	}
	f.check(f.Recheck(t.Context(), "api", f.now))
	f.wantClaimed(f.claim(1), "urgent")
	f.wantClaimed(f.claim(1), "ordinary")
}

func TestASleepingTypeGateIsOnlyForWorkersThatKnowTheType(t *testing.T) {
	f := newFixture(t)
	gate := queue.TypeGate("call")
	f.enqueue("new")
	f.commit(Commit{Moves: []Move{f.parkMove("new", queue.UnknownLane("call"), gate, f.now+hour)}})
	sweep := f.request(4)
	sweep.Sweep = true
	seen := f.send(sweep)
	f.wantClaimed(seen)

	knowing := f.request(4)
	knowing.KnownTypes = seen.View.TypeGates
	f.wantClaimed(f.send(knowing), "new")
}
