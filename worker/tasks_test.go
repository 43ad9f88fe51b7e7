package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// mending has tasks of the type "send" pass the limit "mail" by tenant.
type mending struct {
	*watched
	asynq  *asynq.Inspector
	client *scheduler.Client
	broken atomic.Bool
	runs   atomic.Int64
}

func newMending(t *testing.T, perHour int64) *mending {
	t.Parallel()
	return mendingOn(t, redistest.Client(t), perHour)
}

func mendingOn(t *testing.T, rdb redis.UniversalClient, perHour int64) *mending {
	limit := watchedRate(perHour, time.Hour)
	limit.Breaker = new(false)
	m := &mending{watched: watch(t, rdb, map[string]throttle.Limit{"mail": limit}, worker.Rule{Limit: "mail", Key: watchedTenant})}
	m.asynq = asynq.NewInspectorFromRedisClient(rdb)
	var err error
	m.client, err = scheduler.NewClient(rdb, scheduler.Config{Limiter: m.cfg.Limiter, Tasks: m.cfg.Tasks})
	m.check(err)
	m.broken.Store(true)
	return m
}

func (m *mending) handle(context.Context, *asynq.Task) error {
	if m.runs.Add(1); m.broken.Load() {
		return errors.New("the API is broken")
	}
	return nil
}

func (m *mending) list(filter worker.TaskFilter) (tasks []worker.ListedTask) {
	m.t.Helper()
	for task, err := range m.inspector.Tasks(m.t.Context(), filter) {
		m.check(err)
		tasks = append(tasks, task)
	}
	return tasks
}

func (m *mending) ids(filter worker.TaskFilter) string {
	m.t.Helper()
	var ids []string
	for _, task := range m.list(filter) {
		ids = append(ids, task.ID)
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

func (m *mending) awaitCount(state string, count int) {
	m.t.Helper()
	m.await(fmt.Sprint(count, " tasks ", state), func(worker.Status) bool { return len(m.list(worker.TaskFilter{State: state})) == count })
}

type taskAction func(context.Context, worker.TaskFilter) (int64, error)

func (m *mending) touches(act taskAction, filter worker.TaskFilter, want int64) {
	m.t.Helper()
	if got, err := act(m.t.Context(), filter); got != want || err != nil {
		m.t.Fatalf("%+v touched %d tasks, want %d; error %v", filter, got, want, err)
	}
}

func (m *mending) enqueueBatch(id, tenant string, count int) {
	m.t.Helper()
	_, err := m.client.EnqueueBatch(m.t.Context(), scheduler.Batch{ID: id, Options: []asynq.Option{asynq.MaxRetry(0)}, Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < count && yield(asynq.NewTask("send", fmt.Appendf(nil, `{"Tenant":%q}`, tenant)), nil); i++ {
		}
	}})
	m.check(err)
}

func (m *mending) batchIs(id, want string) {
	m.t.Helper()
	b, err := m.client.Batch(m.t.Context(), id)
	m.check(err)
	if got := fmt.Sprintf("%d waiting, %d done, %d failed, %d cancelled, ended %t", b.Waiting, b.Done, b.Failed, b.Cancelled, b.Ended); got != want {
		m.t.Fatalf("batch %s has %s; want %s", id, got, want)
	}
}

func TestTasksAreFoundByStateTypeLimitAndKey(t *testing.T) {
	m := newMending(t, 2)
	m.enqueue(watchedPayload{Tenant: "a"}, 3, asynq.MaxRetry(0))
	m.enqueue(watchedPayload{Tenant: "b&c"}, 1, asynq.MaxRetry(4), asynq.Queue("bulk"))
	m.enqueue(watchedPayload{Tenant: "later"}, 1, asynq.ProcessIn(time.Hour))
	_, err := m.client.Enqueue(t.Context(), asynq.NewTask("free", nil, asynq.TaskID("free"), asynq.MaxRetry(0)))
	m.check(err)
	server := m.work(m.handle)
	m.awaitCount("failed", 3)
	m.awaitCount("retrying", 1)
	m.awaitBacklog(1)
	server.Shutdown()
	m.enqueue(watchedPayload{Tenant: "new"}, 1)

	for want, filter := range map[string]worker.TaskFilter{
		"a-1 a-2 free": {},
		"free":         {Type: "free"},
		"a-1 a-2":      {Limit: "mail"},
		"":             {Limit: "other", Key: "a"},
		"b&c-1":        {State: "retrying", Key: "b&c"},
		"a-3 new-1":    {State: "waiting"},
		"a-3":          {State: "waiting", Limit: "mail", Key: "a"},
		"new-1":        {State: "waiting", Key: "new"},
		"a-1 later-1":  {IDs: []string{"later-1", "a-1", "a-1"}},
	} {
		if got := m.ids(filter); got != want {
			t.Errorf("%+v lists %q, want %q", filter, got, want)
		}
	}
	listed, status := m.list(worker.TaskFilter{State: "retrying"})[0], m.task("b&c-1")
	if listed.LastError != "the API is broken" || listed.Retried != 1 || listed.MaxRetry != 4 || listed.Queue != "bulk" || listed.NextRetry.IsZero() {
		t.Errorf("listed %+v", listed)
	}
	if status.LastError != listed.LastError || !status.LastFailed.Equal(listed.LastFailed) || !status.ExpectedStart.Equal(listed.NextRetry) {
		t.Errorf("status has %+v, the list %+v", status, listed)
	}
	var causes []string
	for _, f := range m.status(worker.StatusQuery{}).Failures {
		causes = append(causes, fmt.Sprint(f.Type, " ", f.Retrying, f.Failed, " ", f.Cause))
	}
	if want := []string{"send 1 2 the API is broken", "free 0 1 the API is broken"}; !slices.Equal(causes, want) {
		t.Errorf("status has the causes %q, want %q", causes, want)
	}
}

func TestRetriedTasksGoThroughTheirLimitsWithAllTheirRetries(t *testing.T) {
	m := newMending(t, 9)
	m.enqueue(watchedPayload{Tenant: "a"}, 4, asynq.MaxRetry(1))
	server := m.work(m.handle)
	m.awaitCount("retrying", 4)
	m.touches(m.inspector.RetryTasks, worker.TaskFilter{State: "retrying"}, 4)
	m.awaitCount("failed", 4)
	m.broken.Store(false)
	m.touches(m.inspector.RetryTasks, worker.TaskFilter{All: true}, 4)
	m.awaitBacklog(3)
	server.Shutdown()
	if m.runs.Load() != 9 || m.ids(worker.TaskFilter{}) != "" {
		t.Errorf("%d runs under a limit of 9; still failed: %s", m.runs.Load(), m.ids(worker.TaskFilter{}))
	}
	for _, task := range m.list(worker.TaskFilter{State: "waiting"}) {
		if task.Retried != 0 {
			t.Errorf("%s has used %d retries", task.ID, task.Retried)
		}
	}
}

func TestRetryingAndDroppingKeepTheCountsOfBatchesAndLanes(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) { retryAndDropInABatch(t, redistest.Client(t)) })
	t.Run("cluster", func(t *testing.T) { retryAndDropInABatch(t, redistest.RealCluster(t).Client(t)) })
}

