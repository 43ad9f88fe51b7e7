package compat_test

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

type limitKey struct{ limit, key string }

// recordedUse is how many tokens each key had used when the state was recorded.
var recordedUse = map[limitKey]int64{
	{"mail", "acme"}: 3, {"mail", oddTenant}: 2, {"sms", "acme"}: 2, {"billing", ""}: 3, // sliding windows
	{"crm", ""}: 2, {"search", ""}: 1, {"hook", "acme"}: 1, {"export", ""}: 0,
	{"carrier", ""}: 2, // a fixed window
	{"geocode", ""}: 3, // a bucket
}

// recordedLanes lists the parked tasks in order, by the key that holds them.
var recordedLanes = map[limitKey][]string{
	{"mail", "acme"}:    {"acme-3", "acme-2", "acme-1"},
	{"mail", oddTenant}: {"odd-2", "odd-1"},
	{"carrier", ""}:     {"sms-3", "sms-2", "sms-1"}, // also under "sms"
	{"search", ""}:      {"sync-2", "sync-1"},        // under "crm"; only their requests use "search"
	{"hook", "acme"}:    {"hook-2", "hook-1"},        // the API pushed the first one back
	{"export", ""}:      {"export-2", "export-1"},    // paused by an operator
	{"billing", ""}:     {"batch:invoices:3", "batch:invoices:4", "batch:invoices:5"},
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectUse(t *testing.T, limiter *throttle.Limiter, want map[limitKey]int64) {
	t.Helper()
	got := map[limitKey]int64{}
	for k := range want {
		got[k] = must(limiter.Usage(t.Context(), k.limit, k.key)).Rates[0].Used
	}
	expect(t, "tokens used", got, want)
}

func TestCountsLiveChangesAndPausesReadBack(t *testing.T) {
	onEachRelease(t, func(t *testing.T, rdb *redis.Client) {
		ctx, cfg := t.Context(), newConfig(t, rdb)
		limiter := cfg.Limiter
		expectUse(t, limiter, recordedUse)
		changed := must(limiter.Usage(ctx, "mail", "acme"))
		expect(t, "the change is live", changed.Live, true)
		expect(t, "the changed rate", changed.Rates[0].Count, 3)

		pauseEnds := map[throttle.Pause]time.Time{}
		for _, p := range must(must(worker.NewInspector(rdb, cfg)).Status(ctx, worker.StatusQuery{})).Pauses {
			pauseEnds[throttle.Pause{Limit: p.Limit, Key: p.Key, Cause: p.Cause}] = p.Until.Round(time.Minute).UTC()
		}
		expect(t, "pauses", pauseEnds, map[throttle.Pause]time.Time{
			{Limit: "export", Cause: throttle.ReasonOperator}:            {},
			{Limit: "hook", Key: "acme", Cause: throttle.ReasonPushback}: recordedTick.Add(30 * time.Minute),
		})

		for need, want := range map[*throttle.Need]time.Duration{
			{Limit: "mail", Key: "acme"}: time.Hour,      // until the oldest token leaves the window
			{Limit: "carrier"}:           13 * time.Hour, // until midnight in Berlin
			{Limit: "geocode", Cost: 4}:  2 * time.Hour,  // until two more tokens have dripped in
			{Limit: "hook", Key: "acme"}: 30 * time.Minute,
		} {
			permit := must(limiter.Take(ctx, *need))
			expect(t, "the wait at "+need.Limit, permit.Refusal.RetryAfter.Round(5*time.Minute), want)
		}
	})
}

func TestStatusShowsEveryParkedTask(t *testing.T) {
	onEachRelease(t, func(t *testing.T, rdb *redis.Client) {
		inspector := must(worker.NewInspector(rdb, newConfig(t, rdb)))
		waiting := map[limitKey]int64{}
		for _, limit := range must(inspector.Status(t.Context(), worker.StatusQuery{})).Limits {
			var sum int64
			for _, key := range limit.Keys {
				if sum += key.Waiting; key.Waiting > 0 {
					waiting[limitKey{limit.Name, key.Key}] = key.Waiting
					expect(t, "the oldest wait at "+limit.Name, key.WaitingSince.Round(time.Minute).UTC(), recordedTick)
				}
			}
			expect(t, "the backlog of "+limit.Name, limit.Waiting, sum)
		}
		expect(t, "backlogs", waiting, map[limitKey]int64{
			{"mail", "acme"}: 3, {"mail", oddTenant}: 2, {"carrier", ""}: 3, {"sms", "acme"}: 3,
			{"crm", ""}: 2, {"hook", "acme"}: 2, {"export", ""}: 2, {"billing", ""}: 3,
		})
		for holder, ids := range recordedLanes {
			for i, id := range ids {
				task := must(inspector.Task(t.Context(), id))
				expect(t, "the state of "+id, task.State, "waiting")
				expect(t, "the place of "+id, task.Place, int64(i+1))
				expect(t, "what holds "+id, limitKey{task.Limit, task.Key}, holder)
			}
		}
	})
}

func TestABatchAndAScheduleReadBack(t *testing.T) {
	onEachRelease(t, func(t *testing.T, rdb *redis.Client) {
		ctx, client := t.Context(), newClient(rdb, newConfig(t, rdb))
		// The same input must match the stored digest, and so add nothing.
		resumed := must(client.EnqueueBatch(ctx, invoices()))
		batches := append(must(client.Batches(ctx)), resumed)
		expect(t, "batches, listed and resumed", len(batches), 2)
		for _, info := range batches {
			info.Created, info.ExpectedFinish = info.Created.Round(time.Minute).UTC(), info.ExpectedFinish.Round(5*time.Minute).UTC()
			expect(t, "the batch", info, scheduler.BatchInfo{
				ID: "invoices", Queue: "default", Total: 6, Waiting: 3, Done: 2, Failed: 1, Sealed: true,
				Created: recordedTick, ExpectedFinish: recordedTick.Add(time.Hour), AtLeast: true, ForecastNote: `no worker has lately reported for queue "default"`,
			})
		}
		var failures []scheduler.Failure
		for failure, err := range client.BatchFailures(ctx, "invoices") {
			failures = append(failures, must(failure, err))
		}
		expect(t, "failures", failures, []scheduler.Failure{{Index: 1, TaskID: "batch:invoices:1", Error: "no such customer: skip retry for the task"}})

		expect(t, "schedules", must(client.Schedules(ctx)), []scheduler.ScheduleInfo{{
			Name: "digest", Cron: "0 10 * * *", Timezone: "UTC", Queue: "default",
			Last: recordedTick, Outcome: "enqueued", Run: "digest@2026-01-15T10:00:00Z", RunState: "done", Next: recordedTick.AddDate(0, 0, 1),
		}})
	})
}

// runLog notes the IDs of the tasks that have run, in order.
type runLog struct {
	mu  sync.Mutex
	ids []string
}

func (l *runLog) add(ctx context.Context) {
	id, _ := asynq.GetTaskID(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = append(l.ids, id)
}

func (l *runLog) await(t *testing.T, count int) (ids []string) {
	t.Helper()
	eventually(t, "enough tasks have run", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		ids = slices.Clone(l.ids)
		return len(ids) >= count
	})
	return ids
}

func TestAWorkerRunsEachParkedTaskOnceInOrderAndCountsOnFromWhatWasSpent(t *testing.T) {
	onEachRelease(t, func(t *testing.T, rdb *redis.Client) {
		ctx, cfg := t.Context(), newConfig(t, rdb)
		limiter, client := cfg.Limiter, newClient(rdb, cfg)
		var log runLog
		server := startWorker(t, rdb, cfg, func(ctx context.Context, task *asynq.Task) error {
			if task.Type() == "sync" {
				if err := search(ctx, limiter); err != nil {
					return err
				}
			}
			log.add(ctx)
			return nil
		})
		expect(t, "failed tasks retried", must(client.RetryBatch(ctx, "invoices")), 1)

		// Each step makes room for one lane. A task of another lane that ran early would show in the log.
		var want []string
		for _, step := range []struct {
			limitKey
			rates   []throttle.Rate // nil to end a pause instead
			retried []string
		}{
			{limitKey: limitKey{"export", ""}},
			{limitKey: limitKey{"hook", "acme"}},
			{limitKey: limitKey{"mail", "acme"}, rates: perHour(3 + 3)},
			{limitKey: limitKey{"mail", oddTenant}, rates: perHour(2 + 2)},
			{limitKey: limitKey{"carrier", ""}, rates: perBerlinDay(2 + 3)},
			{limitKey: limitKey{"search", ""}, rates: perHour(1 + 2)},
			{limitKey: limitKey{"billing", ""}, rates: perHour(3 + 4), retried: []string{"batch:invoices:1"}},
		} {
			if step.rates == nil {
				check(limiter.Resume(ctx, step.limit, step.key))
			} else {
				check(limiter.Set(ctx, step.limit, step.key, throttle.Override{Rates: step.rates}))
			}
			want = slices.Concat(want, recordedLanes[step.limitKey], step.retried)
			if got := log.await(t, len(want)); !slices.Equal(got, want) {
				t.Fatalf("after making room at %v, these have run: %q, want %q", step.limitKey, got, want)
			}
		}
		eventually(t, "the batch has ended", func() bool { return must(client.Batch(ctx, "invoices")).Ended })
		server.Shutdown()
		limiter.Close() // gives back any tokens that it fetched ahead

		expect(t, "tasks run", log.await(t, len(want)), want)
		after := newConfig(t, rdb)
		expect(t, "tasks done in the batch", must(newClient(rdb, after).Batch(ctx, "invoices")).Done, 6)
		expect(t, "tasks left", must(asynq.NewInspectorFromRedisClient(rdb).ListScheduledTasks("default")), nil)
		expectUse(t, after.Limiter, map[limitKey]int64{
			{"mail", "acme"}: 3 + 3, {"mail", oddTenant}: 2 + 2, {"sms", "acme"}: 2 + 3, {"billing", ""}: 3 + 4,
			{"crm", ""}: 2 + 2, {"search", ""}: 1 + 2, {"hook", "acme"}: 1 + 2, {"export", ""}: 2,
			{"carrier", ""}: 2 + 3, {"geocode", ""}: 3,
		})
	})
}

func TestThePushbackTimeoutCountsFromTheRecordedFirstPushback(t *testing.T) {
	onEachRelease(t, func(t *testing.T, rdb *redis.Client) {
		cfg := newConfig(t, rdb)
		cfg.PushbackTimeout = time.Second // the recording went on for longer than this after the pushback
		startWorker(t, rdb, cfg, func(ctx context.Context, _ *asynq.Task) error { return worker.Pushback(ctx, "hook", time.Hour) })
		check(cfg.Limiter.Resume(t.Context(), "hook", "acme"))
		inspector := must(worker.NewInspector(rdb, cfg))
		eventually(t, "its second pushback archives the task", func() bool {
			return must(inspector.Task(t.Context(), "hook-2")).State == "archived"
		})
	})
}
