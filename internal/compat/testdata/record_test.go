// This file made the states, by running the code of a release. From internal/compat:
//
//	git worktree add ../../../released be65697
//	mkdir ../../../released/record
//	cp *scenario_test.go testdata/record_test.go ../../../released/record
//	go -C ../../../released test ./record -args -release be65697 -out "$PWD/testdata"
//
// 34c68b6.redis is from TestRecord alone, since that release has none of the later features.
// Never record a state with later code: it stands for what users already have in Redis.
package compat_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var (
	out     = flag.String("out", ".", "the folder to write to")
	release = flag.String("release", "", "the commit of this code")
)

// emptyRedis has the only key that is written by hand, which starts shared time just before the schedule's tick.
func emptyRedis(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Real(t).Addr})
	check(rdb.Set(t.Context(), "sluice:v1:{clock}:record", recordedTick.Add(-2*time.Second).UnixMicro(), 48*time.Hour).Err())
	return rdb
}

func save(t *testing.T, rdb *redis.Client, state string) {
	time.Sleep(2 * time.Second) // until the clock's lease, which names this machine, has expired
	check(os.WriteFile(filepath.Join(*out, state+".redis"), []byte(dump(t.Context(), rdb)), 0o644))
}

func TestRecord(t *testing.T) {
	ctx, rdb := t.Context(), emptyRedis(t)
	cfg := newConfig(t, rdb)
	limiter, client, inspector := cfg.Limiter, newClient(rdb, cfg), must(worker.NewInspector(rdb, cfg))

	check(limiter.Set(ctx, "mail", "acme", throttle.Override{Rates: perHour(3)}))
	check(limiter.Pause(ctx, "export", "", 0))
	permit := must(limiter.Wait(ctx, throttle.Need{Limit: "geocode", Cost: 3}))
	permit.Done()
	check(search(ctx, limiter))

	server := startWorker(t, rdb, cfg, func(ctx context.Context, task *asynq.Task) error {
		switch {
		case task.Type() == "hook":
			return worker.Pushback(ctx, "hook", 30*time.Minute)
		case task.Type() == "sync":
			return search(ctx, limiter)
		case task.Type() == "invoice" && string(task.Payload()) == "1":
			return fmt.Errorf("no such customer: %w", asynq.SkipRetry)
		}
		return nil
	})
	awaitIdle := func() {
		eventually(t, "no task is pending or active", func() bool {
			q := must(inspector.Status(ctx, worker.StatusQuery{})).Queues[0]
			return q.Pending+q.Active == 0
		})
	}
	// The IDs count down, so that the order of places is not that of the IDs.
	enqueue := func(taskType, tenant, name string, count int) {
		for i := count; i > 0; i-- {
			must(client.Enqueue(ctx, asynq.NewTask(taskType, []byte(tenant)), asynq.TaskID(fmt.Sprint(name, "-", i)), asynq.MaxRetry(0)))
			awaitIdle()
		}
	}
	enqueue("mail", "acme", "acme", 6)
	enqueue("mail", oddTenant, "odd", 4)
	enqueue("sms", "acme", "sms", 5)
	enqueue("sync", "", "sync", 2)
	enqueue("hook", "acme", "hook", 2)
	enqueue("export", "", "export", 2)
	must(client.EnqueueBatch(ctx, invoices()))
	eventually(t, "the batch is half done", func() bool {
		info := must(client.Batch(ctx, "invoices"))
		return info.Done+info.Failed == 3
	})
	eventually(t, "the tick is claimed", func() bool { return must(client.Schedules(ctx))[0].Run != "" })
	awaitIdle()
	server.Shutdown()
	limiter.Close()
	save(t, rdb, *release)
}

