// Package dispatch decides which tasks a worker starts next, and parks those that have to wait.
//
// The work goes in rounds, many at a time. A round has one claim, and then admits and commits its tasks in groups:
//
//  1. claim: a queue names the tasks that are next, for all the free slots
//  2. admit: the limiter takes tokens for as many of them as fit
//  3. commit: the queue makes those tasks active, and parks, ends or leaves the others
//
// The decisions have no I/O in them. planner.go decides which queue is asked, when, and for how many
// slots. examine.go applies the user's rules, which give each claimed task a fate (candidate.go).
// order.go and decide.go turn fates and the limiter's verdicts into a commit, and round.go makes the calls.
//
// The other files each have one case:
//
//   - pickup.go and handover.go follow a started task until asynq is done with it
//   - ending.go archives a task that can never run
//   - shares.go says who may take a free slot, and slot_wait.go has the others wait
//   - unknown.go leaves tasks for workers that know their type
//   - checkpoint.go keeps a handler's progress, and give_way.go has it give up its slot there
//   - estimate.go keeps what a type's requests usually take
//   - events.go and queue_state.go are what the planner hears and remembers
//   - call.go keeps a call from being made twice
//   - policy.go applies a type's policy, and snooze.go parks a task that asks for it
//   - search.go sees to urgent, expired and ordered tasks, wherever they stand
//   - pass.go passes a concurrency slot on to the next task
//   - quick.go claims for the slots of quick tasks before they end
//   - probe.go picks the task that probes an open breaker
//   - watch.go has an idle worker wait for tasks without polling
//   - wake.go hears of room that opens early
//   - heads.go and strict.go keep the order while a round is slow
package dispatch

import (
	"context"
	"crypto/rand"
	"hash/fnv"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/rules"
)

// Store is one queue in Redis. [lanes.Store] implements it.
type Store interface {
	Claim(context.Context, lanes.ClaimRequest) (lanes.Claim, error)
	Search(context.Context, lanes.SearchRequest) (lanes.Found, error)
	Sample(context.Context, queue.Gate) (lanes.Sample, error)
	Commit(ctx context.Context, now int64, c lanes.Commit) ([]lanes.Result, lanes.View, error)
	Park(ctx context.Context, now int64, attempt string, t lanes.Task, p lanes.Parking) error
	PutBack(ctx context.Context, attempt string, t lanes.Task) error
	SaveCheckpoint(ctx context.Context, attempt, id string, data []byte) (held bool, err error)
	LoadCheckpoint(ctx context.Context, attempt, id string) (data []byte, held bool, err error)
	OthersWait(ctx context.Context, now int64, lane queue.Lane, slotGates []queue.Gate, anyDue bool) (bool, error)
	ForgetCall(ctx context.Context, attempt, id string) error
	KeepAnswer(ctx context.Context, id string, a lanes.Answer) error
	RoundTrip() time.Duration
}

// Limiter is the part of [admit.Limiter] that a dispatcher uses.
type Limiter interface {
	AdmitBatch(context.Context, admit.Batch) []admit.Verdict
	Check([]limit.Need) error
	Pace(...limit.Need) time.Duration
	WeightAt(needs []limit.Need, limit, key string) float64
	UseTiers([]limit.Need) (changed []limit.Need)
	ObservesAll([]limit.Need) bool
	HoldsType(needs []limit.Need, taskType string) bool
	Suspicion(needs []limit.Need, taskType string) int
	ProbesMade(limit.Refusal) int64
	Now() time.Time
	ReadClock(context.Context) (clock.Lease, error)
	Watch(func(limit.Change)) (stop func())
}

// Queue is one of the queues that a worker serves.
type Queue struct {
	Store    Store
	Priority int
	// Watch connects a watcher. With none, the queue is polled.
	Watch func(context.Context) (Watcher, error)
}

