package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// withoutConfig has the commands know only the address of Redis.
func (s *site) withoutConfig() *redis.Client {
	s.env = append(s.env, "SLUICE_CONFIG=", "REDIS_URL=redis://"+s.redis)
	rdb := redis.NewClient(&redis.Options{Addr: s.redis})
	s.Cleanup(func() { rdb.Close() })
	return rdb
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) awaitWorkers(rdb *redis.Client, n int64) {
	s.Helper()
	s.await("the workers' declarations", func() bool { return rdb.HLen(s.Context(), "sluice:v1:{declared}:workers").Val() == n })
}

// goService has keys that no command can work out: its payloads are the tenants' names, backwards.
func (s *site) goService(rdb *redis.Client, hourly int64) worker.Config {
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": {Rates: []throttle.Rate{{Count: hourly, Per: time.Hour}}}}})
	s.check(err)
	s.Cleanup(limiter.Close)
	return worker.Config{Limiter: limiter, Tasks: worker.Rules{"call": {{Limit: "api", Key: func(task *asynq.Task) (string, error) {
		return string([]byte{task.Payload()[1], task.Payload()[0]}), nil
	}}}}}
}

func (s *site) startServer(rdb *redis.Client, cfg worker.Config, handler asynq.HandlerFunc) *worker.Server {
	server, err := worker.NewServer(rdb, asynq.Config{Concurrency: 2, LogLevel: asynq.ErrorLevel}, cfg)
	s.check(err)
	s.check(server.Start(handler))
	s.Cleanup(server.Shutdown)
	return server
}

func TestCommandsNeedOnlyTheAddressOfAGoServicesRedis(t *testing.T) {
	s := newSite(t, shared+`limits: {api: {rate: 500/h}}
tasks: {call: {url: "${API}", limits: {name: api, key: tenant}}}`, nil)
	rdb := s.withoutConfig()
	s.start("status").exits(1, "no worker has declared")
	enqueue := func(payloads ...string) {
		for _, payload := range payloads {
			_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", []byte(payload)), asynq.MaxRetry(0))
			s.check(err)
		}
	}
	enqueue("ab", "ab", "ab", "ba")
	cfg := s.goService(rdb, 2)
	cfg.Schedules = map[string]scheduler.Schedule{"nightly": {Cron: "0 0 1 1 *", Task: asynq.NewTask("report", nil, asynq.Queue("reports"))}}
	var calls atomic.Int64
	server := s.startServer(rdb, cfg, func(context.Context, *asynq.Task) error { calls.Add(1); return asynq.SkipRetry })
	s.awaitWorkers(rdb, 2) // and its scheduler
	s.await("three failures", func() bool { return calls.Load() == 3 })
	s.start("schedules run nightly").exits(0, "enqueued task nightly@")
	s.start("tasks drop --state waiting --task report").exits(0, "dropped 1 waiting task")
	server.Shutdown()

	s.start("status").exits(0, "2 of 2/1h", "nightly")
	s.start("status --config c.yaml").exits(0, "2 of 2/1h", "The config file differs from the workers on limit api, rate: 2/1h on ", "; 500/1h in the file.")
	s.start("schedules run nightly").exits(1, "no worker that has the schedule")
	s.start("limit pause api --key ab").exits(0, "2/1h", "paused until resumed")
	s.start("limit pause apo").exits(1, `its limits are ["api"]`)
	s.start("tasks list --key ba").exits(0, "api=ba", "2 failed tasks")
	s.start("tasks drop --key ab --config c.yaml").exits(0, "dropped 1 failed task")

	enqueue("ab", "ba") // no worker sees these
	s.start("tasks list --state waiting --limit api").exits(0, "api=ba", "api=?", "3 waiting tasks")
	s.start("tasks drop --state waiting --key ba").exits(1, "dropped 1 waiting task", "2 tasks were left out")
	s.start("tasks list --state waiting").exits(0, "2 waiting tasks")
}

func TestAGoServicesBatchIsRetriedUnderItsOwnKeys(t *testing.T) {
	s := newSite(t, shared, nil)
	rdb := s.withoutConfig()
	cfg := s.goService(rdb, 3)
	client, err := scheduler.NewClient(rdb, scheduler.Config{Limiter: cfg.Limiter, Tasks: cfg.Tasks})
	s.check(err)
	_, err = client.EnqueueBatch(s.Context(), scheduler.Batch{ID: "b", Tasks: func(yield func(*asynq.Task, error) bool) {
		_ = yield(asynq.NewTask("call", []byte("ab")), nil) && yield(asynq.NewTask("call", []byte("ab"), asynq.MaxRetry(0)), nil)
	}})
	s.check(err)
	var calls atomic.Int64
	s.startServer(rdb, cfg, func(context.Context, *asynq.Task) error {
		if calls.Add(1) <= 2 {
			return asynq.SkipRetry
		}
		return nil
	})
	s.awaitWorkers(rdb, 1)
	s.await("two failures", func() bool { return s.batch("b").Failed == 2 })
	s.start("batches retry b").exits(0, "2 tasks will run again")
	s.await("one done, and one that waits for its key", func() bool {
		return s.batch("b").Done == 1 && strings.Contains(s.start("tasks list --state waiting").exits(0), "api=ba") && strings.Contains(s.start("status").exits(0), "limit api, key ba")
	})
}

