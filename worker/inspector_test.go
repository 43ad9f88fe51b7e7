package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func watchMail(t testing.TB, rdb redis.UniversalClient) *watched {
	return watch(t, rdb, map[string]throttle.Limit{"mail": watchedRate(2, time.Hour)}, worker.Rule{Limit: "mail", Key: watchedTenant})
}

func watchedKeys(limit worker.LimitStatus) (keys []string) {
	for _, key := range limit.Keys {
		keys = append(keys, fmt.Sprintf("%s used %d waiting %d", key.Key, key.Rates[0].Used, key.Waiting))
	}
	return keys
}

func TestStatusTellsWhatWaitsAndUntilWhen(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*testing.T) redis.UniversalClient{
		"one node": func(t *testing.T) redis.UniversalClient { return redistest.Client(t) },
		"cluster":  func(t *testing.T) redis.UniversalClient { return redistest.RealCluster(t).Client(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := watchMail(t, store(t))
			const odd = "a{b}&c=d *"
			w.enqueue(watchedPayload{Tenant: "acme", Secret: "hunter2"}, 8)
			w.enqueue(watchedPayload{Tenant: odd}, 4, asynq.Queue("bulk"))
			w.enqueue(watchedPayload{Tenant: "quiet"}, 1)
			w.work(nil)
			w.awaitBacklog(8)
			status := w.await("every key and the clock", func(s worker.Status) bool { return len(s.Limits[0].Keys) == 3 && s.ClockHolder != "" })

			mail := status.Limits[0]
			if got, want := watchedKeys(mail), []string{"acme used 2 waiting 6", odd + " used 2 waiting 2", "quiet used 1 waiting 0"}; !slices.Equal(got, want) {
				t.Fatalf("keys\n got %q\nwant %q", got, want)
			}
			w.wantAbout("the limit's drain", mail.ExpectedDrain, status.Now, 3*time.Hour)
			w.wantAbout("the second key's drain", mail.Keys[1].ExpectedDrain, status.Now, time.Hour)
			w.wantAbout("the second key's first wait", mail.Keys[1].WaitingSince, status.Now, 0)
			w.wantAbout("the first wait", mail.WaitingSince, status.Now, 0)
			if few := w.status(worker.StatusQuery{Keys: 1}).Limits[0]; len(few.Keys) != 1 || few.Keys[0].Key != "acme" || few.KeyCount != 3 {
				t.Errorf("asked for one key: %+v", few)
			}

			task := w.task("acme-5")
			if task.State != "waiting" || task.Limit != "mail" || task.Key != "acme" || task.Place != 3 || task.Type != "send" {
				t.Errorf("task = %+v", task)
			}
			w.wantAbout("the start", task.ExpectedStart, task.Now, 2*time.Hour)

			encoded, err := json.Marshal([]any{status, task})
			if err != nil || strings.Contains(string(encoded), "hunter2") || strings.Contains(string(encoded), "null") {
				t.Errorf("JSON has a payload or a null: %s, %v", encoded, err)
			}
		})
	}
}

func TestStatusSearchesKeys(t *testing.T) {
	t.Parallel()
	w := watchMail(t, redistest.Client(t))
	w.check(w.cfg.Limiter.Pause(t.Context(), "mail", "", 0))
	for _, tenant := range []string{"<eu>", "eu-west", "us-3C"} {
		w.enqueue(watchedPayload{Tenant: tenant}, len(tenant))
	}
	w.work(nil)
	w.awaitBacklog(16)
	w.check(w.cfg.Limiter.Pause(t.Context(), "mail", "idle", 0))
	for search, want := range map[string][]string{
		"eu":   {"eu-west used 0 waiting 7", "<eu> used 0 waiting 4"},
		"3C":   {"us-3C used 0 waiting 5"}, // and not the escaped "<"
		"<e":   {"<eu> used 0 waiting 4"},
		"idle": {"idle used 0 waiting 0"},
		"*":    nil,
	} {
		if got := watchedKeys(w.status(worker.StatusQuery{Search: search}).Limits[0]); !slices.Equal(got, want) {
			t.Errorf("search %q\n got %q\nwant %q", search, got, want)
		}
	}
	if got := watchedKeys(w.status(worker.StatusQuery{Search: "<", Keys: 1}).Limits[0]); len(got) != 1 {
		t.Errorf("a key beyond the busiest: %q", got)
	}
}

