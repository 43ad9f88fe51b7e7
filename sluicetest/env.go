// Package sluicetest runs a limiter and workers inside a test, with no Redis.
//
// They are the real ones, and run their real scripts on an in-memory store. Each
// [Env] has a store and a clock of its own, so tests can run in parallel.
//
//	env := sluicetest.New(t, limits)
//	env.Serve(asynq.Config{}, worker.Config{Tasks: rules}, mux)
//	first, second := env.Enqueue(task), env.Enqueue(task)
//	first.AssertDone()
//	second.AssertWaiting("mail")
//	env.Advance(time.Hour)
//	second.AssertDone()
//
// Whatever goes wrong ends the test with Fatalf, so call this package from the test's own goroutine.
package sluicetest

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	// pollInterval is how often workers look for tasks, and assertions for outcomes.
	pollInterval = 10 * time.Millisecond
	// defaultPatience is how long an assertion waits for an outcome, in real time.
	defaultPatience = 10 * time.Second
)

// Env is one test's store, limiter and workers. They stop when the test ends.
type Env struct {
	// Redis is a client of the in-memory store, for your producers and inspectors.
	// The store has no port: for another client, pass a copy of Options() to [redis.NewClient].
	Redis *redis.Client
	// Limiter has the limits that were given to [New]. Its Now is the clock that [Env.Advance] moves.
	Limiter *throttle.Limiter

	t        testing.TB
	logger   *slog.Logger
	patience time.Duration
	history  history
	// skipped is all the time that the clock has jumped.
	skipped time.Duration
	// roomOpenedAt is when a key last got room early, as from a refund.
	roomOpenedAt atomic.Pointer[time.Time]

	// Serve sets these.
	queues    []*queue.Queue
	inspector *worker.Inspector
}

// New starts an empty store and a limiter on it. The limiter's clock starts just after
// midnight UTC on Monday 1 January 2024, so that no test meets the end of a fixed
// window by chance. Unless cfg has a Logger, warnings go to the test's output.
func New(t testing.TB, cfg throttle.Config) *Env {
	t.Helper()
	e := &Env{t: t, patience: defaultPatience, history: history{runs: map[string][]run{}, failures: map[string]error{}}}
	store, err := embedded.Start()
	e.check(err)
	t.Cleanup(store.Close)
	e.Redis = redis.NewClient(store.Options())
	t.Cleanup(func() { _ = e.Redis.Close() })

	e.logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	cfg.Logger = e.logger
	e.Limiter, err = throttle.New(e.Redis, cfg)
	e.check(err)
	t.Cleanup(e.Limiter.Close)
	e.startClock()
	e.watchForRoom()
	return e
}

// Serve starts a [worker.Server] with the Env's limiter, whichever one cfg has. Call it again for
// a second worker. Unless asynqConfig says otherwise, the worker runs 10 tasks at once on
// any machine, looks for tasks every few milliseconds, and cancels its handlers when the test ends.
//
// A handler that is an [asynq.ServeMux] gains a middleware, which does nothing outside an Env.
func (e *Env) Serve(asynqConfig asynq.Config, cfg worker.Config, handler asynq.Handler) *worker.Server {
	e.t.Helper()
	if handler == nil {
		e.t.Fatalf("sluicetest: the handler is nil")
	}
	asynqConfig.Concurrency = cmp.Or(asynqConfig.Concurrency, 10)
	asynqConfig.TaskCheckInterval = cmp.Or(asynqConfig.TaskCheckInterval, pollInterval)
	asynqConfig.DelayedTaskCheckInterval = cmp.Or(asynqConfig.DelayedTaskCheckInterval, 5*pollInterval)
	if asynqConfig.BaseContext == nil {
		asynqConfig.BaseContext = e.t.Context
	}
	asynqConfig.ErrorHandler = e.history.recordingFailures(asynqConfig.ErrorHandler)
	cfg.Limiter, cfg.Logger = e.Limiter, cmp.Or(cfg.Logger, e.logger)
	cfg.TracerProvider = e.history.recordingRuns(cfg.TracerProvider)

	server, err := worker.NewServer(e.Redis, asynqConfig, cfg)
	e.check(err)
	e.inspector, err = worker.NewInspector(e.Redis, cfg)
	e.check(err)
	e.check(server.Start(recordingAdmissions(handler)))
	e.t.Cleanup(server.Shutdown)
	for _, name := range servedQueues(asynqConfig) {
		e.queues = append(e.queues, queue.New(e.Redis, e.space(), name))
	}
	return server
}

func servedQueues(cfg asynq.Config) (names []string) {
	for name, priority := range cfg.Queues {
		if priority > 0 {
			names = append(names, name)
		}
	}
	if names == nil {
		return []string{"default"}
	}
	return names
}

// Enqueue enqueues a task with asynq's own client.
func (e *Env) Enqueue(task *asynq.Task, opts ...asynq.Option) *Task {
	e.t.Helper()
	info, err := asynq.NewClientFromRedisClient(e.Redis).EnqueueContext(e.t.Context(), task, opts...)
	e.check(err)
	return e.Task(info.ID)
}

// Task follows a task that your own code has enqueued on [Env.Redis].
func (e *Env) Task(id string) *Task { return &Task{ID: id, env: e} }

func (e *Env) space() keys.Space { return admit.Of(e.Limiter).Space() }

func (e *Env) check(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("sluicetest: %v", err)
	}
}