func TestRecordFeatures(t *testing.T) {
	ctx, rdb := t.Context(), emptyRedis(t)
	cfg := newFeaturesConfig(t, rdb, func() error { return fmt.Errorf("the database is away: %w", worker.ErrTemporary) })
	limiter, inspector := cfg.Limiter, must(worker.NewInspector(rdb, cfg))
	producer := asynq.NewClientFromRedisClient(rdb)
	call := func(need throttle.Need, status int) {
		permit := must(limiter.Wait(ctx, need))
		_ = permit.Observe(ctx, &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody})
		permit.Done()
	}

	check(limiter.SetTier(ctx, "plan", "gold", throttle.Override{Rates: perHour(300)}))
	check(limiter.Set(ctx, "plan", "solo", throttle.Override{Concurrency: 2, Weight: 5, Reserve: new(0.5)}))
	call(throttle.Need{Limit: "pool"}, http.StatusOK)
	call(throttle.Need{Limit: "words", Cost: 8}, http.StatusOK)
	check(search(ctx, limiter))
	for range 5 {
		call(throttle.Need{Limit: "trial", Key: "acme"}, http.StatusOK)
	}
	for _, status := range []int{http.StatusTooManyRequests, http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		call(throttle.Need{Limit: "shop"}, status)
	}
	for range 8 {
		call(throttle.Need{Limit: "meter"}, http.StatusServiceUnavailable)
	}

	mux := asynq.NewServeMux()
	for _, taskType := range []string{"report", "ticket", "alarm", "essay", "lookup", "payment"} {
		mux.HandleFunc(taskType, func(context.Context, *asynq.Task) error { return nil })
	}
	mux.HandleFunc("crawl", func(ctx context.Context, _ *asynq.Task) error {
		check(worker.Checkpoint(ctx, []byte(recordedCheckpoint)))
		return search(ctx, limiter)
	})
	mux.HandleFunc("nap", func(context.Context, *asynq.Task) error {
		return &throttle.LimitedError{Refusal: throttle.Refusal{Limit: "crm", RetryAfter: 2 * time.Hour}}
	})
	server := serve(t, rdb, cfg, mux)
	enqueue := func(taskType, payload, name string, count int) {
		for i := count; i > 0; i-- {
			must(producer.Enqueue(asynq.NewTask(taskType, []byte(payload)), asynq.TaskID(fmt.Sprint(name, "-", i)), asynq.MaxRetry(0)))
			eventually(t, "no task is pending or active", func() bool {
				q := must(inspector.Status(ctx, worker.StatusQuery{})).Queues[0]
				return q.Pending+q.Active == 0
			})
		}
	}
	enqueue("report", "basic", "basic", 10)
	enqueue("report", "gold", "gold", 10)
	// A lane gets its weight at its first turn.
	check(limiter.Set(ctx, "pool", "", throttle.Override{Rates: perHour(1 + 4)}))
	eventually(t, "four reports have run", func() bool { return must(limiter.Usage(ctx, "pool", "")).Rates[0].Used == 1+4 })
	enqueue("ticket", "", "ticket", 4)
	enqueue("alarm", "", "alarm", 4)
	enqueue("essay", "7", "essay", 2)
	enqueue("nap", "", "nap", 1)
	enqueue("crawl", "", "crawl", 1)
	enqueue("novel", "", "novel", 2)
	enqueue("lookup", "", "lookup", 1)
	// This comes last, since a task would be the breaker's probe a second later.
	for i := range 8 {
		call(throttle.Need{Limit: "bank", Key: fmt.Sprint("branch-", i%4)}, http.StatusServiceUnavailable)
	}
	enqueue("payment", "branch-0", "payment", 2)
	server.Shutdown()
	limiter.Close()
	must(producer.Enqueue(asynq.NewTask("ticket", nil), asynq.TaskID("ticket-pending"), asynq.MaxRetry(0)))
	save(t, rdb, *release+"-features")
}

// dump writes the commands that would make every key again.
func dump(ctx context.Context, rdb *redis.Client) string {
	var text strings.Builder
	fmt.Fprintf(&text, "# Redis as commit %s left it; see record_test.go. One command a line, with Go's quoting.\n", *release)
	for _, key := range slices.Sorted(slices.Values(must(rdb.Keys(ctx, "*").Result()))) {
		write := func(command string, args ...string) {
			fmt.Fprintf(&text, "%s %q", command, key)
			for _, arg := range args {
				fmt.Fprintf(&text, " %q", arg)
			}
			text.WriteString("\n")
		}
		text.WriteString("\n")
		switch kind := must(rdb.Type(ctx, key).Result()); kind {
		case "string":
			write("SET", must(rdb.Get(ctx, key).Result()))
		case "list":
			write("RPUSH", must(rdb.LRange(ctx, key, 0, -1).Result())...)
		case "set":
			write("SADD", must(rdb.SMembers(ctx, key).Result())...)
		case "hash":
			fields := must(rdb.HGetAll(ctx, key).Result())
			for _, field := range slices.Sorted(maps.Keys(fields)) {
				write("HSET", field, fields[field])
			}
		case "zset":
			for _, z := range must(rdb.ZRangeWithScores(ctx, key, 0, -1).Result()) {
				write("ZADD", strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		default:
			panic(key + " is a " + kind)
		}
		if ttl := must(rdb.PTTL(ctx, key).Result()); ttl > 0 {
			write("PEXPIRE", strconv.FormatInt(ttl.Milliseconds(), 10))
		}
	}
	return text.String()
}