// Config has no optional fields but Poll and Listen.
type Config struct {
	Limiter Limiter
	// Queues are by name. Strict serves them in order of priority, as in asynq.
	Queues map[string]Queue
	Strict bool
	// Slots is how many tasks the worker runs at once.
	Slots int
	// Poll is the longest pause between looks at an empty queue, even one that is watched.
	Poll time.Duration
	// Listen passes on the queues' bells, as [lanes.Listen] does. With none, they are polled.
	Listen func(ctx context.Context, listening func(), rung func(queue string)) error
	Logger *slog.Logger
	// HoldTimeout is how long a task is held while its rule fails for a passing reason, or its type is unknown.
	HoldTimeout time.Duration
	// Deferred hears of each task that is parked.
	Deferred func(ctx context.Context, queue, limit, reason string)
	// Ended hears of tasks that were archived without running. It may block, and at most Slots calls run at once.
	Ended func([]EndedTask)
}

// Setup is what a worker does with tasks. A task runs under the setup that admitted it, whichever is in force by then.
type Setup struct {
	// Type gives the settings of a type of task. It must not block.
	Type    func(taskType string) rules.Type
	Needs   func(*asynq.Task) ([]limit.Need, error)
	Rules   rules.Summary
	Handler asynq.Handler
}

// Dispatcher serves one asynq server. It is safe for concurrent use.
type Dispatcher struct {
	cfg   Config
	setup atomic.Pointer[Setup]
	// party is shared by the workers that serve the same queues. It takes turns with others at a limit.
	party    string
	name     string
	attempts atomic.Int64

	// stopping ends when no more tasks are wanted, and gone when no write is worth waiting for.
	stopping, gone context.Context
	stop, abandon  context.CancelFunc
	stopWatching   func()
	goroutines     sync.WaitGroup

	ready   chan *Pickup // started, and not yet handed to asynq
	pickups pickups
	// reporters bounds the calls of Config.Ended.
	reporters *semaphore.Weighted

	estimates estimates
	// startLag is the usual time from a task's admission to its start, in nanoseconds.
	startLag atomic.Int64

	queueWarning, limiterWarning, ruleWarning, typeWarning, memoryWarning rate.Sometimes

	// updates counts the calls of update that hold mu or wait for it.
	updates atomic.Int64
	// planWanted asks keepPlanning for a plan.
	planWanted chan struct{}

	mu        sync.Mutex
	planning  bool
	planner   *planner
	timer     *time.Timer
	changes   changeLog
	lastPlace int64
	heads     map[queueLane]*laneHead
	// outageRetryAt is the latest time at which a gate whose Redis is away is to be tried again.
	outageRetryAt time.Time
	// nextGiveWayAt is when another task may be asked for its slot.
	nextGiveWayAt time.Time
}

// New makes no Redis call.
func New(cfg Config) *Dispatcher {
	const warningInterval = 10 * time.Second
	names, priorities := slices.Sorted(maps.Keys(cfg.Queues)), map[string]int{}
	for name, q := range cfg.Queues {
		priorities[name] = q.Priority
	}
	d := &Dispatcher{
		cfg: cfg, party: partyOf(names...), name: rand.Text()[:10],
		ready:        make(chan *Pickup, cfg.Slots),
		planWanted:   make(chan struct{}, 1),
		reporters:    semaphore.NewWeighted(int64(cfg.Slots)),
		planner:      newPlanner(cfg.Slots, priorities, cfg.Strict, cfg.Poll),
		queueWarning: rate.Sometimes{Interval: warningInterval}, limiterWarning: rate.Sometimes{Interval: warningInterval},
		ruleWarning: rate.Sometimes{Interval: warningInterval}, typeWarning: rate.Sometimes{Interval: warningInterval},
		memoryWarning: rate.Sometimes{Interval: warningInterval},
		stopWatching:  func() {}, heads: map[queueLane]*laneHead{},
	}
	d.stopping, d.stop = context.WithCancel(context.Background())
	d.gone, d.abandon = context.WithCancel(context.Background())
	return d
}

// partyOf gives a short name that every worker makes alike.
func partyOf(names ...string) string {
	digest := fnv.New64a()
	digest.Write([]byte(strings.Join(names, "\n")))
	return "q" + strconv.FormatUint(digest.Sum64(), 36)
}

