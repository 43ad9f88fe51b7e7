package compat_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const featuresState = "be65697-features"

func databaseIsBack() error { return nil }

func TestTiersReservesAndWhatTheAPISaidReadBack(t *testing.T) {
	onEachStore(t, featuresState, func(t *testing.T, rdb *redis.Client) {
		limiter := newFeaturesConfig(t, rdb, databaseIsBack).Limiter
		usage := func(limit, key string) throttle.Usage { return must(limiter.Usage(t.Context(), limit, key)) }
		expectUse(t, limiter, map[limitKey]int64{
			{"pool", ""}: 5, {"desk", ""}: 4, {"words", ""}: 8, {"trial", "acme"}: 5, {"shop", ""}: 4, {"meter", ""}: 8,
		})

		gold := usage("plan", "gold")
		expect(t, "the key's tier", gold.Tier, "gold")
		expect(t, "the tier's live rate", gold.Rates[0].Count, 300)
		expect(t, "the tier's weight", gold.Weight, 3)
		solo := usage("plan", "solo")
		expect(t, "the live weight", solo.Weight, 5)
		expect(t, "the live concurrency, and its reserve", []int{solo.Concurrency, solo.Reserved}, []int{2, 1})

		expect(t, "the learnt rate", usage("shop", "").API.LearntRate, 5)
		for _, down := range []throttle.APIState{{Limit: "meter"}, {Limit: "bank", AllKeys: true}} {
			api := usage(down.Limit, "").API
			expect(t, "when the breaker of "+down.Limit+" opened", api.DownSince.Round(time.Minute).UTC(), recordedTick)
			expect(t, "whether all keys of "+down.Limit+" are down", api.AllKeys, down.AllKeys)
			expect(t, "what the API of "+down.Limit+" said", api.Status, 503)
		}

		// Two of the four calls at the desk were ordinary, which is all that a rate of 5 leaves to those.
		check(limiter.Set(t.Context(), "desk", "", throttle.Override{Rates: perHour(5), Reserve: new(0.6)}))
		expect(t, "an ordinary call is admitted", must(limiter.Take(t.Context(), throttle.Need{Limit: "desk"})).OK, false)
		expect(t, "an urgent call is admitted", must(limiter.Take(t.Context(), throttle.Need{Limit: "desk", Urgent: true})).OK, true)
	})
}

func TestStatusSaysWhyEachKindOfTaskWaits(t *testing.T) {
	onEachStore(t, featuresState, func(t *testing.T, rdb *redis.Client) {
		inspector := must(worker.NewInspector(rdb, newFeaturesConfig(t, rdb, databaseIsBack)))
		status := must(inspector.Status(t.Context(), worker.StatusQuery{}))
		waiting := map[string]int64{}
		for _, limit := range status.Limits {
			if limit.Waiting > 0 {
				waiting[limit.Name] = limit.Waiting
			}
			switch limit.Name {
			case "desk":
				expect(t, "urgent tasks", limit.Urgent, 2)
			case "trial":
				expect(t, "calls seen, and those over the limit", []int64{limit.Observed.Calls, limit.Observed.WouldHold}, []int64{5, 3})
			}
		}
		expect(t, "backlogs", waiting, map[string]int64{"bank": 2, "crm": 2, "desk": 4, "plan": 16, "pool": 16, "words": 2})
		var troubled []string
		for _, api := range status.APIs {
			if api.LearntRate > 0 || !api.DownSince.IsZero() {
				troubled = append(troubled, api.Limit)
			}
		}
		slices.Sort(troubled)
		expect(t, "limits whose API is in trouble", slices.Compact(troubled), []string{"bank", "meter", "shop"})

		task := func(id string) worker.TaskStatus { return must(inspector.Task(t.Context(), id)) }
		expect(t, "the alarm is urgent", task("alarm-1").Urgent, true)
		expect(t, "the novel's type is unknown", task("novel-1").UnknownType, true)
		expect(t, "the lookup's rule failed", task("lookup-1").RuleFailed, true)
		expect(t, "what holds the crawl", task("crawl-1").Limit, "search")
		expect(t, "what holds the essay", task("essay-1").Limit, "words")
		expect(t, "the end of the nap", task("nap-1").ExpectedStart.Round(time.Minute).UTC(), recordedTick.Add(2*time.Hour))
	})
}

