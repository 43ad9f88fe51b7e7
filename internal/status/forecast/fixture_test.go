package forecast_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

type payload struct {
	Tenant, Padding string
	Cost            int64
	Takes           time.Duration
}

func payloadOf(task *asynq.Task) (p payload) {
	_ = json.Unmarshal(task.Payload(), &p) // the tests wrote it
	return p
}

func taskOf(taskType string, p payload) *asynq.Task {
	encoded, _ := json.Marshal(p)
	return asynq.NewTask(taskType, encoded)
}

var (
	byTenant = worker.Rule{Limit: "mail", Key: func(task *asynq.Task) (string, error) { return payloadOf(task).Tenant, nil }}
	quiet    = slog.New(slog.DiscardHandler)
)

func rate(count int64, per time.Duration) []throttle.Rate {
	return []throttle.Rate{{Count: count, Per: per}}
}

// A start is a run of a task that succeeded.
type start struct {
	tenant string
	at     time.Time
}

// A site has real workers, and notes when they start each task.
type site struct {
	t         testing.TB
	env       *sluicetest.Env // nil on the real clock
	rdb       redis.UniversalClient
	cfg       worker.Config
	inspector *worker.Inspector
	client    *scheduler.Client
	// refuse, if set, may turn a run down.
	refuse func(context.Context) error

	mu     sync.Mutex
	total  int
	starts []start
}

// newSite has a clock that jumps, so limits by the hour take no time.
func newSite(t testing.TB, limits map[string]throttle.Limit, rules worker.Rules) *site {
	env := sluicetest.New(t, throttle.Config{Limits: limits, Logger: quiet})
	s := &site{t: t, env: env, rdb: env.Redis}
	s.connect(env.Limiter, rules)
	return s
}

// newRealSite has a real Redis and the real clock.
func newRealSite(t testing.TB, limits map[string]throttle.Limit, rules worker.Rules) *site {
	s := &site{t: t, rdb: redistest.Real(t).Client(t)}
	limiter, err := throttle.New(s.rdb, throttle.Config{Limits: limits, Logger: quiet})
	s.check(err)
	t.Cleanup(limiter.Close)
	s.connect(limiter, rules)
	return s
}

func (s *site) connect(limiter *throttle.Limiter, rules worker.Rules) {
	var err error
	s.cfg = worker.Config{Limiter: limiter, Tasks: rules, Logger: quiet}
	s.inspector, err = worker.NewInspector(s.rdb, s.cfg)
	s.check(err)
	s.client, err = scheduler.NewClient(s.rdb, scheduler.Config{Limiter: limiter, Tasks: rules})
	s.check(err)
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) work(slots int) *worker.Server {
	handler := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if s.refuse != nil {
			if err := s.refuse(ctx); err != nil {
				return err
			}
		}
		p := payloadOf(task)
		s.mu.Lock()
		s.starts = append(s.starts, start{p.Tenant, s.cfg.Limiter.Now()})
		s.mu.Unlock()
		select {
		case <-time.After(p.Takes):
		case <-ctx.Done():
		}
		return nil
	})
	cfg := asynq.Config{
		Concurrency: slots, Queues: map[string]int{"default": 1, "bulk": 1}, BaseContext: s.t.Context, LogLevel: asynq.FatalLevel,
	}
	if s.env != nil {
		return s.env.Serve(cfg, s.cfg, handler)
	}
	server, err := worker.NewServer(s.rdb, cfg, s.cfg)
	s.check(err)
	s.check(server.Start(handler))
	s.t.Cleanup(server.Shutdown)
	return server
}

func (s *site) batch(id string, count int, task func(index int) *asynq.Task, opts ...asynq.Option) {
	_, err := s.client.EnqueueBatch(s.t.Context(), scheduler.Batch{ID: id, Options: opts, Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < count && yield(task(i), nil); i++ {
		}
	}})
	s.check(err)
	s.total += count
}

func (s *site) status() worker.Status {
	s.t.Helper()
	status, err := s.inspector.Status(s.t.Context(), worker.StatusQuery{})
	s.check(err)
	return status
}

func (s *site) await(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("never saw %s: %+v", what, s.status())
		}
	}
}

func (s *site) started() []start {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.starts)
}
