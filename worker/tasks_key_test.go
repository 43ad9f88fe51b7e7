package worker_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/worker"
)

// afterCommand is a hook that sees each command with its reply.
type afterCommand func(redis.Cmder)

func (afterCommand) DialHook(next redis.DialHook) redis.DialHook { return next }

func (see afterCommand) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil {
			see(cmd)
		}
		return err
	}
}

func (see afterCommand) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			see(cmd)
		}
		return err
	}
}

func (m *mending) defaultQueue() *queue.Queue { return queue.New(m.rdb, keys.DefaultPrefix, "default") }

// parkIn makes a batch with one task of the tenant in each lane, and gives the tasks' IDs.
func (m *mending) parkIn(batchID, tenant string, lanes ...queue.Lane) (ids []string) {
	m.t.Helper()
	chunk := batch.Chunk{Batch: batchID, Keep: time.Hour, Last: true}
	for i, lane := range lanes {
		ids = append(ids, batch.TaskID(batchID, int64(i)))
		task, err := queue.Encode(asynq.NewTask("send", fmt.Appendf(nil, `{"Tenant":%q}`, tenant)), asynq.TaskID(ids[i]))
		m.check(err)
		chunk.Tasks = append(chunk.Tasks, batch.Task{Task: task, Route: queue.Route{Lane: lane}})
	}
	m.check(m.defaultQueue().Register(m.t.Context()))
	_, err := batch.Append(m.t.Context(), m.defaultQueue(), chunk, time.Now())
	m.check(err)
	return ids
}

// lanesNaming gives each kind of lane that has a key in its name.
func lanesNaming(key string) []queue.Lane {
	own, shared := queue.GateOf("mail", key), queue.GateOf("provider", "")
	plain := queue.LaneOf(own, shared)
	alone, _ := plain.Alone("some task")
	return []queue.Lane{
		queue.LaneOf(own), plain, plain.Urgent(), alone, plain.OfType("send"), plain.Failing("send"),
		plain.Awaiting(queue.GateOf("search", "")), queue.LaneOf(shared).Awaiting(own),
	}
}

func TestAKeysWaitingTasksAreFoundInEveryKindOfLane(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) { findInEveryKindOfLane(t, redistest.Client(t)) })
	t.Run("cluster", func(t *testing.T) { findInEveryKindOfLane(t, redistest.RealCluster(t).Client(t)) })
}

func findInEveryKindOfLane(t *testing.T, rdb redis.UniversalClient) {
	m := mendingOn(t, rdb, 1)
	tenants := []string{"acme", "acme2", "a&b=c *[ü]%", "!type"}
	want := map[string][]string{}
	for i, tenant := range tenants {
		batchID := fmt.Sprint("b", i)
		ruleLane, _ := queue.RuleLane("send", batchID)
		namingNone := []queue.Lane{ruleLane, queue.UnknownLane("send"), queue.NoLimitLane("send"), queue.BatchLane(batchID)}
		m.enqueue(watchedPayload{Tenant: tenant}, 1)
		want[tenant] = append([]string{tenant + "-1"}, m.parkIn(batchID, tenant, append(lanesNaming(tenant), namingNone...)...)...)
	}
	for _, tenant := range tenants {
		filter := worker.TaskFilter{State: "waiting", Key: tenant}
		for _, filter.Limit = range []string{"", "mail"} {
			var got []string
			for _, task := range m.list(filter) {
				got = append(got, task.ID)
			}
			if !slices.Equal(got, want[tenant]) {
				t.Errorf("%+v lists %q, want %q", filter, got, want[tenant])
			}
		}
		m.touches(m.inspector.DropTasks, filter, int64(len(want[tenant])))
	}
	if left := m.ids(worker.TaskFilter{State: "waiting"}); left != "" {
		t.Errorf("still waiting: %s", left)
	}
}

