package worker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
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

func TestTasksThatWaitForMemoryHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	f := withPolicy(fleetOn(t, redistest.Real(t).Client(t), perSecond(10_000)), worker.Policy{})
	f.asynq.Concurrency = 20
	for range 30 {
		f.enqueue(1, "call", "a", asynq.Retention(time.Hour))
		f.enqueue(1, "call", "b")
	}
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	f.start()
	f.started(30)
	if ran := f.startsWith("a"); len(ran) != 0 {
		t.Errorf("%q added their results to a full Redis", ran)
	}
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
	f.started(60)
	f.settle()
	if q := f.queue(); q.Completed != 30 || q.FailedTotal != 0 {
		t.Errorf("the queue is %+v", q)
	}
}

func TestCallbacksThatWaitTakeRedisOnlyALittlePastItsMemory(t *testing.T) {
	const tasks, replyBytes, mostBytes = 60, 500 << 10, 10 << 20
	t.Parallel()
	f := withPolicy(fleetOn(t, redistest.Real(t).Client(t), perSecond(10_000)), worker.Policy{Notify: asynq.NewTask("report", nil)})
	f.asynq.Concurrency = 2
	var calls, reports, mostWaiting atomic.Int64
	mux := asynq.NewServeMux()
	mux.HandleFunc("call", func(_ context.Context, task *asynq.Task) error {
		calls.Add(1)
		_, err := task.ResultWriter().Write(bytes.Repeat([]byte("x"), replyBytes))
		return err
	})
	mux.HandleFunc("report", func(context.Context, *asynq.Task) error {
		mostWaiting.Store(max(mostWaiting.Load(), calls.Load()-reports.Add(1)))
		return nil
	})
	f.handler = mux
	f.enqueue(tasks, "call", "a")
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(mostBytes)).Err())
	f.start()
	f.until("every callback has run", func() bool { return reports.Load() == tasks })
	if got := mostWaiting.Load() * replyBytes; got > mostBytes*3/2 || calls.Load() != tasks {
		t.Errorf("after %d calls of %d, callbacks had held %d bytes of a Redis of %d", calls.Load(), tasks, got, mostBytes)
	}
}

func TestRetriesDrainFromAFullRedis(t *testing.T) {
	t.Parallel()
	f := withPolicy(fleetOn(t, redistest.Real(t).Client(t), perSecond(10_000)), worker.Policy{})
	f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
	f.asynq.DelayedTaskCheckInterval = 50 * time.Millisecond
	f.work = func(_ context.Context, _ string, run int) error {
		if run == 1 {
			return errors.New("the receiver is down")
		}
		return nil
	}
	f.add("a", "b", "c")
	f.check(f.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	f.start()
	f.started(6)
}
