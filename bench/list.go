package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const tasksOfATenant = 10

const listConfig = `redis: redis://%s
limits:
  api: {rate: 1/h}
  shared: {rate: 1/h}
tasks:
  call:
    url: http://127.0.0.1/
    limits: [{name: api, key: tenant}, {name: shared}]
`

// haystack is a way for many tasks to lie in Redis.
type haystack struct {
	about, state string
	store        func(t *trial, tasks int)
	peerPage     func(*asynq.Inspector, string, ...asynq.ListOption) ([]*asynq.TaskInfo, error)
	// target is zero where every task has to be read.
	target time.Duration
}

var (
	parkedTasks  = haystack{"parked", "waiting", (*trial).storeParked, (*asynq.Inspector).ListScheduledTasks, time.Second}
	pendingTasks = haystack{"pending", "waiting", (*trial).storePending, (*asynq.Inspector).ListPendingTasks, 0}
	failedTasks  = haystack{"failed", "failed", (*trial).storeFailed, (*asynq.Inspector).ListArchivedTasks, 0}
)

// measureList times the whole command, from the program's start to its end.
func (h haystack) measureList(r *run) {
	tenants := r.scaled(100_000, 1000)
	tasks, key := tenants*tasksOfATenant, tenantKey(tenants/2)
	t := r.newTrial(workerSpec{})
	defer t.close()
	h.store(t, tasks)
	config := filepath.Join(t.redis.dir, "sluice.yaml")
	check(os.WriteFile(config, fmt.Appendf(nil, listConfig, t.redis.addr), 0o600))
	list := exec.CommandContext(t.ctx, r.buildProgram(t.redis.dir), "tasks", "list", "--config", config, "--json", "--state", h.state, "--key", key)
	list.Stderr = os.Stderr
	redistest.DieWithParent(list)

	timed := func(who string, find func() int) (time.Duration, string) {
		began, before := time.Now(), t.redis.cpu(t.ctx)
		if found := find(); found != tasksOfATenant {
			r.failf("%s found %d of a key's %d tasks", who, found, tasksOfATenant)
		}
		took := time.Since(began)
		return took, textf("%.2f s (Redis CPU %.2f s)", took.Seconds(), (t.redis.cpu(t.ctx) - before).Seconds())
	}
	took, own := timed("tasks list", func() int { return bytes.Count(must(list.Output()), []byte("\n")) })
	_, peer := timed("asynq's Inspector", func() int { return h.countByPaging(t.redis.Client, key) })
	target := ""
	if h.target > 0 {
		target = textf("within %v", h.target)
	}
	r.add(textf("`tasks list --key` for %d of %d %s tasks, on %d keys", tasksOfATenant, tasks, h.about, tenants),
		own, "paging with asynq's Inspector "+peer, target, took <= h.target)
}

func (h haystack) countByPaging(rdb *redis.Client, key string) (found int) {
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	for page := 1; ; page++ {
		tasks := must(h.peerPage(inspector, queueName(0), asynq.Page(page), asynq.PageSize(1000)))
		if len(tasks) == 0 {
			return found
		}
		for _, task := range tasks {
			if must(tenantIn(task.Payload)) == key {
				found++
			}
		}
	}
}

// jsonTask spreads the tasks of each tenant evenly among all the tasks.
func jsonTask(id, tasks int) *asynq.Task {
	return asynq.NewTask(taskType, fmt.Appendf(nil, `{"tenant":%q,"id":%d}`, tenantKey(id%(tasks/tasksOfATenant)), id))
}

func tenantIn(payload []byte) (string, error) {
	var fields struct{ Tenant string }
	err := json.Unmarshal(payload, &fields)
	return fields.Tenant, err
}

// storeParked gives each tenant a lane, which passes its own limit and a shared one.
func (t *trial) storeParked(tasks int) {
	hourly := sliding(1, time.Hour)
	limiter := must(throttle.New(t.redis.Client, throttle.Config{Limits: map[string]throttle.Limit{limitName: hourly, sharedLimitName: hourly}}))
	defer limiter.Close()
	tenantOf := func(task *asynq.Task) (string, error) { return tenantIn(task.Payload()) }
	rules := worker.Rules{taskType: {{Limit: limitName, Key: tenantOf}, {Limit: sharedLimitName}}}
	client := must(scheduler.NewClient(t.redis.Client, scheduler.Config{Limiter: limiter, Tasks: rules}))
	must(client.EnqueueBatch(t.ctx, scheduler.Batch{ID: batchID, Tasks: func(yield func(*asynq.Task, error) bool) {
		for id := 0; id < tasks && yield(jsonTask(id, tasks), nil); id++ {
		}
	}}))
}

func (t *trial) storePending(tasks int) {
	t.storeAsAsynq(tasks, "pending", func(pipe redis.Pipeliner, key, id string) { pipe.LPush(t.ctx, key, id) })
}

func (t *trial) storeFailed(tasks int) {
	t.storeAsAsynq(tasks, "archived", func(pipe redis.Pipeliner, key, id string) {
		pipe.ZAdd(t.ctx, key, redis.Z{Score: float64(time.Now().Unix()), Member: id})
	})
}

// storeAsAsynq writes asynq's keys in pipelines, since its client takes a round trip for each task.
func (t *trial) storeAsAsynq(tasks int, state string, enlist func(pipe redis.Pipeliner, key, id string)) {
	const tasksInAPipeline = 1000
	prefix, pipe := "asynq:{"+queueName(0)+"}:", t.redis.Pipeline()
	pipe.SAdd(t.ctx, "asynq:queues", queueName(0))
	for id := range tasks {
		task := must(queue.Encode(jsonTask(id, tasks)))
		pipe.HSet(t.ctx, prefix+"t:"+task.Info.ID, "msg", task.Message(), "state", state)
		enlist(pipe, prefix+state, task.Info.ID)
		if id%tasksInAPipeline == 0 || id == tasks-1 {
			must(pipe.Exec(t.ctx))
		}
	}
}