func TestOtherKeysParkedTasksAreNotRead(t *testing.T) {
	m := newMending(t, 1)
	want := m.parkIn("own", "acme", lanesNaming("acme")...)
	m.parkIn("other", "globex", lanesNaming("globex")...)
	var read []string
	m.rdb.AddHook(afterCommand(func(cmd redis.Cmder) {
		if _, id, isTask := strings.Cut(fmt.Sprint(cmd.Args()[1:]), "}:t:"); isTask && cmd.Name() == "hmget" {
			read = append(read, strings.Fields(id)[0])
		}
	}))
	m.list(worker.TaskFilter{State: "waiting", Key: "acme"})
	if !slices.Equal(read, want) {
		t.Errorf("read %q, want %q", read, want)
	}
}

func TestATaskThatChangesLanesDuringASearchIsFound(t *testing.T) {
	m := newMending(t, 1)
	ctx, q, from := t.Context(), m.defaultQueue(), queue.LaneOf(queue.GateOf("mail", "acme"))
	id, to, moved := m.parkIn("b", "acme", from)[0], from.Failing("send"), false
	m.rdb.AddHook(afterCommand(func(cmd redis.Cmder) {
		if cmd.Name() != "zscan" || cmd.Args()[1] != q.Key("oldest:mail") || moved {
			return
		}
		moved = true
		m.check(m.rdb.Rename(ctx, q.Key("lane:"+from.String()), q.Key("lane:"+to.String())).Err())
		m.check(m.rdb.ZAdd(ctx, q.Key("oldest:mail"), redis.Z{Member: to.String()}).Err())
		m.check(m.rdb.HSet(ctx, q.AsynqKey("t:"+id), "sluice", queue.Mark{Lane: to}.String()).Err())
	}))
	if got := m.ids(worker.TaskFilter{State: "waiting", Key: "acme"}); got != id || !moved {
		t.Errorf("listed %q, want %q; moved is %t", got, id, moved)
	}
}

func TestUnknownTasksThatOnlyTheStateLeavesOutAreReported(t *testing.T) {
	m := newMending(t, 1)
	for _, tenant := range []string{"a", "b"} {
		m.enqueue(watchedPayload{Tenant: tenant}, 2)
		m.check(m.asynq.ArchiveTask("default", tenant+"-1"))
		m.check(m.asynq.ArchiveTask("default", tenant+"-2"))
		key := m.defaultQueue().AsynqKey("t:" + tenant + "-2")
		message := queue.WithError([]byte(m.rdb.HGet(t.Context(), key, "msg").Val()), "outcome unknown: no reply")
		m.check(m.rdb.HSet(t.Context(), key, "msg", message).Err())
	}
	for _, c := range []struct {
		filter  worker.TaskFilter
		listed  string
		unknown int
	}{
		{worker.TaskFilter{}, "a-1 b-1", 2},
		{worker.TaskFilter{Key: "a"}, "a-1", 1},
		{worker.TaskFilter{Key: "c"}, "", 0},
		{worker.TaskFilter{State: "unknown"}, "a-2 b-2", 0},
	} {
		unknown := 0
		c.filter.OnUnknown = func() { unknown++ }
		if got := m.ids(c.filter); got != c.listed || unknown != c.unknown {
			t.Errorf("%+v lists %q and reports %d, want %q and %d", c.filter, got, unknown, c.listed, c.unknown)
		}
	}
}

func TestDroppingWalksThePendingListAtMostFourTimesInAScript(t *testing.T) {
	m := newMending(t, 1)
	m.enqueue(watchedPayload{Tenant: "a"}, 7)
	var covered []int
	m.rdb.AddHook(afterCommand(func(cmd redis.Cmder) {
		if script, isScript := cmd.(*redis.Cmd); isScript && slices.Contains(cmd.Args(), "waiting") {
			covered = append(covered, len(fmt.Sprint(script.Val())))
		}
	}))
	// A walk to a-6 also finds the newer a-7, but no older task.
	m.touches(m.inspector.DropTasks, worker.TaskFilter{IDs: []string{"a-6", "a-7", "a-5", "a-4", "a-3", "a-2", "a-1"}}, 7)
	if left := m.rdb.LLen(t.Context(), m.defaultQueue().AsynqKey("pending")).Val(); left != 0 || !slices.Equal(covered, []int{5, 2}) {
		t.Errorf("the scripts dropped %v tasks and left %d, want [5 2] and none", covered, left)
	}
}
