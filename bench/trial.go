package main

import (
	"fmt"
	"net/http/httptest"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

// stall is how long a trial may show no progress before its tasks count as stranded.
const stall = 30 * time.Second

// trial is a Redis, the stock asynq client, worker processes and perhaps an API.
type trial struct {
	*run
	spec      workerSpec
	redis     *redisServer
	proxy     *delayProxy
	client    *asynq.Client
	api       *mockapi.API
	apiServer *httptest.Server
	fleet     []*workerProcess

	enqueued   int
	peakMemory uint64 // the most that one worker was seen to hold
}

// outcome is what a trial's workers did.
type outcome struct {
	progress
	queue    queueCounts
	api      mockapi.Report
	redisCPU time.Duration // while they worked, where the scenario measures it
}

func (r *run) newTrial(spec workerSpec) *trial {
	t := &trial{run: r, spec: spec, redis: r.startRedis()}
	t.spec.Redis, t.client = t.redis.addr, asynq.NewClientFromRedisClient(t.redis.Client)
	return t
}

func (t *trial) serveAPI(cfg mockapi.Config) {
	t.api = mockapi.New(cfg)
	t.apiServer = httptest.NewServer(t.api)
	t.spec.API = t.apiServer.URL
}

func (t *trial) close() {
	for _, w := range t.fleet {
		w.kill()
	}
	if t.apiServer != nil {
		t.apiServer.Close()
	}
	t.redis.stop()
	if t.proxy != nil {
		t.proxy.stop()
	}
}

// moveRedisAway puts a proxy between Redis and the workers that start from now on.
func (t *trial) moveRedisAway(roundTrip time.Duration) (measured time.Duration) {
	t.proxy = startDelayProxy(t.redis.addr, roundTrip)
	t.spec.Redis = t.proxy.addr()
	return t.roundTripTo(t.spec.Redis)
}

// placeRedis is moveRedisAway unless roundTrip is zero, and says where Redis is.
func (t *trial) placeRedis(roundTrip time.Duration) string {
	if roundTrip == 0 {
		return "Redis on loopback"
	}
	return "Redis " + millis(t.moveRedisAway(roundTrip)) + " away"
}

// parkPaused leaves every task parked and no worker running. It pauses a tenant,
// has a worker park the tasks, and resumes the tenant. Any others must have no tokens.
func (t *trial) parkPaused(tenant int) {
	limiter := newLimiter(t.redis.Client, t.spec.Limit)
	defer limiter.Close()
	check(limiter.Pause(t.ctx, limitName, tenantKey(tenant), 0))
	t.startWorkers(1)
	t.awaitParked()
	t.ask(orderStop)
	t.fleet[0].kill()
	t.fleet = nil
	if parked := t.queueInfo().Scheduled; parked != t.enqueued {
		check(fmt.Errorf("only %d of %d tasks were parked", parked, t.enqueued))
	}
	check(limiter.Resume(t.ctx, limitName, tenantKey(tenant)))
}

// enqueue adds tasks that go round the tenants.
func (t *trial) enqueue(count, tenants int, opts ...asynq.Option) {
	t.enqueueEach(count, func(id int) (*asynq.Task, []asynq.Option) { return newTask(id%tenants, id), opts })
}

func (t *trial) enqueueEach(count int, task func(id int) (*asynq.Task, []asynq.Option)) {
	var group errgroup.Group
	for first := range min(goroutines, count) {
		group.Go(func() error {
			for i := first; i < count; i += goroutines {
				next, opts := task(t.enqueued + i)
				if _, err := t.client.EnqueueContext(t.ctx, next, opts...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(group.Wait())
	t.enqueued += count
}

func (t *trial) spawnWorkers(count int) {
	for range count {
		t.fleet = append(t.fleet, t.spawnWorker(t.spec))
	}
}

func (t *trial) startWorkers(count int) {
	t.spawnWorkers(count)
	t.ask(orderStart)
}

// ask gives every worker an order, and adds up their replies.
func (t *trial) ask(o order) (sum progress) {
	for _, w := range t.fleet {
		p := w.ask(o)
		sum.Pickups += p.Pickups
		sum.Ran += p.Ran
		sum.RedisCalls += p.RedisCalls
		sum.Starts = append(sum.Starts, p.Starts...)
		sum.Pushbacks = append(sum.Pushbacks, p.Pushbacks...)
		t.peakMemory = max(t.peakMemory, w.residentBytes())
	}
	return sum
}

// awaitRan makes no Redis call, so that it adds nothing to what Redis spends.
func (t *trial) awaitRan(count int) {
	t.awaitNone("to run", func() int { return count - t.ask(orderReport).Ran })
}

func (t *trial) awaitParked() {
	t.awaitNone("to leave pending", func() int { return t.queueInfo().Pending })
}

func (t *trial) awaitNone(what string, remaining func() int) {
	last, moved := 0, time.Now()
	for left := remaining(); left > 0; left = remaining() {
		if left != last {
			last, moved = left, time.Now()
		} else if time.Since(moved) > stall {
			check(fmt.Errorf("%s: %d tasks have yet %s, and none has for %s", t.spec.Recipe, left, what, stall))
		}
		t.sleep(100 * time.Millisecond)
	}
}

// queueCounts are asynq's counts of tasks, over all queues.
type queueCounts struct{ Size, Pending, Scheduled, Archived, FailedTotal int }

func (t *trial) queueInfo() (sum queueCounts) {
	inspector := asynq.NewInspectorFromRedisClient(t.redis.Client)
	for _, queue := range must(inspector.Queues()) {
		info := must(inspector.GetQueueInfo(queue))
		sum.Size += info.Size
		sum.Pending += info.Pending
		sum.Scheduled += info.Scheduled
		sum.Archived += info.Archived
		sum.FailedTotal += info.FailedTotal
	}
	return sum
}

// drain starts workers, and finishes once they have run every task.
func (t *trial) drain(workers int) outcome {
	before := t.redis.cpu(t.ctx)
	t.startWorkers(workers)
	t.awaitRan(t.enqueued)
	spent := t.redis.cpu(t.ctx) - before
	o := t.finish()
	o.redisCPU = spent
	return o
}

// finish stops the workers. It checks that each task ran once, still waits or met an outage,
// and that Sluice kept the limit; a peer's overshoot is a result, not a failure.
func (t *trial) finish() outcome {
	o := outcome{progress: t.ask(orderStop), queue: t.queueInfo()}
	sortStarts(o.Starts)
	if t.api != nil {
		o.api = t.api.Report()
	}
	ran := map[string]bool{}
	for _, s := range o.Starts {
		ran[s.ID] = true
	}
	if len(ran) != o.Ran || len(ran)+o.queue.Size != t.enqueued || max(o.queue.Archived, o.queue.FailedTotal) > o.api.Failed {
		t.failf("%s: of %d tasks, %d ran in %d runs and %d remain; %d were archived and %d failed",
			t.spec.Recipe, t.enqueued, len(ran), o.Ran, o.queue.Size, o.queue.Archived, o.queue.FailedTotal)
	}
	if t.spec.Recipe == sluice {
		t.checkLimit(t.spec.Limit, o.Starts)
		if t.spec.Shared != nil {
			t.checkRates(t.spec.Shared.Rates, withoutKeys(o.Starts))
		}
		if slots := t.spec.Limit.Concurrency; slots > 0 && o.api.PeakConcurrency > slots {
			t.failf("%d calls ran at once in %d slots", o.api.PeakConcurrency, slots)
		}
	}
	return o
}
