package worker_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestTheUsersMiddlewareSeesOnlyAdmittedTasks(t *testing.T) {
	f := newFleet(t, every(2, 300*time.Millisecond))
	var seen atomic.Int64
	mux := asynq.NewServeMux()
	mux.Handle("call", f)
	mux.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			seen.Add(1)
			return next.ProcessTask(ctx, task)
		})
	})
	server, err := worker.NewServer(f.rdb, f.asynq, worker.Config{Limiter: f.limiter(), Tasks: f.rules, Logger: slog.New(complaintCounter{f})})
	f.check(err)
	f.enqueue(8, "call", "a")
	f.check(server.Start(mux))
	f.drained(8)
	if err := server.Start(mux); err == nil {
		t.Error("the server started twice")
	}
	server.Stop()
	server.Shutdown()
	server.Shutdown()
	if seen.Load() != 8 || f.queue().ProcessedTotal != 8 {
		t.Errorf("the middleware saw %d tasks and asynq counts %d, want 8", seen.Load(), f.queue().ProcessedTotal)
	}
	f.check(f.rdb.Ping(t.Context()).Err())
}

func TestNewServerNamesWhatIsWrong(t *testing.T) {
	f := newFleet(t, perSecond(1))
	for want, cfg := range map[string]worker.Config{
		"Limiter is nil":                         {},
		`task type "call" uses the limit "typo"`: {Limiter: f.limiter(), Tasks: worker.Rules{"call": {{Limit: "typo"}}}},
		"PushbackTimeout":                        {Limiter: f.limiter(), PushbackTimeout: -1},
	} {
		if _, err := worker.NewServer(f.rdb, f.asynq, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %s", err, want)
		}
	}
}

func TestADeadlineThatPassesWhileWaitingSpendsNoToken(t *testing.T) {
	f := newFleet(t, every(1, time.Hour))
	f.enqueue(1, "call", "a", asynq.Deadline(time.Now().Add(2*time.Second)), asynq.MaxRetry(0))
	timely := f.enqueue(1, "call", "a")[0]
	f.parkAll("api", func() {
		// On a slow machine the deadline may pass before the task is parked.
		f.until("both have left pending", func() bool { q := f.queue(); return q.Scheduled+q.Archived == 2 })
		time.Sleep(2 * time.Second)
	})
	if got := f.started(1)[0].ID; got != timely {
		t.Errorf("started %s, want the task that was still in time", got)
	}
	f.until("the late one is archived", func() bool { return f.queue().Archived == 1 })
}

func TestAnUnsupportedRedisIsRefused(t *testing.T) {
	f := newFleet(t, perSecond(1))
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": f.rdb.Options().Addr}})
	defer ring.Close()
	_, limiterErr := throttle.New(ring, throttle.Config{})
	_, serverErr := worker.NewServer(ring, f.asynq, worker.Config{Limiter: f.limiter()})
	for _, err := range []error{limiterErr, serverErr} {
		if err == nil || !strings.Contains(err.Error(), "NewClusterClient") {
			t.Errorf("a Ring gave %v", err)
		}
	}

	tooOld := redistest.Real(t, "--rename-command", "ZRANDMEMBER", "").Client(t)
	// A Redis that seems silent is not refused, so a start that meets a stall of the machine is made again.
	var refusal error
	f.until("an old Redis is refused", func() bool {
		server, err := worker.NewServer(tooOld, f.asynq, worker.Config{Limiter: f.limiter()})
		f.check(err)
		defer server.Shutdown()
		refusal = server.Start(f)
		return refusal != nil
	})
	if !strings.Contains(refusal.Error(), "Redis 6.2") {
		t.Errorf("an old Redis gave %v", refusal)
	}
}