func TestStatusFindsAKeyThatOnlyADirectCallerUsed(t *testing.T) {
	t.Parallel()
	w := watchMail(t, redistest.Client(t))
	_, err := w.cfg.Limiter.Wait(t.Context(), throttle.Need{Limit: "mail", Key: "direct"})
	w.check(err)
	if got := watchedKeys(w.status(worker.StatusQuery{Search: "direct"}).Limits[0]); !slices.Equal(got, []string{"direct used 1 waiting 0"}) {
		t.Errorf("keys = %q", got)
	}
}

func TestForecastsCountTurnsAndCostsAtASharedLimit(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watch(t, simulatedRedis(t),
			map[string]throttle.Limit{"provider": watchedRate(10, time.Hour), "tenant": watchedRate(1000, time.Hour)},
			worker.Rule{Limit: "tenant", Key: watchedTenant}, worker.Rule{Limit: "provider", Cost: watchedCost})
		w.enqueue(watchedPayload{Tenant: "big", Cost: 5}, 22)
		w.enqueue(watchedPayload{Tenant: "small", Cost: 5}, 2)
		w.work(nil)
		status := w.awaitBacklog(22)

		// Two tasks pass in an hour, and the two tenants take turns.
		w.wantAbout("the provider's drain", status.Limits[0].ExpectedDrain, status.Now, 11*time.Hour)
		w.wantAbout("the small tenant's drain", status.Limits[1].Keys[1].ExpectedDrain, status.Now, 2*time.Hour)
		task := w.task("small-2")
		if task.Limit != "provider" || task.Place != 2 {
			t.Errorf("task = %+v", task)
		}
		w.wantAbout("the start", task.ExpectedStart, task.Now, 2*time.Hour)
	})
}

func TestStatusNamesPausesAndTheirCauses(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := watchMail(t, simulatedRedis(t))
		w.check(w.cfg.Limiter.Pause(t.Context(), "mail", "held", 0))
		w.enqueue(watchedPayload{Tenant: "held"}, 1)
		w.enqueue(watchedPayload{Tenant: "refused"}, 1)
		w.work(func(ctx context.Context, _ *asynq.Task) error { return worker.Pushback(ctx, "", 30*time.Minute) })
		status := w.awaitBacklog(2)

		if p := status.Pauses; len(p) != 2 || p[0].Cause != "operator" || p[1].Cause != "pushback" || !status.Limits[0].ExpectedDrain.IsZero() {
			t.Errorf("status = %+v", status)
		}
		if mail := w.status(worker.StatusQuery{Keys: 1}).Limits[0]; mail.Keys[0].Key != "refused" || !mail.ExpectedDrain.IsZero() {
			t.Errorf("with the held key not listed: %+v", mail)
		}
		if task := w.task("held-1"); task.Pause == nil || task.Pause.Cause != "operator" || !task.ExpectedStart.IsZero() {
			t.Errorf("held = %+v", task)
		}
		task := w.task("refused-1")
		if task.Pause == nil || task.Pause.Cause != "pushback" {
			t.Errorf("refused = %+v", task)
		}
		w.wantAbout("the start", task.ExpectedStart, task.Now, 30*time.Minute)
	})
}

func TestTaskThatNoLimitHolds(t *testing.T) {
	t.Parallel()
	w := watchMail(t, redistest.Client(t))
	w.enqueue(watchedPayload{Tenant: "acme"}, 4)
	w.enqueue(watchedPayload{Tenant: "later"}, 1, asynq.ProcessIn(5*time.Hour))
	if task := w.task("acme-1"); task.State != "pending" || task.Place != 0 || task.Limit != "" {
		t.Errorf("pending = %+v", task)
	}
	task := w.task("later-1")
	w.wantAbout("a scheduled start", task.ExpectedStart, task.Now, 5*time.Hour)
	if _, err := w.inspector.Task(t.Context(), "nothing"); !errors.Is(err, asynq.ErrTaskNotFound) {
		t.Errorf("an unknown ID: %v", err)
	}

	w.work(nil)
	w.awaitBacklog(2)
	stock := asynq.NewInspectorFromRedisClient(w.rdb)
	w.check(stock.ArchiveTask("default", "acme-4"))
	if task := w.task("acme-4"); task.State != "archived" || task.Place != 0 {
		t.Errorf("archived = %+v", task)
	}
	w.check(stock.PauseQueue("default"))
	if task := w.task("acme-3"); !task.QueuePaused || !task.ExpectedStart.IsZero() {
		t.Errorf("in a paused queue = %+v", task)
	}
}

