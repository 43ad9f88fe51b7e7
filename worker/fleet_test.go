package worker_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	fleetPatience = 3 * time.Minute
	// jitter is the margin of limits that a test judges by its own clock, on a machine that may be busy.
	jitter = 100 * time.Millisecond
)

// fleet is a few servers on one Redis. Its tasks have payloads "key" or "key cost".
type fleet struct {
	t         *testing.T
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
	api       *mockapi.API

	// simulated means that the fleet runs in a bubble, where nothing may use a socket.
	simulated bool
	// workerRedis is the client that limiters and servers use. It starts as rdb.
	workerRedis *redis.Client

	limits   map[string]throttle.Limit
	rules    worker.Rules
	policies worker.Policies
	asynq    asynq.Config
	timeout  time.Duration
	// requestNeeds are those of each request that a task sends, if not the task's own.
	requestNeeds []throttle.Need
	// handle runs after a start has been recorded.
	handle func(context.Context, *asynq.Task) error
	// handler is what a server is started with, if not the fleet itself.
	handler asynq.Handler

	pickups, errorsHandled, complaints atomic.Int64
}

func perSecond(count int64) throttle.Limit { return every(count, time.Second) }

func every(count int64, per time.Duration) throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: count, Per: per}}, Margin: jitter}
}

func payloadKey(task *asynq.Task) (string, error) {
	key, _, _ := strings.Cut(string(task.Payload()), " ")
	if key == "" {
		return "", errors.New(`the payload has no field "tenant"`)
	}
	return key, nil
}

func payloadCost(task *asynq.Task) (int64, error) {
	if _, cost, found := strings.Cut(string(task.Payload()), " "); found {
		return strconv.ParseInt(cost, 10, 64)
	}
	return 1, nil
}

// newFleet puts tasks of the type "call" under the limit "api", by key and cost. It runs in real time on a
// real Redis, so its test may assert only what holds however long the machine stalls. Others use [newSimulatedFleet].
func newFleet(t *testing.T, limit throttle.Limit) *fleet {
	t.Parallel()
	return fleetOn(t, redistest.Client(t), limit)
}

func fleetOn(t *testing.T, rdb *redis.Client, limit throttle.Limit) *fleet {
	return &fleet{
		t: t, rdb: rdb, workerRedis: rdb, api: mockapi.New(mockapi.Config{}),
		client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb),
		limits: map[string]throttle.Limit{"api": limit},
		rules:  worker.Rules{"call": {{Limit: "api", Key: payloadKey, Cost: payloadCost}}},
		asynq:  asynq.Config{Concurrency: 4},
	}
}

func (f *fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// moveRedisAway adds a delay to each round trip of the limiters and servers that are made from now on.
func (f *fleet) moveRedisAway(delay time.Duration) {
	f.workerRedis = redistest.Delayed(f.t, f.rdb, delay)
}

// hookedRedis gives a client like workerRedis, with a hook of its own.
func (f *fleet) hookedRedis(hook redis.Hook) *redis.Client {
	rdb := redistest.Delayed(f.t, f.workerRedis, 0)
	rdb.AddHook(hook)
	return rdb
}

func (f *fleet) limiter() *throttle.Limiter {
	limiter, err := throttle.New(f.workerRedis, throttle.Config{Limits: f.limits, Logger: slog.New(complaintCounter{f})})
	f.check(err)
	f.t.Cleanup(limiter.Close)
	return limiter
}

func (f *fleet) start() *worker.Server { return f.startWith(f.limiter()) }

func (f *fleet) startWith(limiter *throttle.Limiter) *worker.Server {
	cfg := f.asynq
	cfg.BaseContext = func() context.Context { f.pickups.Add(1); return context.Background() }
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if f.errorsHandled.Add(1); f.asynq.ErrorHandler != nil {
			f.asynq.ErrorHandler.HandleError(ctx, task, err)
		}
	})
	server, err := worker.NewServer(f.workerRedis, cfg, worker.Config{
		Limiter: limiter, Tasks: f.rules, Policies: f.policies, PushbackTimeout: f.timeout, Logger: slog.New(complaintCounter{f}),
	})
	f.check(err)
	f.check(server.Start(cmp.Or[asynq.Handler](f.handler, f)))
	f.t.Cleanup(server.Shutdown)
	return server
}

