// Package cli holds the program's commands. Each is a struct of kong flags with
// a Run method. Results go to standard output, progress and logs to standard
// error.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/observe"
	"github.com/sluice/sluice/internal/program/proxy"
	"github.com/sluice/sluice/internal/reload"
	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/internal/supported"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	connectTimeout = 5 * time.Second
	// shutdownGrace is how long a worker that stops waits for Redis, and then for its HTTP clients, once its calls have ended.
	shutdownGrace = 25 * time.Second
)

// A session holds the connections and the limiter that a config describes.
type session struct {
	cfg       *config.Config
	log       *slog.Logger
	expiryLog rate.Sometimes
	listen    string
	hooks     []redis.Hook // for each client
	telemetry *observe.Telemetry
	queue     redis.UniversalClient
	limits    redis.UniversalClient
	limiter   *throttle.Limiter
	client    *scheduler.Client
	options   worker.Config
	closers   []func()
	dialAPI   httptask.Dialer // nil unless the API is in memory
	proxy     *proxy.Handler  // nil except in the run command
	forBatch  bool            // the worker is a batch command's

	// These are set once the session has a worker. A reload replaces calls, dashboard and api.
	handler   *reload.Handler
	calls     *httptask.Handler
	dashboard atomic.Pointer[http.Handler]
	api       atomic.Pointer[http.Handler]
	page      *dashboard.Ending // serves that dashboard; nil unless the session listens
	closing   sync.WaitGroup    // for the calls that were replaced

	stopWatching func() // the lookup files
}

// connect opens a session. If the session starts a worker, it serves HTTP at listen.
func connect(ctx context.Context, cfg *config.Config, log *slog.Logger, listen string, hooks ...redis.Hook) (*session, error) {
	if listen != "" && cfg.TokenFault != nil {
		return nil, cfg.TokenFault
	}
	s := &session{cfg: cfg, log: log, expiryLog: rate.Sometimes{Interval: time.Minute}, listen: listen, hooks: hooks}
	if err := s.open(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) open(ctx context.Context) (err error) {
	adoptLibraryLogs.Do(func() {
		slog.SetDefault(s.log)
		redis.SetLogger(redisLog{})
	})
	if s.telemetry, err = observe.Setup(ctx, s.listen != ""); err != nil {
		return err
	}
	for _, warning := range s.telemetry.Warnings {
		s.log.Warn(warning)
	}
	if s.queue, err = s.dial(ctx, s.cfg.Redis); err != nil {
		return err
	}
	s.limits = s.queue
	if s.cfg.LimitsRedis != nil {
		if s.limits, err = s.dial(ctx, s.cfg.LimitsRedis); err != nil {
			return err
		}
	}
	space := keys.Space(s.cfg.Prefix)
	if err := supported.Queues(ctx, s.queue, space, slices.Collect(maps.Keys(s.cfg.Queues))...); err != nil {
		return fmt.Errorf("cannot use Redis (%s): %w", s.cfg.Redis, err)
	}
	if err := supported.Limits(ctx, s.limits, space); err != nil {
		return fmt.Errorf("cannot use Redis (%s): %w", cmp.Or(s.cfg.LimitsRedis, s.cfg.Redis), err)
	}
	s.limiter, err = throttle.New(s.limits, throttle.Config{
		Limits:        s.cfg.Limits,
		Prefix:        s.cfg.Prefix,
		Logger:        s.log,
		MeterProvider: s.telemetry.MeterProvider,
		KeyLabels:     s.cfg.KeyLabels,
	})
	if err != nil {
		return err
	}
	s.onClose(func() { s.limiter.Close() })
	// Closed first, since the last export reads the limiter's counts.
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
		defer cancel()
		if err := s.telemetry.Shutdown(ctx); err != nil {
			s.log.Warn("the last telemetry was not exported", "error", err)
		}
	})
	s.options = worker.Config{
		Limiter:        s.limiter,
		Tasks:          s.rules(),
		Policies:       s.cfg.Policies(),
		Schedules:      s.schedules(),
		Logger:         s.log,
		TracerProvider: s.telemetry.TracerProvider,
		MeterProvider:  s.telemetry.MeterProvider,
		Propagator:     s.telemetry.Propagator,
	}
	s.client, err = s.clientWith(nil)
	return err
}