func TestStatusShowsALimitThatItsConfigLacks(t *testing.T) {
	t.Parallel()
	w := watchMail(t, redistest.Client(t))
	w.enqueue(watchedPayload{Tenant: "acme"}, 5)
	w.work(nil)
	w.awaitBacklog(3)
	other := watch(t, w.rdb, map[string]throttle.Limit{"sms": {Concurrency: 3}})
	if l := other.status(worker.StatusQuery{}).Limits; len(l) != 2 || l[0].Waiting != 3 || len(l[0].Keys) != 0 || l[1].Keys[0].Concurrency != 3 {
		t.Errorf("limits = %+v", l)
	}
	if task := other.task("acme-5"); task.Limit != "mail" || task.Place != 3 {
		t.Errorf("task = %+v", task)
	}
}

func TestInspectorRefusesBadQueriesAndKeepsItsDeadline(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: silent.Addr().String(), ReadTimeout: -1})
	w := watchMail(t, rdb)
	defer silent.Close()
	defer rdb.Close()
	for field, query := range map[string]worker.StatusQuery{"Keys": {Keys: -1}, "Search": {Search: strings.Repeat("x", 513)}} {
		if _, err := w.inspector.Status(t.Context(), query); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: %v", field, err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := w.inspector.Status(ctx, worker.StatusQuery{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a silent Redis: %v", err)
	}
}

// watchManyKeys parks one task for each of so many tenants, who share a provider too.
func watchManyKeys(t testing.TB, tenants int) *watched {
	w := watch(t, redistest.Real(t).Client(t),
		map[string]throttle.Limit{"mail": watchedRate(2, time.Hour), "provider": watchedRate(100, time.Second)},
		worker.Rule{Limit: "mail", Key: watchedTenant}, worker.Rule{Limit: "provider"})
	client, err := scheduler.NewClient(w.rdb, scheduler.Config{Limiter: w.cfg.Limiter, Tasks: w.cfg.Tasks})
	w.check(err)
	_, err = client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "all", Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < tenants && yield(asynq.NewTask("send", fmt.Appendf(nil, `{"tenant":"t%d"}`, i)), nil); i++ {
		}
	}})
	w.check(err)
	return w
}

func TestStatusCostsTheSameWithMoreKeys(t *testing.T) {
	t.Parallel()
	commands := func(tenants int) (count int64) {
		w := watchManyKeys(t, tenants)
		w.check(w.rdb.ConfigResetStat(t.Context()).Err())
		if mail := w.status(worker.StatusQuery{}).Limits[0]; mail.KeyCount != int64(tenants) || len(mail.Keys) != 10 {
			t.Errorf("%d of %d keys", len(mail.Keys), mail.KeyCount)
		}
		stats := w.rdb.Info(t.Context(), "stats", "commandstats").Val()
		if strings.Contains(stats, "cmdstat_keys") || strings.Contains(stats, "scan:") {
			t.Errorf("status scanned:\n%s", stats)
		}
		_, total, _ := strings.Cut(stats, "total_commands_processed:")
		_, err := fmt.Sscan(total, &count)
		w.check(err)
		return count
	}
	if few, many := commands(1000), commands(5000); many > few+few/5 {
		t.Errorf("%d commands for 1,000 keys and %d for 5,000", few, many)
	}
}

func BenchmarkInspect100kKeys(b *testing.B) {
	w := watchManyKeys(b, 100_000)
	for name, read := range map[string]func(){
		"status": func() { w.status(worker.StatusQuery{}) },
		"search": func() { w.status(worker.StatusQuery{Search: "no such key"}) },
		"task":   func() { w.task(scheduler.BatchTaskID("all", 50_000)) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				read()
			}
		})
	}
}
