package worker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestAgeAloneTrimsTheArchive(t *testing.T) {
	const archive, recent, old, failing = "asynq:{default}:archived", 12_000, 9_000, 90
	redistest.Require(t) // the embedded store is slow with sets of this size
	f := newFleet(t, perSecond(1000))
	var entries []redis.Z
	for i := range recent + old {
		age := time.Hour
		if i < old {
			age = 91 * 24 * time.Hour
		}
		entries = append(entries, redis.Z{Member: fmt.Sprint(i), Score: float64(time.Now().Add(-age).Unix())})
	}
	f.check(f.rdb.ZAdd(t.Context(), archive, entries...).Err())
	f.check(f.rdb.HSet(t.Context(), "asynq:{default}:t:0", "state", "archived").Err())
	f.handle = func(context.Context, *asynq.Task) error { return errors.New("no") }
	ids := f.enqueue(failing, "call", "a", asynq.MaxRetry(0))
	f.start()
	f.until("the failures", func() bool { return f.rdb.Get(t.Context(), "asynq:{default}:failed").Val() == fmt.Sprint(failing) })

	archived, active := f.rdb.ZCard(t.Context(), archive).Val(), f.rdb.LLen(t.Context(), "asynq:{default}:active").Val()
	if processed := f.rdb.Get(t.Context(), "asynq:{default}:processed").Val(); archived != recent+failing || active != 0 || processed != fmt.Sprint(failing) {
		t.Errorf("%d archived, %d active and %s processed, want %d archived", archived, active, processed, recent+failing)
	}
	if f.rdb.Exists(t.Context(), "asynq:{default}:t:0").Val() != 0 {
		t.Error("an old task outlived its place in the archive")
	}
	info, err := f.inspector.GetTaskInfo("default", ids[0])
	if f.check(err); info.State != asynq.TaskStateArchived || info.LastErr != "no" {
		t.Errorf("got %+v", info)
	}
}

func TestResultAndEndAreWrittenThroughARestartOfRedis(t *testing.T) {
	f, server := newFleet(t, perSecond(1000)), redistest.Real(t)
	f.rdb = server.Client(t)
	f.workerRedis, f.client, f.inspector = f.rdb, asynq.NewClientFromRedisClient(f.rdb), asynq.NewInspectorFromRedisClient(f.rdb)
	away := make(chan struct{})
	f.handle = func(_ context.Context, task *asynq.Task) error {
		<-away
		_, err := task.ResultWriter().Write([]byte("kept"))
		return err
	}
	ids := f.enqueue(4, "call", "a", asynq.Retention(time.Hour))
	f.start()
	f.started(len(ids))
	server.Stop()
	close(away)
	time.Sleep(3 * time.Second) // past go-redis's own retries
	server.Restart(true)
	f.until("the tasks to end", func() bool {
		q, err := f.inspector.GetQueueInfo("default")
		return err == nil && q.Active == 0
	})
	for _, id := range ids {
		info, err := f.inspector.GetTaskInfo("default", id)
		if f.check(err); info.State != asynq.TaskStateCompleted || string(info.Result) != "kept" || info.Retried != 0 {
			t.Errorf("got %+v", info)
		}
	}
}
