//go:build unix

package faults

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
)

const (
	// patience bounds the waits that no promise does.
	patience = 60 * time.Second
	// starvedWakeUp is how late sleepers wake on a machine that has no CPU to spare.
	starvedWakeUp = 1500 * time.Microsecond
	// stall is how late a single sleeper wakes if the machine stood still for long enough to cost a trial its rate.
	stall = 200 * time.Millisecond
)

// A deployment is the lines of a config that say where Redis is.
type deployment struct {
	workers string
	// producer is the same for the trial itself, where that differs.
	producer string
}

func redisAt(addr string) deployment { return deployment{workers: "redis: redis://" + addr} }

// A trial is a fleet at work on a backlog, with a record of all that it does.
type trial struct {
	*testing.T
	binary     string
	deployment deployment
	workload   workload
	random     *rand.Rand

	rdb     redis.UniversalClient // the queue's, past any link
	api     *mockapi.API
	apiURL  string
	trouble apiTrouble
	backlog *backlog
	workers []*process // alive
	started []*process
	known   evidence
}

// newTrial starts the API and the backlog, but no worker.
func newTrial(t *testing.T, binary string, d deployment, load workload) *trial {
	t.Helper()
	tr := &trial{T: t, binary: binary, deployment: d, workload: load, random: newRandom(t)}
	tr.known = evidence{bounds: load.bounds, held: map[string]bool{}}
	tr.rdb = tr.config().Redis.Client()
	t.Cleanup(func() { _ = tr.rdb.Close() })
	// Unless it is given trouble the API refuses nothing, so that a 429 cannot hide an overshoot.
	tr.api = mockapi.New(mockapi.Config{Latency: callLatency})
	server := httptest.NewServer(tr.trouble.before(tr.api))
	t.Cleanup(server.Close)
	tr.apiURL = server.URL
	tr.backlog = startBacklog(tr.rdb, tr.api, load.tenants)
	t.Cleanup(tr.backlog.stop)
	return tr
}

// config is the workers' config, as the trial itself would use it.
func (tr *trial) config() *config.Config {
	tr.Helper()
	text := cmp.Or(tr.deployment.producer, tr.deployment.workers) + tr.workload.config
	cfg, err := config.Parse("sluice.yaml", []byte(text), os.LookupEnv)
	must(tr.T, err)
	return cfg
}

// limiter returns one like the workers', for the trial's own use.
func (tr *trial) limiter() *throttle.Limiter {
	tr.Helper()
	cfg := tr.config()
	rdb := cmp.Or(cfg.LimitsRedis, cfg.Redis).Client()
	tr.Cleanup(func() { _ = rdb.Close() })
	limiter, err := throttle.New(rdb, throttle.Config{Limits: cfg.Limits, Logger: slog.New(slog.DiscardHandler)})
	must(tr.T, err)
	tr.Cleanup(func() { limiter.Close() })
	return limiter
}

// start adds n workers, with extra environment variables.
func (tr *trial) start(n int, env ...string) {
	tr.Helper()
	for range n {
		p := startProcess(tr.T, tr.binary, "concurrency: 6\n"+tr.deployment.workers+tr.workload.config, tr.apiURL, env)
		tr.workers, tr.started = append(tr.workers, p), append(tr.started, p)
	}
}

// warmUp starts three workers and lets them reach the full rate.
func (tr *trial) warmUp() {
	tr.Helper()
	tr.start(3)
	tr.awaitFullRate()
}

func (tr *trial) terminate(workers ...*process) {
	tr.Helper()
	for _, p := range slices.Clone(workers) {
		p.terminate()
		tr.forget(p)
	}
}

// kill ends workers with SIGKILL, and notes the tasks that they held.
func (tr *trial) kill(workers ...*process) {
	tr.Helper()
	for _, p := range slices.Clone(workers) {
		p.kill()
		tr.forget(p)
	}
	// Their last calls may still be on the way to Redis.
	time.Sleep(300 * time.Millisecond)
	for id := range tr.tasksIn((*asynq.Inspector).ListActiveTasks) {
		tr.known.held[id] = true
		tr.backlog.giveUpOn(id)
	}
}

func (tr *trial) forget(p *process) {
	tr.workers = slices.DeleteFunc(tr.workers, func(other *process) bool { return other == p })
}

func (tr *trial) anyWorker() *process { return tr.workers[tr.random.IntN(len(tr.workers))] }

// pause lets the next fault strike at any phase of a window.
func (tr *trial) pause(most time.Duration) { time.Sleep(time.Duration(tr.random.Int64N(int64(most)))) }