func TestCommandsFollowAGoServicesPoolsPoliciesAndScheduler(t *testing.T) {
	s := newSite(t, shared, nil)
	rdb := s.withoutConfig()
	cfg := s.goService(rdb, 1)
	closed := strings.ToLower(time.Now().UTC().AddDate(0, 0, 3).Format("Mon"))
	cfg.Tasks["pooled"] = []worker.Rule{{Limit: "api", AnyOf: []string{"east", "west"}, Cost: func(*asynq.Task) (int64, error) { return 1, nil }}}
	cfg.Policies = worker.Policies{"call": {Hours: worker.Hours{Days: closed}}}
	server := s.startServer(rdb, cfg, func(context.Context, *asynq.Task) error { return nil })
	s.awaitWorkers(rdb, 1)
	server.Shutdown()
	cron, err := scheduler.New(rdb, scheduler.Config{Limiter: cfg.Limiter, Schedules: map[string]scheduler.Schedule{
		"nightly": {Cron: "0 0 1 1 *", Task: asynq.NewTask("pooled", nil)},
	}})
	s.check(err)
	cron.Start()
	s.Cleanup(cron.Stop)
	s.awaitWorkers(rdb, 2)
	s.start("schedules run nightly").exits(0, "enqueued task nightly@")
	s.start("tasks list --state waiting --key west").exits(0, "any_of[east,west]", "1 waiting task")
	_, err = asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", []byte("ab")), asynq.TaskID("later"), asynq.ProcessIn(time.Minute))
	s.check(err)
	s.start("status --task later").exits(0, "hours")
}

func TestStatusNamesWorkersThatDisagree(t *testing.T) {
	s := newSite(t, shared+limited("{rate: 9/h}"), nil)
	rdb := s.withoutConfig()
	_, err := worker.Middleware(s.goService(rdb, 2))
	s.check(err)
	s.awaitWorkers(rdb, 1)
	p := s.start("run --config c.yaml")
	s.awaitWorkers(rdb, 2)
	host, _ := os.Hostname()
	s.start("status").exits(0, "0 of 9/1h", "Workers disagree on task type call, key at api: none on ",
		fmt.Sprintf("Workers disagree on limit api, rate: 9/1h on %s:%d; 2/1h on %[1]s:%[3]d.", host, p.cmd.Process.Pid, os.Getpid()))
	s.write("c.yaml", shared+limited("{rate: 2/h}"))
	p.signal(syscall.SIGHUP)
	s.await("the reload to show", func() bool { return !strings.Contains(s.start("status").exits(0), "disagree on limit") })
}

func TestAWorkerPublishesItsKeysFieldsButNoSecret(t *testing.T) {
	s := newSite(t, shared+`
limits: {api: {rate: 9/h}}
tasks:
  call:
    url: ${API}/hunter2
    headers: {Authorization: hunter2}
    body: {password: hunter2}
    replies: [{header: X-Account, equals: hunter2, then: wait}]
    limits: {name: api, key: id}
schedules: {nightly: {cron: "0 0 1 1 *", task: call, payload: {id: 1, token: hunter2}}}`, http.NotFoundHandler())
	rdb := s.withoutConfig()
	p := s.start("run --config c.yaml")
	s.awaitWorkers(rdb, 2) // and its scheduler
	p.signal(syscall.SIGTERM).exits(0)
	if stored := fmt.Sprint(rdb.HVals(s.Context(), "sluice:v1:{declared}:texts").Val()); strings.Contains(stored, "hunter2") || strings.Contains(stored, "127.0.0.1") || !strings.Contains(stored, "nightly") {
		t.Errorf("Redis has %s", stored)
	}
	for _, payload := range []string{`{"id":1}`, `{"id":2}`} {
		_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", []byte(payload)))
		s.check(err)
	}
	s.start("tasks drop --state waiting --key 2").exits(0, "dropped 1 waiting task")
	if status := s.start("status --config c.yaml").exits(0); strings.Contains(status, "config file") {
		t.Errorf("the workers' own config is said to differ:\n%s", status)
	}
}

func TestACommandNeverGuessesWhereTheFleetIs(t *testing.T) {
	limits := "redis://" + redistest.Addr(t)
	s := newSite(t, shared+"prefix: mine\nlimits_redis: "+limits+"\n"+limited("{rate: 9/h}"), nil)
	s.withoutConfig()
	s.start("run --config c.yaml")
	limitsClient := redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(limits, "redis://")})
	defer limitsClient.Close()
	s.await("a declaration", func() bool { return limitsClient.Exists(s.Context(), "mine:v1:{declared}:workers").Val() == 1 })
	s.start("limit pause api --prefix mine").exits(1, "--limits-redis")
	s.start("limit pause api --limits-redis "+limits).exits(1, "--prefix")
	s.start("limit pause api --prefix mine --limits-redis "+limits).exits(0, "9/1h", "paused")
	s.start("status --redis=").exits(1, "--redis: must be a URL")
	s.start("status --config c.yaml --redis "+limits).exits(1, "give --limits-redis")
	p := s.start("status --redis redis://app:hun/ter2@" + s.redis)
	if p.exits(1, "percent-encoded"); strings.Contains(p.stderr.String(), "ter2") {
		t.Error("the password was shown")
	}
	s.env = append(s.env, "REDIS_URL=")
	s.start("status").exits(1, "--redis, REDIS_URL or --config")
}
