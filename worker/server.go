package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/iolock"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/internal/status/activity"
	"github.com/sluice/sluice/internal/supported"
	"github.com/sluice/sluice/internal/telemetry"
)

const asynqShutdownTimeout = 8 * time.Second

// Server is an [asynq.Server] that keeps to its limits, with the same methods.
// It also runs a [scheduler.Scheduler], publishes its limits, task types and schedules for the
// worker command, and warns of each plain asynq worker that shares one of its queues.
// It is safe for concurrent use.
type Server struct {
	cfg        Config
	rdb        redis.UniversalClient
	asynq      *asynq.Server
	dispatcher *dispatch.Dispatcher
	runner     *runner
	pipe       *pipe.Pipe
	queues     []*queue.Queue
	queueNames []string
	unknown    unknownTypes
	activity   *activity.Recorder
	publisher  *declared.Publisher
	slots      int
	grace      time.Duration

	mu         iolock.Mutex
	jobs       *timedJobs
	stopExtras func()          // set while the server runs
	running    context.Context // ends when it shuts down
	background sync.WaitGroup
}

// NewServer takes the place of [asynq.NewServerFromRedisClient]. All of
// asynqConfig keeps its meaning, and rdb is never changed or closed. It makes
// no Redis call, and refuses a version of asynq that Sluice cannot work with.
func NewServer(rdb redis.UniversalClient, asynqConfig asynq.Config, cfg Config) (*Server, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if rdb == nil {
		return nil, errors.New("worker: the Redis client is nil")
	}
	if err := supported.Client(rdb); err != nil {
		return nil, fmt.Errorf("worker: %w", err)
	}
	queues, err := queuesOf(asynqConfig)
	if err != nil {
		return nil, err
	}
	if err := intercept.CheckContract(); err != nil {
		return nil, fmt.Errorf("worker: %w", err)
	}
	s := &Server{cfg: cfg, rdb: rdb, grace: cmp.Or(asynqConfig.ShutdownTimeout, asynqShutdownTimeout)}
	if s.runner, err = newRunner(cfg); err != nil {
		return nil, err
	}
	s.queueNames = slices.Sorted(maps.Keys(queues))
	if s.jobs, err = newTimedJobs(rdb, cfg.forScheduler(s.queueNames)); err != nil {
		return nil, err
	}
	s.activity = activity.NewRecorder(rdb, admit.Of(cfg.Limiter).Space(), cfg.Limiter.Now)
	if asynqConfig.Concurrency < 1 {
		asynqConfig.Concurrency = runtime.NumCPU() // as asynq does
	}
	s.slots = asynqConfig.Concurrency
	s.pipe = pipe.New(rdb)
	served := map[string]dispatch.Queue{}
	for name, priority := range queues {
		q := queue.New(rdb, s.runner.limiter.Space(), name).Through(s.pipe)
		store := lanes.Of(q)
		watch := func(ctx context.Context) (dispatch.Watcher, error) { return store.Watch(ctx) }
		s.queues, served[name] = append(s.queues, q), dispatch.Queue{Store: store, Priority: priority, Watch: watch}
	}
	ends := endReporter{
		telemetry: s.runner.telemetry, logger: cfg.Logger, expiryWarning: &rate.Sometimes{Interval: time.Minute},
		errorHandler: asynqConfig.ErrorHandler, baseContext: asynqConfig.BaseContext,
	}
	s.dispatcher = dispatch.New(dispatch.Config{
		Limiter: s.runner.limiter, Queues: served, Strict: asynqConfig.StrictPriority, Slots: asynqConfig.Concurrency,
		Poll: max(asynqConfig.TaskCheckInterval, 0), Logger: cfg.Logger, Deferred: s.runner.telemetry.Deferred,
		HoldTimeout: cfg.PushbackTimeout, Ended: ends.report,
		Listen: func(ctx context.Context, listening func(), rung func(queue string)) error {
			return lanes.Listen(ctx, s.queues, listening, rung)
		},
	})
	asynqConfig.Queues = queues
	asynqConfig.TaskCheckInterval = time.Millisecond // the dispatcher does the waiting
	asynqConfig.ErrorHandler = s.skippingParked(asynqConfig.ErrorHandler)
	asynqConfig.RetryDelayFunc = followingRetryAfter(asynqConfig.RetryDelayFunc)
	asynqConfig.Logger = s.asynqLogger(asynqConfig.Logger)
	s.asynq = asynq.NewServerFromRedisClient(intercept.Client(rdb, s.queues, s.dispatcher), asynqConfig)
	return s, nil
}

