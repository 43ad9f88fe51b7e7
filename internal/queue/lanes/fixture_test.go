package lanes

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// Lengths of time on the shared clock.
const (
	claimLife = int64(time.Second / time.Microsecond)
	hour      = 3600 * claimLife
)

func gateFor(key string) queue.Gate { return queue.GateOf("api", key) }

func laneFor(key string) queue.Lane { return queue.LaneOf(gateFor(key)) }

// fixture is a queue on a store of its own. The shared clock is now, which only the test and each claim move on.
type fixture struct {
	Store
	t        testing.TB
	rdb      *redis.Client
	now      int64
	attempts int
}

func newFixture(t testing.TB) *fixture {
	rdb := redistest.Client(t)
	return &fixture{Store: Of(queue.New(rdb, keys.DefaultPrefix, "default")), t: t, rdb: rdb, now: 1_800_000_000_000_000}
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) enqueue(ids ...string) {
	f.t.Helper()
	client := asynq.NewClientFromRedisClient(f.rdb)
	for _, id := range ids {
		_, err := client.Enqueue(asynq.NewTask("call", nil), asynq.TaskID(id))
		f.check(err)
	}
}

// request asks for parked and pending tasks, in a round that gives rechecks no slot of their own.
func (f *fixture) request(slots int) ClaimRequest {
	f.now++
	return ClaimRequest{Now: f.now, Horizon: f.now, ClaimEnd: f.now + claimLife, Slots: slots, MostPending: slots, Serial: 1}
}

func (f *fixture) send(r ClaimRequest) Claim {
	f.t.Helper()
	c, err := f.Claim(f.t.Context(), r)
	f.check(err)
	return c
}

func (f *fixture) claim(slots int) Claim {
	f.t.Helper()
	return f.send(f.request(slots))
}

// commit names the attempt, unless c does.
func (f *fixture) commit(c Commit) []Result {
	f.t.Helper()
	if f.attempts++; c.Attempt == "" {
		c.Attempt = "attempt" + strconv.Itoa(f.attempts)
	}
	results, _, err := f.Commit(f.t.Context(), f.now, c)
	f.check(err)
	return results
}

func (f *fixture) parkMove(id string, lane queue.Lane, gate queue.Gate, due int64) Move {
	f.now++
	return Move{Action: Park, Task: Task{ID: id, Mark: queue.Mark{Place: f.now}}, Parking: Parking{Lane: lane, Gate: gate, Due: due}}
}

// park adds tasks to the lane of one key, whose gate is due at once.
func (f *fixture) park(key string, width Width, ids ...string) {
	f.t.Helper()
	f.enqueue(ids...)
	c := Commit{Gates: []GateUpdate{{Gate: gateFor(key), Due: f.now, Width: width}}}
	for _, id := range ids {
		c.Moves = append(c.Moves, f.parkMove(id, laneFor(key), gateFor(key), f.now))
	}
	f.commit(c)
}

func startMove(gate queue.Gate, task Task, tokens float64) Move {
	return Move{Action: Start, Task: task, From: task.Lane, Parking: Parking{Lane: task.Lane, Gate: gate}, Tokens: tokens}
}

// dump gives the contents of each key that matches.
func (f *fixture) dump(pattern string) map[string]string {
	f.t.Helper()
	ctx, contents := f.t.Context(), map[string]string{}
	names, err := f.rdb.Keys(ctx, pattern).Result()
	f.check(err)
	for _, name := range names {
		switch f.rdb.Type(ctx, name).Val() {
		case "hash":
			contents[name] = fmt.Sprintf("%q", f.rdb.HGetAll(ctx, name).Val())
		case "list":
			contents[name] = fmt.Sprintf("%q", f.rdb.LRange(ctx, name, 0, -1).Val())
		case "set":
			contents[name] = fmt.Sprintf("%q", slices.Sorted(slices.Values(f.rdb.SMembers(ctx, name).Val())))
		case "zset":
			if name == f.queue.AsynqKey("lease") { // a repeated commit renews leases, by the wall clock
				contents[name] = fmt.Sprint(f.rdb.ZRange(ctx, name, 0, -1).Val())
				break
			}
			contents[name] = fmt.Sprint(f.rdb.ZRangeWithScores(ctx, name, 0, -1).Val())
		default:
			contents[name] = f.rdb.Get(ctx, name).Val()
		}
	}
	return contents
}

func (f *fixture) wantNoChange(pattern string, act func()) {
	f.t.Helper()
	before := f.dump(pattern)
	if len(before) == 0 {
		f.t.Fatalf("no key matches %s", pattern)
	}
	act()
	if after := f.dump(pattern); !maps.Equal(before, after) {
		f.t.Errorf("the keys changed from\n%v\nto\n%v", before, after)
	}
}

func (f *fixture) wantState(id string, want asynq.TaskState) {
	f.t.Helper()
	info, err := asynq.NewInspectorFromRedisClient(f.rdb).GetTaskInfo("default", id)
	f.check(err)
	if info.State != want {
		f.t.Errorf("task %q is %s, want %s", id, info.State, want)
	}
}

func (f *fixture) wantClaimed(c Claim, want ...string) {
	f.t.Helper()
	if got := claimedIDs(c); !slices.Equal(got, want) {
		f.t.Errorf("claimed %q, want %q", got, want)
	}
}

func tasksAt(g GateClaim) (tasks []Task) {
	for _, lane := range g.Lanes {
		tasks = append(tasks, lane.Tasks...)
	}
	return tasks
}

// claimedIDs gives the pending tasks first.
func claimedIDs(c Claim) (ids []string) {
	tasks := slices.Clone(c.Pending)
	for _, g := range c.Gates {
		tasks = append(tasks, tasksAt(g)...)
	}
	for _, task := range tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

func numbered(prefix string, count int) (ids []string) {
	for i := range count {
		ids = append(ids, prefix+strconv.Itoa(i))
	}
	return ids
}
