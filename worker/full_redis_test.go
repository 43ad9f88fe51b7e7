package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestABacklogDrainsFromAFullRedisAndKeepsItsLeases(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, redistest.Real(t).Client(t), every(10, 100*time.Millisecond))
	slow := f.enqueue(30, "call", "a", asynq.MaxRetry(0))[0]
	release, renewed := context.WithCancel(t.Context())
	defer renewed()
	f.handle = func(ctx context.Context, _ *asynq.Task) error {
		if id, _ := asynq.GetTaskID(ctx); id == slow {
			<-release.Done()
		}
		return nil
	}
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	f.start()
	f.started(30)

	leaseEnd := func() float64 { return f.rdb.ZScore(t.Context(), "asynq:{default}:lease", slow).Val() }
	first := leaseEnd()
	f.until("the lease is renewed", func() bool { return leaseEnd() > first })
	renewed()
	f.parked(0)
	if q := f.queue(); q.ProcessedTotal != 30 || q.FailedTotal != 0 {
		t.Errorf("the queue is %+v", q)
	}
}