func TestAWorkerTakesOverEachKindOfWaitingTask(t *testing.T) {
	onEachStore(t, featuresState, func(t *testing.T, rdb *redis.Client) {
		ctx, cfg := t.Context(), newFeaturesConfig(t, rdb, databaseIsBack)
		limiter := cfg.Limiter
		check(limiter.Reset(ctx, "bank", "")) // closes the breaker

		var log runLog
		mux := asynq.NewServeMux()
		for _, taskType := range []string{"report", "ticket", "alarm", "essay", "lookup", "payment", "nap", "novel"} {
			mux.HandleFunc(taskType, func(ctx context.Context, _ *asynq.Task) error {
				log.add(ctx)
				return nil
			})
		}
		mux.HandleFunc("crawl", func(ctx context.Context, _ *asynq.Task) error {
			expect(t, "the checkpoint", string(must(worker.LastCheckpoint(ctx))), recordedCheckpoint)
			defer log.add(ctx)
			return search(ctx, limiter)
		})
		server := serve(t, rdb, cfg, mux)

		ran := 0
		next := func(count int) []string {
			ran += count
			return log.await(t, ran)[ran-count:]
		}
		afterRaising := func(limit string, rate int64, count int) []string {
			check(limiter.Set(ctx, limit, "", throttle.Override{Rates: perHour(rate)}))
			return next(count)
		}
		first := next(5)
		expect(t, "tasks that need no more room", slices.Sorted(slices.Values(first)), []string{"lookup-1", "novel-1", "novel-2", "payment-1", "payment-2"})
		expect(t, "tasks of an unknown type", named("novel", first), []string{"novel-2", "novel-1"})
		expect(t, "tasks behind a breaker", named("payment", first), []string{"payment-2", "payment-1"})

		// The limiter keeps room for urgent tasks only once it has refused them.
		eventually(t, "the worker has tried each gate", func() bool {
			const ofQueue = "sluice:v1:q:{default}:"
			return must(rdb.Exists(ctx, ofQueue+"recheck", ofQueue+"claimed").Result()) == 0
		})
		expect(t, "urgent tasks, which came after the others", afterRaising("desk", 4+2, 2), []string{"alarm-2", "alarm-1"})
		expect(t, "ordinary tasks", afterRaising("desk", 10, 3), []string{"ticket-2", "ticket-1", "ticket-pending"})
		expect(t, "heavy tasks", afterRaising("words", 8+2*7, 2), []string{"essay-2", "essay-1"})
		expect(t, "the deferred task", afterRaising("search", 1+1, 1), []string{"crawl-1"})

		reports := afterRaising("pool", 5+8, 8)
		expect(t, "the share of a weight of 3", len(named("gold", reports)), 6)
		reports = slices.Concat(reports, afterRaising("pool", 5+16, 8))
		expect(t, "gold's reports", named("gold", reports), []string{"gold-7", "gold-6", "gold-5", "gold-4", "gold-3", "gold-2", "gold-1"})
		expect(t, "basic's reports", named("basic", reports), []string{
			"basic-9", "basic-8", "basic-7", "basic-6", "basic-5", "basic-4", "basic-3", "basic-2", "basic-1",
		})

		server.Shutdown()
		expect(t, "tasks run", len(log.await(t, ran)), ran)
		var left []string
		for _, task := range must(asynq.NewInspectorFromRedisClient(rdb).ListScheduledTasks("default")) {
			left = append(left, task.ID)
		}
		expect(t, "tasks that still wait", left, []string{"nap-1"})
	})
}

// named keeps the IDs that start with a name.
func named(name string, ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.HasPrefix(id, name) })
}
