package forecast_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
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
	Tenant, Plan string
	Cost         int64
	Takes        time.Duration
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
	id, taskType, tenant string
	at                   time.Time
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
		id, _ := asynq.GetTaskID(ctx)
		p := payloadOf(task)
		s.mu.Lock()
		s.starts = append(s.starts, start{id, task.Type(), p.Tenant, s.cfg.Limiter.Now()})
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

func (s *site) enqueue(task *asynq.Task, opts ...asynq.Option) (id string) {
	info, err := s.client.Enqueue(s.t.Context(), task, opts...)
	s.check(err)
	s.total++
	return info.ID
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

// drain runs every task.
func (s *site) drain(step time.Duration) {
	s.t.Helper()
	s.await("the last start", func() bool {
		if s.env != nil {
			s.env.Advance(step)
		}
		return len(s.started()) >= s.total
	})
}

// A claim is one time that was shown, and the tasks that it was about.
type claim struct {
	what    string
	now, at time.Time
	atLeast bool
	note    string
	covers  func(start) bool
}

// claims gathers every time of a status, and those of some tasks. It checks that they agree with each other.
func (s *site) claims(taskIDs ...string) (claims []claim) {
	s.t.Helper()
	status := s.status()
	under := func(limit, key string, anyKey bool) func(start) bool {
		return func(st start) bool {
			return slices.ContainsFunc(s.cfg.Tasks[st.taskType], func(r worker.Rule) bool {
				return r.Limit == limit && (anyKey || r.Key == nil || st.tenant == key)
			})
		}
	}
	add := func(what string, b worker.Backlog, covers func(start) bool) {
		if b.Waiting > 0 {
			claims = append(claims, claim{what, status.Now, b.ExpectedDrain, b.AtLeast, b.ForecastNote, covers})
		}
	}
	for _, limit := range status.Limits {
		add("limit "+limit.Name, limit.Backlog, under(limit.Name, "", true))
		for _, key := range limit.Keys {
			add(fmt.Sprintf("key %q of %s", key.Key, limit.Name), key.Backlog, under(limit.Name, key.Key, false))
			if !limit.ExpectedDrain.IsZero() && key.ExpectedDrain.After(limit.ExpectedDrain) {
				s.t.Errorf("limit %s drains at %v, before its key %q at %v", limit.Name, limit.ExpectedDrain, key.Key, key.ExpectedDrain)
			}
			if h := status.Holder; h != nil && h.Limit == limit.Name && h.Key == key.Key && !h.Until.Equal(key.ExpectedDrain) {
				s.t.Errorf("the holder is %+v, and its row %+v", h, key.Backlog)
			}
		}
	}
	for _, b := range status.Batches {
		add("batch "+b.ID, worker.Backlog{Waiting: b.Waiting, ExpectedDrain: b.ExpectedFinish, AtLeast: b.AtLeast, ForecastNote: b.ForecastNote},
			func(st start) bool { return strings.HasPrefix(st.id, "batch:"+b.ID+":") })
	}
	for _, id := range taskIDs {
		task, err := s.inspector.Task(s.t.Context(), id)
		if err == nil && task.Place > 0 {
			what := fmt.Sprintf("task %d of %s %q", task.Place, task.Limit, task.Key)
			claims = append(claims, claim{what, task.Now, task.ExpectedStart, task.AtLeast, task.ForecastNote, func(st start) bool { return st.id == id }})
		}
	}
	return claims
}

// A score counts claims by how sure they were.
type score struct{ exact, bounds, unknown, wrong int }

// judge holds claims to the promise: within 10% or 2 s, or else marked, with a reason.
func (s *site) judge(claims []claim) (sc score) {
	s.t.Helper()
	starts := s.started()
	for _, c := range claims {
		var last time.Time
		for _, st := range starts {
			if c.covers(st) && st.at.After(last) {
				last = st.at
			}
		}
		said, took := c.at.Sub(c.now), max(last.Sub(c.now), 0)
		slack := max(took/10, 2*time.Second)
		switch {
		case (c.atLeast || c.at.IsZero()) != (c.note != ""):
			s.t.Errorf("%s has the time %v, at least %v, and the note %q", c.what, c.at, c.atLeast, c.note)
		case c.at.IsZero():
			sc.unknown++
			s.t.Logf("%s took %v, and had no time: %s", c.what, took.Round(time.Millisecond), c.note)
		case said > took+slack, !c.atLeast && said < took-slack:
			sc.wrong++
			s.t.Errorf("%s took %v, and was said to take %v %s", c.what, took.Round(time.Millisecond), said.Round(time.Millisecond), c.note)
		case c.atLeast:
			sc.bounds++
			s.t.Logf("%s took %v, and was said to take at least %v: %s", c.what, took.Round(time.Millisecond), said.Round(time.Millisecond), c.note)
		default:
			sc.exact++
		}
	}
	s.t.Logf("%+v", sc)
	if sc.wrong > 0 && len(starts) < 200 {
		var order strings.Builder
		for _, st := range starts {
			fmt.Fprintf(&order, "%s %v, ", st.tenant, st.at.Sub(claims[0].now).Round(time.Minute).Minutes())
		}
		s.t.Logf("the starts, in minutes: %s", &order)
	}
	return sc
}
