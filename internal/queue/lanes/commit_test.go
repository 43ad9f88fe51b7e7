package lanes

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
)

// eachOddID runs a test with text that the scripts could take for their own separators and patterns.
func eachOddID(t *testing.T, test func(f *fixture, id string)) {
	for name, id := range map[string]string{"plain": "task", "separators": "1 a=b&c#2 @x", "patterns": "%d*[{x}]\\", "controls": "é\x00\r\n\"'"} {
		t.Run(name, func(t *testing.T) { test(newFixture(t), id) })
	}
}

func TestACommitBearsBeingSentTwice(t *testing.T) {
	eachOddID(t, func(f *fixture, id string) {
		gate, movedTo := gateFor(id), gateFor(id).Side(50)
		f.park(id, Width{Tasks: 3}, id+"lane", id+"stays")
		f.enqueue(id+"start", id+"park", id+"behind")
		claim := f.claim(10)
		behind := f.parkMove(id+"behind", laneFor(id), queue.Gate{}, 0)
		behind.Action = ParkBehind
		parked := tasksAt(claim.Gates[0])
		c := Commit{
			Attempt: "once",
			Moves: []Move{
				startMove(queue.Gate{}, claim.Pending[0], 1), startMove(gate, parked[0], 5),
				f.parkMove(id+"park", laneFor("other"), gateFor("other"), f.now+hour), behind, {Action: Leave, Task: parked[1]},
			},
			Gates: []GateUpdate{{Gate: gate, Due: f.now + hour, Width: Width{Tasks: 4}}},
			Lanes: []LaneMove{{Lane: laneFor(id), From: gate, To: movedTo, Due: f.now + hour}},
		}
		want := []Result{
			{Outcome: Started, Message: claim.Pending[0].Message}, {Outcome: Started, Message: parked[0].Message},
			{Outcome: Parked, Gate: gateFor("other")}, {Outcome: Parked, Gate: gate}, {Outcome: Left},
		}
		if got := f.commit(c); !slices.Equal(got, want) {
			f.t.Errorf("results %+v, want %+v", got, want)
		}
		f.wantNoChange("*", func() {
			if got := f.commit(c); !slices.Equal(got[:2], want[:2]) {
				f.t.Errorf("results %+v the second time, want the same tasks started", got)
			}
		})
		if active := f.rdb.LLen(f.t.Context(), f.queue.AsynqKey("active")).Val(); active != 2 {
			f.t.Errorf("%d tasks are active, want 2", active)
		}
	})
}

func TestOnlyOneOfTwoAttemptsStartsATask(t *testing.T) {
	f := newFixture(t)
	f.park("a", DefaultWidth, "parked")
	f.enqueue("pending")
	claim := f.claim(2)
	c := Commit{Moves: []Move{startMove(queue.Gate{}, claim.Pending[0], 1), startMove(gateFor("a"), tasksAt(claim.Gates[0])[0], 1)}}
	for _, want := range []Outcome{Started, Left} {
		if got := f.commit(c); got[0].Outcome != want || got[1].Outcome != want {
			t.Errorf("results %+v, want both %s", got, want)
		}
	}
}

func TestAPendingTaskJoinsItsLaneOnlyBehindAnOlderOne(t *testing.T) {
	f := newFixture(t)
	f.enqueue("older", "younger")
	before := f.now
	f.park("a", DefaultWidth, "parked")
	start := func(id string, place int64) Move {
		return Move{Action: Start, Task: Task{ID: id, Mark: queue.Mark{Place: place}}, Parking: Parking{Lane: laneFor("a")}}
	}
	if got := f.commit(Commit{Moves: []Move{start("older", before), start("younger", f.now+1)}}); got[0].Outcome != Started || got[1].Outcome != Parked {
		t.Errorf("results %+v, want the older started and the younger parked", got)
	}
	if f.rdb.HExists(t.Context(), f.queue.Key("latest"), "").Val() {
		t.Error("the younger was noted under a type with no name")
	}
}

func TestAStartThatIsTurnedBackWakesTheGate(t *testing.T) {
	f := newFixture(t)
	f.enqueue("older", "younger")
	const hour = 3600e6
	f.commit(Commit{Moves: []Move{f.parkMove("older", laneFor("a"), gateFor("a"), f.now+hour)}})
	f.commit(Commit{Moves: []Move{{Action: Start, Task: Task{ID: "younger", Mark: queue.Mark{Place: f.now + hour}}, Parking: Parking{Lane: laneFor("a")}}}})
	if gates := f.claim(1).Gates; len(gates) != 1 || tasksAt(gates[0])[0].ID != "older" {
		t.Errorf("the claim brought %+v, want the older task", gates)
	}
}