// clientWith takes only the schedules that a command needs, so that a faulty one does not stop the others.
func (s *session) clientWith(schedules map[string]scheduler.Schedule) (*scheduler.Client, error) {
	o := s.options
	return scheduler.NewClient(s.queue, scheduler.Config{
		Limiter: o.Limiter, Tasks: o.Tasks, Policies: o.Policies, Schedules: schedules, Logger: o.Logger,
		TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider, Propagator: o.Propagator,
	})
}

func (s *session) rules() worker.Rules {
	rules := worker.Rules{}
	for name, task := range s.cfg.Tasks {
		rules[name] = task.Rules() // also when it has none, so that the worker knows the type
	}
	return rules
}

func (s *session) dial(ctx context.Context, target *config.Redis) (redis.UniversalClient, error) {
	client := target.Client()
	s.onClose(func() { client.Close() })
	for _, hook := range s.hooks {
		client.AddHook(hook)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, fmt.Errorf("cannot use Redis (%s): %w", target, err)
	}
	return client, nil
}

func (s *session) httpTasks() map[string]*httptask.Task {
	calls := map[string]*httptask.Task{}
	for name, task := range s.cfg.Tasks {
		calls[name] = &task.Task
	}
	return calls
}

// workWith is work for a batch, with the handler wrapped and each failure given to onFailure.
func (s *session) workWith(queues map[string]int, wrap asynq.MiddlewareFunc, onFailure asynq.ErrorHandlerFunc) (stop func(), err error) {
	stopOnHangup()
	s.forBatch = true
	return s.startWorker(queues, wrap, onFailure)
}

func (s *session) startWorker(queues map[string]int, wrap asynq.MiddlewareFunc, onFailure asynq.ErrorHandlerFunc) (stop func(), err error) {
	s.calls = httptask.NewHandler(s.httpTasks(), s.cfg.Concurrency, s.log)
	if s.dialAPI != nil {
		s.calls.DialWith(s.dialAPI)
	}
	s.handler = &reload.Handler{Handler: wrap(s.calls), Settings: s.calls.Settings(), Declaration: s.declaration()}
	if s.forBatch {
		s.handler.Role = declared.Batch
	}
	s.watchLookups(s.cfg)
	s.onClose(func() {
		s.stopWatching()
		s.calls.Close()
		s.closing.Wait()
	})
	server, err := worker.NewServer(s.queue, asynq.Config{
		Concurrency:              s.cfg.Concurrency,
		Queues:                   queues,
		RetryDelayFunc:           retryDelay,
		DelayedTaskCheckInterval: time.Second,
		ErrorHandler:             onFailure,
		ShutdownTimeout:          shutdownGrace,
		LogLevel:                 asynq.WarnLevel,
	}, s.options)
	if err != nil {
		return nil, err
	}
	if err := s.serve(); err != nil {
		return nil, err
	}
	return func() { s.stopWorker(server) }, server.Start(s.handler)
}

// stopWorker lets each call run to its own timeout, since one that is cut has no known outcome.
func (s *session) stopWorker(server *worker.Server) {
	slow := time.AfterFunc(2*time.Second, func() {
		s.log.Warn("waiting for the calls in progress; a second signal ends the process at once, and leaves their outcomes unknown")
	})
	server.Stop()
	s.handler.AwaitRunning()
	slow.Stop()
	server.Shutdown()
}

// ready tells why a worker cannot work at present, if it cannot.
func (s *session) ready(ctx context.Context) error {
	space := keys.Space(s.cfg.Prefix)
	return cmp.Or(supported.Writable(ctx, s.queue, space), supported.Writable(ctx, s.limits, space))
}

// loadLiveChanges brings the limiter up to date, for the questions that it answers without Redis.
func (s *session) loadLiveChanges(ctx context.Context) error {
	_, err := s.limiter.Pauses(ctx)
	return err
}

func (s *session) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *session) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

var adoptLibraryLogs sync.Once

// redisLog keeps go-redis's own log, a line for each failed dial, to the debug
// level. Sluice reports an outage once.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}
