package worker_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/worker"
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

func TestAWorkerSaysWhenASequenceFindsNoMemoryAndKeepsItsOrder(t *testing.T) {
	const tasks, sequences = 1400, 20
	t.Parallel()
	f := withPolicy(fleetOn(t, redistest.Real(t).Client(t), perSecond(10_000)), worker.Policy{Ordered: word(1)})
	f.asynq.Concurrency = 2 * sequences
	held, release := context.WithCancel(t.Context())
	f.work = func(context.Context, string, int) error { <-held.Done(); return nil }
	for n := range tasks {
		f.add(fmt.Sprintf("a s%02d %04d", n%sequences, n))
	}
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	var log lockedLog
	server, err := worker.NewServer(f.rdb, f.asynq, worker.Config{
		Limiter: f.limiter(), Tasks: f.rules, Policies: f.policies, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	f.check(err)
	f.check(server.Start(f))
	defer server.Shutdown()
	defer release()
	f.until("the worker says why tasks stay pending", func() bool { return strings.Contains(log.String(), "short of memory") })
	release()
	f.started(tasks)
	for sequence := range sequences {
		if ran := f.startsWith(fmt.Sprintf("a s%02d", sequence)); !isAscending(ran) {
			t.Errorf("ran %q, want each once and in order", ran)
		}
	}
}