func retryAndDropInABatch(t *testing.T, rdb redis.UniversalClient) {
	rdb.AddHook(resendingChanges{})
	m := mendingOn(t, rdb, 6)
	m.enqueueBatch("b", "a", 10)
	server := m.work(m.handle)
	m.awaitCount("failed", 6)
	m.awaitBacklog(4)
	server.Shutdown()

	m.touches(m.inspector.DropTasks, worker.TaskFilter{State: "waiting", Key: "a"}, 4)
	m.batchIs("b", "0 waiting, 0 done, 6 failed, 4 cancelled, ended true")
	m.awaitBacklog(0)

	// As when asynq's archive is full.
	m.check(m.asynq.DeleteTask("default", "batch:b:0"))
	m.check(m.asynq.DeleteTask("default", "batch:b:1"))
	if failed := m.list(worker.TaskFilter{Key: "a"}); len(failed) != 6 || failed[0].ID != "batch:b:0" || failed[0].LastError != "the API is broken" {
		t.Fatalf("failed: %+v", failed)
	}
	if task := m.task("batch:b:0"); task.State != "archived" || task.LastError != "the API is broken" {
		t.Errorf("status has %+v", task)
	}
	m.touches(m.inspector.DropTasks, worker.TaskFilter{IDs: []string{"batch:b:0", "batch:b:5"}}, 2)
	m.batchIs("b", "0 waiting, 0 done, 6 failed, 4 cancelled, ended true")
	m.touches(m.inspector.RetryTasks, worker.TaskFilter{Type: "send"}, 4)
	m.batchIs("b", "4 waiting, 0 done, 2 failed, 4 cancelled, ended false")
	m.awaitBacklog(4)
	if revived, err := m.client.RetryBatch(t.Context(), "b"); revived != 0 || err != nil {
		t.Errorf("RetryBatch revived %d dropped tasks, error %v", revived, err)
	}

	m.broken.Store(false)
	m.check(m.cfg.Limiter.Set(t.Context(), "mail", "", throttle.Override{Rates: watchedRate(100, time.Hour).Rates}))
	m.work(m.handle)
	m.await("the batch's end", func(s worker.Status) bool { return s.Batches[0].Ended })
	m.batchIs("b", "0 waiting, 4 done, 2 failed, 4 cancelled, ended true")
}

// resendingChanges sends each script that retries or drops twice, as go-redis does after a lost reply.
type resendingChanges struct{}

func (resendingChanges) DialHook(next redis.DialHook) redis.DialHook { return next }