func TestParkAndPutBackBearBeingSentTwice(t *testing.T) {
	hold := queue.Hold{NotBefore: 7, Allowance: 3, AllowanceAt: gateFor("other")}
	for name, c := range map[string]struct {
		undo  func(f *fixture, task Task) error
		state asynq.TaskState
	}{
		"Park": {func(f *fixture, task Task) error {
			return f.Park(f.t.Context(), f.now, "first", task, Parking{Lane: task.Lane, Gate: task.Lane.Gates()[0], Due: f.now})
		}, asynq.TaskStateScheduled},
		"PutBack": {func(f *fixture, task Task) error { return f.PutBack(f.t.Context(), "first", task) }, asynq.TaskStatePending},
	} {
		t.Run(name, func(t *testing.T) {
			eachOddID(t, func(f *fixture, id string) {
				f.park(id, DefaultWidth, id)
				task := tasksAt(f.claim(1).Gates[0])[0]
				f.commit(Commit{Attempt: "first", Moves: []Move{startMove(gateFor(id), task, 1)}})
				task.Hold, task.Wait = hold, queue.Wait{Cause: queue.PushedBack, Since: f.now}
				undo := func() { f.check(c.undo(f, task)) }
				undo()
				f.wantState(id, c.state)
				f.wantNoChange("*", undo)

				claim := f.claim(1)
				again, move := claim.Pending, Move{Action: Start, Task: task}
				for _, g := range claim.Gates {
					again, move = tasksAt(g), startMove(g.Gate, task, 1)
				}
				for i := range again {
					again[i].PendingSince = 0 // asynq's own field, which putting back sets
				}
				if !slices.Equal(again, []Task{task}) {
					f.t.Fatalf("claimed %+v, want %+v", again, task)
				}
				// The repeat may also come after another attempt has started the task.
				f.commit(Commit{Attempt: "second", Moves: []Move{move}})
				f.wantState(id, asynq.TaskStateActive)
				f.wantNoChange("*", undo)
			})
		})
	}
}

// decideAtRandom starts a gate's tasks, or has them refused there, at a side gate or at another of their gates.
func decideAtRandom(f *fixture, random *rand.Rand, g GateClaim) (started int) {
	due, tasks := f.now+random.Int64N(3*claimLife), random.IntN(5)
	c := Commit{Gates: []GateUpdate{{Gate: g.Gate, Due: due, Width: Width{Open: tasks == 0, Tasks: tasks}}}}
	for _, lane := range g.Lanes {
		passing := random.IntN(len(lane.Tasks)+1) * random.IntN(2)
		for _, task := range lane.Tasks[:passing] {
			c.Moves = append(c.Moves, startMove(g.Gate, task, float64(1+49*random.IntN(2))))
		}
		for _, task := range lane.Tasks[passing:] {
			c.Moves = append(c.Moves, Move{Action: Leave, Task: task, From: lane.Lane})
		}
		refusers := append(lane.Lane.Gates(), gateFor("shared").Side(50))
		if to := refusers[random.IntN(len(refusers))]; passing < len(lane.Tasks) && to != g.Gate {
			c.Lanes = append(c.Lanes, LaneMove{Lane: lane.Lane, From: g.Gate, To: to, Due: f.now + random.Int64N(3*claimLife), ForRoom: true})
		}
	}
	for _, result := range f.commit(c) {
		if result.Outcome == Started {
			started++
		}
	}
	return started
}

func TestNoKeyOutlivesTheTasks(t *testing.T) {
	const tasks = 30
	for seed := range uint64(3) {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
			var parking Commit
			for _, id := range numbered("task", tasks) {
				f.enqueue(id)
				lane := queue.LaneOf(gateFor("shared"), queue.GateOf("tenant", strconv.Itoa(random.IntN(6))))
				parking.Moves = append(parking.Moves, f.parkMove(id, lane, lane.Gates()[random.IntN(2)], f.now))
			}
			f.commit(parking)

			started, kindsSeen := 0, map[string]bool{}
			for round, parked := 1, true; parked; round++ {
				if round > 1000 {
					t.Fatalf("%d of %d tasks started, and gates are left: %v", started, tasks, f.dump(f.queue.Key("*")))
				}
				if round%7 == 0 {
					f.check(f.Recheck(t.Context(), "", f.now))
				}
				for _, key := range f.rdb.Keys(t.Context(), f.queue.Key("*")).Val() {
					kind, _, _ := strings.Cut(strings.TrimPrefix(key, f.queue.Key("")), ":")
					kindsSeen[kind] = true
				}
				r := f.request(4)
				if r.Serial = round; round%3 == 0 {
					r.Wake = []queue.Gate{gateFor("shared")}
				}
				claim := f.send(r)
				for _, g := range claim.Gates {
					started += decideAtRandom(f, random, g)
				}
				parked, f.now = claim.View.FirstGate != queue.Gate{}, f.now+claimLife/2
			}

			if started != tasks {
				t.Errorf("%d of %d tasks started", started, tasks)
			}
			for _, kind := range []string{"side", "moves", "width", "recheck"} {
				if !kindsSeen[kind] {
					t.Errorf("the run never made a %q key", kind)
				}
			}
			for key, contents := range f.dump(f.queue.Key("*")) {
				if f.rdb.PTTL(t.Context(), key).Val() == -1 {
					t.Errorf("%s is left for ever, with %s", key, contents)
				}
			}
		})
	}
}

func TestAGateKeepsItsRoomOnlyForALaneThatWaitsForRoom(t *testing.T) {
	for name, forRoom := range map[string]bool{"it lacks tokens": true, "it is held": false} {
		t.Run(name, func(t *testing.T) {
			const second = 1_000_000
			f := newFixture(t)
			shared, other := gateFor("shared"), gateFor("other")
			f.park("shared", DefaultWidth, "stays")
			f.park("other", DefaultWidth, "moves")
			for _, way := range [][2]queue.Gate{{other, shared}, {shared, other}, {other, shared}, {shared, other}} {
				f.now += 10 * second
				f.commit(Commit{Attempt: "move", Lanes: []LaneMove{{Lane: laneFor("other"), From: way[0], To: way[1], Due: f.now + second, ForRoom: forRoom}}})
			}
			if stays := slices.Contains(claimedIDs(f.claim(10)), "stays"); stays == forRoom {
				t.Errorf("that the other lane at the gate goes on is %v", stays)
			}
		})
	}
}
