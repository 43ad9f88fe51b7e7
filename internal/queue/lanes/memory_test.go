package lanes

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// withBacklog gives a queue whose pending tasks, numbered from 0, fill three quarters of its Redis. Its worker may not run the denied command.
func withBacklog(t *testing.T, tasks int, denied string) *fixture {
	server, ctx := redistest.Real(t), t.Context()
	f := &fixture{t: t, rdb: server.Client(t), now: 1_800_000_000_000_000}
	f.check(f.rdb.Do(ctx, "ACL", "SETUSER", "worker", "on", ">secret", "~*", "+@all", "-"+denied).Err())
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "worker", Password: "secret"})
	t.Cleanup(func() { _ = rdb.Close() })
	f.Store = Of(queue.New(rdb, keys.DefaultPrefix, "default"))
	f.check(f.rdb.Eval(ctx, `for id = 0, ARGV[1] - 1 do
		redis.call('HSET', 'asynq:{default}:t:' .. id, 'state', 'pending', 'msg', string.rep('x', 70))
		redis.call('LPUSH', 'asynq:{default}:pending', id)
	end return 1`, nil, tasks).Err())
	used, err := strconv.Atoi(f.rdb.InfoMap(ctx, "memory").Item("Memory", "used_memory"))
	f.check(err)
	f.check(f.rdb.ConfigSet(ctx, "maxmemory", strconv.Itoa(used*4/3)).Err())
	return f
}

// parkWhileRoom parks the pending tasks from an ID on, and gives the first that had no room, or else end.
func (f *fixture) parkWhileRoom(from, end int) int {
	const perCommit = 50
	for ; from < end; from += perCommit {
		var c Commit
		for id := from; id < from+perCommit; id++ {
			c.Moves = append(c.Moves, f.parkMove(strconv.Itoa(id), laneFor("a"), gateFor("a"), f.now))
		}
		if f.commit(c)[0].Outcome == NoRoom {
			break
		}
	}
	return from
}

func TestParkingLeavesRoomInRedis(t *testing.T) {
	for _, denied := range []string{"config", "info"} {
		t.Run("no "+denied, func(t *testing.T) {
			const tasks = 12_000
			f := withBacklog(t, tasks, denied)
			parked := f.parkWhileRoom(0, tasks)
			if parked <= fewParked || parked == tasks {
				t.Fatalf("%d of %d tasks were parked", parked, tasks)
			}
			if next := f.rdb.LIndex(t.Context(), "asynq:{default}:pending", -1).Val(); next != strconv.Itoa(parked) {
				t.Errorf("task %s is next, want %d", next, parked)
			}
			for i := range 100 {
				f.enqueue("new" + strconv.Itoa(i))
			}

			urgent := f.parkMove("new0", laneFor("a").Urgent(), gateFor("a").Urgent(), f.now)
			if got := f.commit(Commit{Moves: []Move{urgent}})[0].Outcome; got != Parked {
				t.Errorf("an urgent task: %s", got)
			}
			f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
			if got := f.parkWhileRoom(parked, parked+100); got != parked+100 {
				t.Errorf("with memory to spare, parking stopped at task %d", got)
			}
		})
	}
}

func TestAFullRedisStartsNoTaskThatWouldAddAResult(t *testing.T) {
	f := withBacklog(t, 2, "config")
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	tasks := f.claim(2).Pending
	if got := f.commit(Commit{Moves: []Move{{Action: Start, Task: tasks[0]}}})[0].Outcome; got != Started {
		t.Errorf("a task that keeps nothing: %s", got)
	}
	got := f.commit(Commit{Attempt: "keeps", Moves: []Move{{Action: Start, Task: tasks[1], KeepsResult: true}}})[0].Outcome
	if got != Full || f.rdb.LLen(t.Context(), "asynq:{default}:pending").Val() != 1 {
		t.Errorf("a task that keeps its result: %s", got)
	}
}