func (resendingChanges) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (resendingChanges) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil && strings.HasPrefix(cmd.Name(), "eval") && (slices.Contains(cmd.Args(), "waiting") || slices.Contains(cmd.Args(), "failed")) {
			return next(ctx, cmd)
		}
		return err
	}
}

func TestDroppingSomePendingTasksKeepsTheRestInOrder(t *testing.T) {
	m := newMending(t, 1)
	var kept []string
	client := asynq.NewClientFromRedisClient(m.rdb)
	for i := range 1500 {
		id, tenant := fmt.Sprint(i), "drop"
		if i%3 == 1 {
			tenant, kept = "keep", append(kept, id)
		}
		_, err := client.Enqueue(asynq.NewTask("send", fmt.Appendf(nil, `{"Tenant":%q}`, tenant), asynq.TaskID(id)))
		m.check(err)
	}
	m.touches(m.inspector.DropTasks, worker.TaskFilter{IDs: []string{"1499", "0", "750"}}, 3)
	m.touches(m.inspector.DropTasks, worker.TaskFilter{State: "waiting", Key: "drop"}, 997)
	slices.Reverse(kept)
	if pending := m.rdb.LRange(t.Context(), "asynq:{default}:pending", 0, -1).Val(); !slices.Equal(pending, kept) {
		t.Errorf("%d are pending, want %d in their order: %.200v", len(pending), len(kept), pending)
	}
	if hashes := len(m.rdb.Keys(t.Context(), "asynq:{default}:t:*").Val()); hashes != len(kept) {
		t.Errorf("%d tasks are stored, want %d", hashes, len(kept))
	}
}

func TestDroppingAUniqueTaskFreesItsLock(t *testing.T) {
	m := newMending(t, 1)
	for range 2 {
		m.enqueue(watchedPayload{Tenant: "a"}, 1, asynq.Unique(time.Hour))
		m.touches(m.inspector.DropTasks, worker.TaskFilter{State: "waiting"}, 1)
	}
}

func TestTasksThatAsynqArchivedWhileParkedLeaveTheirLane(t *testing.T) {
	m := newMending(t, 1)
	m.enqueueBatch("b", "a", 3)
	m.check(m.asynq.ArchiveTask("default", "batch:b:0"))
	m.check(m.asynq.ArchiveTask("default", "batch:b:1"))
	m.touches(m.inspector.DropTasks, worker.TaskFilter{IDs: []string{"batch:b:0"}}, 1)
	m.touches(m.inspector.RetryTasks, worker.TaskFilter{All: true}, 1)
	m.batchIs("b", "2 waiting, 0 done, 1 failed, 0 cancelled, ended false")
	if s := m.status(worker.StatusQuery{}); s.Limits[0].Waiting+s.Queues[0].Pending != 2 {
		t.Errorf("%d parked and %d pending, want 2 in all", s.Limits[0].Waiting, s.Queues[0].Pending)
	}
}

func TestWhatCannotBeChangedIsNamedAndTheRestIsDone(t *testing.T) {
	m := newMending(t, 1)
	m.enqueue(watchedPayload{Tenant: "a"}, 3)
	m.check(m.asynq.ArchiveTask("default", "a-1"))
	m.enqueue(watchedPayload{Tenant: "later"}, 1, asynq.ProcessIn(time.Hour))
	m.enqueueBatch("b", "b", 1)
	m.check(m.asynq.ArchiveTask("default", "batch:b:0"))
	m.check(m.client.CancelBatch(t.Context(), "b"))
	retry, drop := m.inspector.RetryTasks, m.inspector.DropTasks
	for _, tt := range []struct {
		act     taskAction
		filter  worker.TaskFilter
		touched int64
		want    string
	}{
		{drop, worker.TaskFilter{}, 0, "set All"},
		{retry, worker.TaskFilter{IDs: []string{}}, 0, "set All"},
		{drop, worker.TaskFilter{State: "archived"}, 0, "must be failed, unknown, expired, retrying or waiting"},
		{retry, worker.TaskFilter{State: "waiting"}, 0, "in line already"},
		{retry, worker.TaskFilter{All: true}, 1, `"batch:b:0" was left alone: its batch is cancelled`},
		{retry, worker.TaskFilter{IDs: []string{"a-2"}}, 0, "its state is waiting"},
		{drop, worker.TaskFilter{IDs: []string{"later-1"}}, 0, "its state is scheduled"},
		{drop, worker.TaskFilter{IDs: []string{"a-2"}, Key: "b"}, 0, "fit the filter"},
		{drop, worker.TaskFilter{IDs: []string{"x", "a-2", "y"}}, 1, `task "x" and 1 more: task not found`},
	} {
		if n, err := tt.act(t.Context(), tt.filter); n != tt.touched || err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: %d, %v; want %d and %q", tt.filter, n, err, tt.touched, tt.want)
		}
	}
}