func (f *fleet) ProcessTask(ctx context.Context, task *asynq.Task) error {
	id, _ := asynq.GetTaskID(ctx)
	key, _ := payloadKey(task)
	f.api.Record(key, id)
	if f.handle == nil {
		return nil
	}
	return f.handle(ctx, task)
}

func (f *fleet) enqueue(count int, taskType, payload string, options ...asynq.Option) (ids []string) {
	f.t.Helper()
	for range count {
		info, err := f.client.Enqueue(asynq.NewTask(taskType, []byte(payload)), options...)
		f.check(err)
		ids = append(ids, info.ID)
	}
	return ids
}

// started waits for count starts, and gives all so far.
func (f *fleet) started(count int) []mockapi.Call {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), fleetPatience)
	defer cancel()
	f.check(f.api.Await(ctx, count))
	return f.api.Calls()
}

// startsOf counts a key's starts so far.
func (f *fleet) startsOf(key string) int { return len(mockapi.ByKey(f.api.Calls())[key]) }

// used gives the tokens that count against a key's first rate.
func (f *fleet) used(limiter *throttle.Limiter, limit, key string) int64 {
	f.t.Helper()
	usage, err := limiter.Usage(f.t.Context(), limit, key)
	f.check(err)
	return usage.Rates[0].Used
}

func (f *fleet) queue() asynq.QueueInfo {
	f.t.Helper()
	return f.queueNamed("default")
}

func (f *fleet) queueNamed(name string) asynq.QueueInfo {
	f.t.Helper()
	info, err := f.inspector.GetQueueInfo(name)
	f.check(err)
	return *info
}

func (f *fleet) until(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(fleetPatience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("still waiting until %s, after %d starts; the queue is %+v", what, len(f.api.Calls()), f.queue())
		}
	}
}

func (f *fleet) parked(count int) {
	f.t.Helper()
	f.parkedIn("default", count)
}

func (f *fleet) parkedIn(queue string, count int) {
	f.t.Helper()
	f.until(strconv.Itoa(count)+" are parked in "+queue, func() bool {
		q := f.queueNamed(queue)
		return q.Scheduled == count && q.Pending+q.Active == 0
	})
}

// idle waits for count starts, and then until no task is pending or running.
func (f *fleet) idle(count int) (q asynq.QueueInfo) {
	f.t.Helper()
	f.started(count)
	f.until("none is pending or running", func() bool { q = f.queue(); return q.Pending+q.Active == 0 })
	return q
}

// drained waits for the queue to empty, and checks that nothing failed and each task started once.
func (f *fleet) drained(tasks int) []mockapi.Call {
	f.t.Helper()
	f.started(tasks)
	f.parked(0)
	calls := f.api.Calls()
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(idsOf(calls))))); distinct != tasks || len(calls) != tasks {
		f.t.Errorf("%d starts of %d tasks, want one each of %d", len(calls), distinct, tasks)
	}
	f.costNothing()
	return calls
}

func (f *fleet) costNothing() {
	f.t.Helper()
	if q := f.queue(); q.Archived+q.Retry+q.FailedTotal != 0 || f.errorsHandled.Load()+f.complaints.Load() != 0 {
		f.t.Errorf("waiting had a cost: %d errors handled, %d complaints logged, queue %+v", f.errorsHandled.Load(), f.complaints.Load(), q)
	}
}

func (f *fleet) neverOver(count int, per time.Duration) {
	f.t.Helper()
	for key, calls := range mockapi.ByKey(f.api.Calls()) {
		if busiest := len(mockapi.Busiest(calls, per)); busiest > count {
			f.t.Errorf("key %q started %d in %s, over its limit of %d", key, busiest, per, count)
		}
	}
}

func idsOf(calls []mockapi.Call) (ids []string) {
	for _, call := range calls {
		ids = append(ids, call.ID)
	}
	return ids
}

// complaintCounter counts warnings and errors.
type complaintCounter struct{ f *fleet }

func (complaintCounter) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (c complaintCounter) WithAttrs([]slog.Attr) slog.Handler { return c }
func (c complaintCounter) WithGroup(string) slog.Handler      { return c }
func (c complaintCounter) Handle(_ context.Context, r slog.Record) error {
	// In real time, a stall of the machine looks like an outage.
	if c.f.simulated || !strings.HasPrefix(r.Message, "cannot reach") {
		c.f.complaints.Add(1)
	}
	c.f.t.Log(r.Message)
	return nil
}