// awaitFullRate marks the end of a fault. It returns when the fleet has
// recovered, or is too late to, which is for the checker to report.
func (tr *trial) awaitFullRate() {
	tr.Helper()
	var end time.Duration
	tr.measureRate(func() bool {
		end = stamp.Now()
		return eventually(recoveryTime+3*time.Second, func() bool {
			took, err := regained(tr.known.bounds, tr.calls(), end)
			if err == nil {
				tr.Logf("full rate after %v", took.Round(10*time.Millisecond))
			}
			return err == nil
		})
	})
	tr.known.faultEnds = append(tr.known.faultEnds, end)
	tr.pause(time.Second)
}

// measureRate runs a measurement. A machine with no CPU to spare is a fault
// too, so a rate that falls short on one is measured again.
func (tr *trial) measureRate(measure func() (enough bool)) {
	tr.Helper()
	for giveUp := time.Now().Add(2 * patience); ; {
		stopMeasuring := measureWakeUps()
		enough, late := measure(), stopMeasuring()
		if enough {
			return
		}
		tr.Logf("the rate fell short, and sleepers woke %v late on average and %v at worst", late.mean, late.worst)
		if late.mean <= starvedWakeUp && late.worst <= stall || time.Now().After(giveUp) {
			return
		}
	}
}

type lateness struct{ mean, worst time.Duration }

// measureWakeUps finds how late a short sleep ends, until stop is called.
func measureWakeUps() (stop func() lateness) {
	const nap = 10 * time.Millisecond
	done, result := make(chan struct{}), make(chan lateness)
	go func() {
		start := time.Now()
		var worst time.Duration
		for naps := time.Duration(1); ; naps++ {
			due := time.Now().Add(nap)
			time.Sleep(nap)
			worst = max(worst, time.Since(due))
			select {
			case <-done:
				result <- lateness{time.Since(start)/naps - nap, worst}
				return
			default:
			}
		}
	}()
	return func() lateness {
		close(done)
		return <-result
	}
}

// calls brings the evidence up to date with the API's record.
func (tr *trial) calls() []call {
	for _, c := range tr.api.Calls()[len(tr.known.calls):] {
		admission, err := stamp.Parse(c.Note)
		must(tr.T, err)
		tr.known.calls = append(tr.known.calls, call{Admission: admission, task: c.ID, key: c.Key})
	}
	return tr.known.calls
}

type lister func(*asynq.Inspector, string, ...asynq.ListOption) ([]*asynq.TaskInfo, error)

func (tr *trial) tasksIn(listers ...lister) map[string]asynq.TaskState {
	tr.Helper()
	states := map[string]asynq.TaskState{}
	for _, list := range listers {
		tasks, err := list(asynq.NewInspectorFromRedisClient(tr.rdb), "default", asynq.PageSize(100_000))
		must(tr.T, err)
		for _, task := range tasks {
			states[task.ID] = task.State
		}
	}
	return states
}

func (tr *trial) tasksLeft() map[string]asynq.TaskState {
	tr.Helper()
	return tr.tasksIn((*asynq.Inspector).ListPendingTasks, (*asynq.Inspector).ListScheduledTasks,
		(*asynq.Inspector).ListActiveTasks, (*asynq.Inspector).ListRetryTasks, (*asynq.Inspector).ListArchivedTasks)
}

// runOut stops the backlog and gives the workers time to finish it.
func (tr *trial) runOut() {
	tr.backlog.stop()
	eventually(patience, func() bool { return len(tr.backlog.waitingByTenant()) == 0 })
}

// drain ends the trial and gathers the evidence.
func (tr *trial) drain() evidence {
	tr.Helper()
	tr.runOut()
	tr.terminate(tr.workers...)
	e := tr.known
	e.calls, e.enqueued, e.left = tr.calls(), tr.backlog.tasks(), tr.tasksLeft()
	for _, p := range tr.started {
		e.logs = append(e.logs, p.log()...)
	}
	tr.Logf("%d tasks, %d calls, %d left in the queue", len(e.enqueued), len(e.calls), len(e.left))
	return e
}

// finish ends the trial, and fails the test if a promise was broken.
func (tr *trial) finish() {
	tr.Helper()
	if err := tr.drain().verdict(); err != nil {
		tr.Error(err)
	}
}

func newRandom(t *testing.T) *rand.Rand {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SLUICE_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SLUICE_SEED: %v", err)
	}
	return rand.New(rand.NewPCG(seed, uint64(len(t.Name()))))
}

// eventually reports whether holds became true within limit.
func eventually(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
