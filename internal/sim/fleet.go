package sim

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// firstDay is when every run starts. A bubble's own clock starts in 2000, which is so early that the scripts take a time for a turn.
var firstDay = time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)

// A Fleet is a scenario while it runs.
type Fleet struct {
	// Redis and Limiter are the operator's. They are beside the store, and no fault reaches them.
	Redis   *redis.Client
	Limiter *throttle.Limiter

	t        *testing.T
	scenario *Scenario
	history  *History
	store    *embedded.Store
	api      *mockAPI
	running  context.Context // ends with the scenario
	actors   sync.WaitGroup
	client   *scheduler.Client
	// enqueueing is held by one producer at a time, so that the history has the order in which Redis got the tasks.
	enqueueing chan struct{}

	mu       sync.Mutex
	declared map[string]throttle.Limit // as the latest reload has them
	workers  []*workerProcess
	links    []*link
	arrivals int
}

// A Visit calls Do at a moment of the run, while the fleet goes on. Do runs inside the bubble,
// so it must use the context that it is given in place of the test's, and must not call t.Fatal.
type Visit struct {
	At time.Duration
	Do func(context.Context, *Fleet)
}

// Run plays a scenario in a bubble of its own, and gives what happened.
func Run(t *testing.T, s Scenario, visits ...Visit) *History {
	t.Helper()
	h := runOnce(t, s, visits)
	if needsTwin(h) {
		s.API.Troubles = nil
		h.Twin = runOnce(t, s, nil)
	}
	return h
}

func runOnce(t *testing.T, s Scenario, visits []Visit) (h *History) {
	t.Helper()
	// The check runs once in a process, and what it leaves behind must belong to no bubble.
	if err := intercept.CheckContract(); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(startOf(&s)))
		store, err := embedded.Start()
		if err != nil {
			t.Fatal(err)
		}
		h = newHistory(&s)
		f := &Fleet{
			t: t, scenario: &s, history: h, store: store, declared: maps.Clone(s.Limits),
			api:     &mockAPI{API: s.API, history: h, accepted: map[int][]time.Duration{}},
			workers: make([]*workerProcess, s.Workers), enqueueing: make(chan struct{}, 1),
		}
		f.play(visits)
		store.Close()
		time.Sleep(time.Minute) // calls that were given up on come to their end
	})
	return h
}

func (f *Fleet) play(visits []Visit) {
	var stop context.CancelFunc
	f.running, stop = context.WithCancel(context.Background())
	options := f.store.Options()
	options.PoolSize = poolSize
	f.Redis = redis.NewClient(options)
	defer f.Redis.Close()
	f.Limiter = f.newLimiter(f.Redis, f.scenario.Limits, slog.New(slog.DiscardHandler))
	defer f.Limiter.Close()
	// The first to read the shared clock sets it. From beside the store, it is the history's clock too.
	_, err := admit.Of(f.Limiter).ReadClock(f.running)
	f.must(err)
	f.client, err = scheduler.NewClient(f.Redis, scheduler.Config{Limiter: f.Limiter, Tasks: f.rules(func(*Job) {}), Policies: f.policies()})
	f.must(err)

	for number := range f.workers {
		f.at(0, func() { f.startWorker(number) })
	}
	for index, load := range f.scenario.Loads {
		f.at(load.At, func() { f.offer(index) })
	}
	for _, change := range f.scenario.Changes {
		f.at(change.At, func() { f.apply(change) })
	}
	for _, fault := range f.scenario.Faults {
		f.at(fault.At, func() { f.inject(fault) })
	}
	for _, visit := range visits {
		f.at(visit.At, func() { visit.Do(f.t.Context(), f) })
	}

	time.Sleep(f.scenario.Length)
	stop()
	for number := range f.workers {
		f.actors.Go(func() { f.stopWorker(number) })
	}
	f.actors.Wait()
	f.readStoredTasks()
}

// Now gives the time since the start of the run.
func (f *Fleet) Now() time.Duration { return f.history.now() }

// Inspector gives an inspector with the workers' rules, on the operator's limiter.
func (f *Fleet) Inspector() *worker.Inspector {
	inspector, err := worker.NewInspector(f.Redis, worker.Config{Limiter: f.Limiter, Tasks: f.rules(func(*Job) {}), Policies: f.policies()})
	f.must(err)
	return inspector
}

// at acts at a moment, unless the scenario ends first.
func (f *Fleet) at(moment time.Duration, act func()) {
	f.actors.Go(func() {
		if f.sleep(moment - f.Now()) {
			act()
		}
	})
}

// sleep tells whether the scenario is still running afterwards.
func (f *Fleet) sleep(d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-f.running.Done():
		}
	}
	return f.running.Err() == nil
}

// must is for errors that mean that the scenario cannot be played. It is called from any goroutine.
func (f *Fleet) must(err error) {
	if err != nil {
		panic(f.t.Name() + ": " + err.Error() + "\n" + f.scenario.String())
	}
}

func (f *Fleet) newLink() *link {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := newLink(f.store, f.scenario.RoundTrip)
	f.links = append(f.links, l)
	return l
}

func (f *Fleet) newLimiter(rdb *redis.Client, limits map[string]throttle.Limit, logger *slog.Logger) *throttle.Limiter {
	limiter, err := throttle.New(rdb, throttle.Config{Limits: limits, Logger: logger})
	f.must(err)
	return limiter
}

func (f *Fleet) readStoredTasks() {
	inspector := asynq.NewInspectorFromRedisClient(f.Redis)
	for _, job := range f.history.Jobs {
		if !job.Direct && job.Arrived != Never {
			job.Stored, _ = inspector.GetTaskInfo(job.Type.queue(), job.ID) // the checks report one that is missing
		}
	}
}