// Start begins the rounds.
func (d *Dispatcher) Start(setup Setup) {
	d.setup.Store(&setup)
	d.stopWatching = d.cfg.Limiter.Watch(d.noteChange)
	d.goroutines.Go(func() {
		// Tasks get their places by the shared clock. If it cannot be read, those with no limits must still run.
		if _, err := d.cfg.Limiter.ReadClock(d.stopping); err != nil && d.stopping.Err() == nil {
			d.warnOfLimiter("", err)
		}
		d.update(func(*planner, time.Time) {
			d.planning = true
			d.startWatching()
		})
		d.keepPlanning()
	})
}

// Replace applies another setup to the tasks that are claimed from now on.
func (d *Dispatcher) Replace(setup Setup) {
	d.setup.Store(&setup)
	d.update(func(*planner, time.Time) {})
}

// update tells the planner of an event, and starts the rounds that it then asks for.
func (d *Dispatcher) update(event func(p *planner, now time.Time)) {
	d.updates.Add(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	event(d.planner, now)
	// A plan looks at every queue. With one for each event, the polls of many queues
	// would keep the lock from the rounds that have tasks. So the last in line plans for all.
	if d.updates.Add(-1) > 0 || !d.planning || d.stopping.Err() != nil {
		return
	}
	d.planner.orderBlocks(now)
	rounds, again := d.planner.plan(now)
	for _, r := range rounds {
		d.goroutines.Go(func() { d.run(r) })
	}
	again = d.startSearches(now, again)
	if d.timer == nil {
		d.timer = time.AfterFunc(again.Sub(now), func() { d.update(func(*planner, time.Time) {}) })
	} else {
		d.timer.Reset(again.Sub(now))
	}
}

// updateSoon is update for the end of a task. Tasks end in bunches, and one plan serves a bunch.
func (d *Dispatcher) updateSoon(event func(p *planner, now time.Time)) {
	d.mu.Lock()
	event(d.planner, time.Now())
	d.mu.Unlock()
	select {
	case d.planWanted <- struct{}{}:
	default:
	}
}

func (d *Dispatcher) keepPlanning() {
	for {
		select {
		case <-d.planWanted:
			d.update(func(*planner, time.Time) {})
		case <-d.stopping.Done():
			return
		}
	}
}

// Stop starts no more tasks, and puts back those that asynq has not been handed.
func (d *Dispatcher) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stop()
	if d.timer != nil {
		d.timer.Stop()
	}
	var unhanded []*Pickup
	for len(d.ready) > 0 {
		select {
		case p := <-d.ready:
			unhanded = append(unhanded, p)
		default: // Next was quicker
		}
	}
	if unhanded != nil {
		d.goroutines.Go(func() { d.putBack(unhanded) })
	}
}

// Abandon ends the retrying of writes that Redis is not there to take.
func (d *Dispatcher) Abandon() { d.abandon() }

// Close comes after the server has shut down. It waits for the rounds under way, or for Abandon.
func (d *Dispatcher) Close() {
	d.Stop()
	d.stopWatching()
	d.goroutines.Wait()
	d.abandon()
}

// retryPause is how long a queue is left alone after an error.
const retryPause = 250 * time.Millisecond

// Retry runs write until it succeeds, ctx ends or the dispatcher is abandoned.
func (d *Dispatcher) Retry(ctx context.Context, write func() error) error {
	for {
		err := write()
		if err == nil {
			return nil
		}
		d.warnOfQueue("cannot write a task's state; trying again", err)
		if !sleep(d.gone, retryPause) || ctx.Err() != nil {
			return err
		}
	}
}

func (d *Dispatcher) warnOfQueue(message string, err error) {
	d.queueWarning.Do(func() { d.cfg.Logger.Warn(message, "error", err) })
}

func (d *Dispatcher) warnOfLimiter(limit string, err error) {
	d.limiterWarning.Do(func() {
		d.cfg.Logger.Warn("cannot reach the limiter; the tasks concerned are held", "limit", limit, "error", err)
	})
}

// now reads the shared clock, in µs.
func (d *Dispatcher) now() int64 { return d.cfg.Limiter.Now().UnixMicro() }

// sleep tells false if ctx ended first.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