// queuesOf gives the queues that asynq would serve. Like asynq, it leaves out those with no priority.
func queuesOf(cfg asynq.Config) (map[string]int, error) {
	queues := map[string]int{}
	for name, priority := range cfg.Queues {
		if strings.TrimSpace(name) == "" {
			return nil, errors.New("worker: a queue in asynq.Config.Queues has no name")
		}
		if priority > 0 {
			queues[name] = priority
		}
	}
	if len(queues) == 0 {
		queues["default"] = 1
	}
	return queues, nil
}

// Start works on tasks in the background. Sluice wraps the whole handler, so
// the handler's own middleware sees only tasks that were admitted. If Redis is
// away, tasks start once it is back. A server that answers and can never work, such as
// Redis before 6.2, is refused.
//
// A task for which the handler gives [asynq.NotFound]'s error, as an [asynq.ServeMux] does,
// waits for a worker that knows its type. That costs it no retry; see [Config.PushbackTimeout].
func (s *Server) Start(handler asynq.Handler) error {
	if handler == nil {
		return errors.New("worker: the handler is nil")
	}
	if err := s.checkRedis(); err != nil {
		return fmt.Errorf("worker: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stopObserving, err := s.observe()
	if err != nil {
		return fmt.Errorf("worker: %w", err)
	}
	if err := s.asynq.Start(asynq.HandlerFunc(s.process)); err != nil {
		stopObserving()
		return err
	}
	setup := s.cfg.setup(handler, s.unknown.worthTrying, nil)
	declaration, role := s.cfg.declaration(), declared.Worker
	if program, reloads := handler.(*reload.Handler); reloads {
		setup = s.cfg.setup(handler, s.cfg.hasRules, program.Settings)
		program.Reload, program.AwaitRunning = s.reload, s.dispatcher.AwaitRunning
		declaration, role = program.Declaration, cmp.Or(program.Role, role)
	}
	s.dispatcher.Start(setup)
	s.jobs.start()
	ctx, stopBackground := context.WithCancel(context.Background())
	s.running = ctx
	s.background.Go(func() { s.activity.Run(ctx) })
	s.publisher = declared.NewPublisher(s.runner.limiter, s.cfg.Logger, role, s.queueNames...)
	s.publisher.Declare(declaration, nil)
	s.background.Go(func() { s.publisher.Run(ctx) })
	go s.watchPlainWorkers(ctx) // an offer lapses by itself, so Shutdown need not wait for a slow Redis to answer it
	s.stopExtras = func() {
		stopObserving()
		stopBackground()
		s.jobs.Stop()
		s.background.Wait()
	}
	return nil
}

func (s *Server) checkRedis() error {
	ctx, limiter := context.Background(), s.runner.limiter
	var checks errgroup.Group
	checks.Go(func() error { return supported.Queues(ctx, s.rdb, limiter.Space(), s.queueNames...) })
	checks.Go(func() error { return supported.Limits(ctx, limiter.Redis(), limiter.Space()) })
	return checks.Wait()
}

// Run starts the server and shuts it down on SIGTERM or SIGINT. SIGTSTP stops it, as in asynq.
func (s *Server) Run(handler asynq.Handler) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, append([]os.Signal{syscall.SIGTERM, os.Interrupt}, stopSignals...)...)
	defer signal.Stop(signals)
	if err := s.Start(handler); err != nil {
		return err
	}
	for slices.Contains(stopSignals, <-signals) {
		s.Stop()
	}
	s.Shutdown()
	return nil
}

// Stop takes no more tasks. Those that are running go on.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopExtras != nil {
		s.dispatcher.Stop()
		s.asynq.Stop()
	}
}

// Shutdown stops the server and waits for running tasks, up to asynq's
// ShutdownTimeout. Parked tasks stay in Redis for any worker.
func (s *Server) Shutdown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopExtras == nil {
		return
	}
	defer time.AfterFunc(s.grace, s.dispatcher.Abandon).Stop()
	s.dispatcher.Stop()
	s.asynq.Shutdown()
	s.dispatcher.Close()
	s.stopExtras()
	s.pipe.Close()
	s.stopExtras = nil
}

// Ping checks the connection to the queues' Redis, and that it is not a read-only replica.
func (s *Server) Ping() error {
	if err := s.asynq.Ping(); err != nil {
		return err
	}
	return supported.Writable(context.Background(), s.rdb, s.runner.limiter.Space())
}

func (s *Server) parked(ctx context.Context) ([]telemetry.Parked, error) {
	var parked []telemetry.Parked
	for _, q := range s.queues {
		waiting, err := lanes.Of(q).WaitingByLimit(ctx)
		if err != nil {
			return nil, err
		}
		for _, limit := range admit.Of(s.cfg.Limiter).Names() {
			parked = append(parked, telemetry.Parked{Queue: q.Name, Limit: limit, Count: waiting[limit]})
		}
	}
	return parked, nil
}
