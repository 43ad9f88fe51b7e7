package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const patience = 3 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

// A site is one Redis with its producers and workers. Tasks of the type "mail"
// have the payload "<tenant>/<anything>", and pass the limit "mail" by tenant.
type site struct {
	t         *testing.T
	connect   func() redis.UniversalClient
	limits    map[string]throttle.Limit
	rules     scheduler.Rules
	schedules map[string]scheduler.Schedule
	slots     int // of each worker

	mu     sync.Mutex
	starts []string // task IDs
}

func newSite(t *testing.T, rate string) *site {
	t.Parallel()
	addr := redistest.Addr(t)
	return siteOn(t, rate, func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		t.Cleanup(func() { rdb.Close() })
		return rdb
	})
}

// onSimulatedSite runs a test whose result would depend on the machine's speed.
func onSimulatedSite(t *testing.T, rate string, test func(*testing.T, *site)) {
	// The check runs once in a process, and what it leaves behind must belong to no bubble.
	if err := intercept.CheckContract(); err != nil {
		t.Fatal(err)
	}
	redistest.InBubble(t, func(t *testing.T) {
		store := redistest.Simulated(t)
		// With no delay, a loop that polls Redis would stop the clock.
		test(t, siteOn(t, rate, func() redis.UniversalClient { return redistest.Delayed(t, store, 100*time.Microsecond) }))
	})
}

func siteOn(t *testing.T, rate string, connect func() redis.UniversalClient) *site {
	return &site{
		t: t, connect: connect, slots: 8,
		limits: map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{must(throttle.ParseRate(rate))}}},
		rules: scheduler.Rules{"mail": {{Limit: "mail", Key: func(task *asynq.Task) (string, error) {
			tenant, _, found := strings.Cut(string(task.Payload()), "/")
			if !found {
				return "", errors.New("no tenant")
			}
			return tenant, nil
		}}}},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) limiter(rdb redis.UniversalClient) *throttle.Limiter {
	limiter := must(throttle.New(rdb, throttle.Config{Limits: s.limits, Logger: quiet}))
	s.t.Cleanup(func() { limiter.Close() })
	return limiter
}

func (s *site) config(rdb redis.UniversalClient) scheduler.Config {
	return scheduler.Config{Limiter: s.limiter(rdb), Tasks: s.rules, Queues: []string{"default"}, Schedules: s.schedules, Logger: quiet}
}

func (s *site) connectWith(hooks []redis.Hook) redis.UniversalClient {
	rdb := s.connect()
	for _, hook := range hooks {
		rdb.AddHook(hook)
	}
	return rdb
}

func (s *site) client(hooks ...redis.Hook) *scheduler.Client {
	rdb := s.connectWith(hooks)
	return must(scheduler.NewClient(rdb, s.config(rdb)))
}

func (s *site) inspector() *asynq.Inspector { return asynq.NewInspectorFromRedisClient(s.connect()) }

// replica runs the schedules, but no tasks.
func (s *site) replica(hooks ...redis.Hook) (stop func()) {
	rdb := s.connectWith(hooks)
	replica := must(scheduler.New(rdb, s.config(rdb)))
	replica.Start()
	stop = sync.OnceFunc(replica.Stop)
	s.t.Cleanup(stop)
	return stop
}

// work runs tasks, but no schedules. A nil handle succeeds.
func (s *site) work(handle func(id string) error, hooks ...redis.Hook) (stop func()) {
	rdb := s.connectWith(hooks)
	srv := must(worker.NewServer(rdb, asynq.Config{
		Concurrency: s.slots, LogLevel: asynq.FatalLevel, DelayedTaskCheckInterval: 100 * time.Millisecond,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
	}, worker.Config{Limiter: s.limiter(rdb), Tasks: s.rules, Logger: quiet}))
	s.check(srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		s.mu.Lock()
		s.starts = append(s.starts, id)
		s.mu.Unlock()
		if handle == nil {
			return nil
		}
		return handle(id)
	})))
	stop = sync.OnceFunc(srv.Shutdown)
	s.t.Cleanup(stop)
	return stop
}

func (s *site) started() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string(nil), s.starts...)
}

func (s *site) await(what string, happened func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("still waiting for %s after %v", what, patience)
		}
	}
}

func (s *site) awaitStarts(count int) []string {
	s.t.Helper()
	s.await(fmt.Sprint(count, " starts"), func() bool { return len(s.started()) >= count })
	return s.started()
}

func (s *site) awaitEnd(id string) (info scheduler.BatchInfo) {
	s.t.Helper()
	client := s.client()
	s.await("the end of batch "+id, func() bool {
		info, _ = client.Batch(s.t.Context(), id)
		return info.Ended
	})
	return info
}

func (s *site) expectEachStartedOnce(batch string, total int64) {
	s.t.Helper()
	starts := map[string]int{}
	for _, id := range s.started() {
		starts[id]++
	}
	for index := range total {
		if id := scheduler.BatchTaskID(batch, index); starts[id] != 1 {
			s.t.Fatalf("%s started %d times, among %d", id, starts[id], len(starts))
		}
	}
	maps.DeleteFunc(starts, func(id string, _ int) bool { return !strings.HasPrefix(id, "batch:"+batch+":") })
	if int64(len(starts)) != total {
		s.t.Fatalf("%d tasks of the batch started, want %d", len(starts), total)
	}
}

func mail(tenant string, index int, opts ...asynq.Option) *asynq.Task {
	return asynq.NewTask("mail", fmt.Appendf(nil, "%s/%d", tenant, index), opts...)
}

func generate(count int, task func(index int) (*asynq.Task, error)) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		for index := 0; index < count && yield(task(index)); index++ {
		}
	}
}

func mails(tenant string, count int) iter.Seq2[*asynq.Task, error] {
	return generate(count, func(index int) (*asynq.Task, error) { return mail(tenant, index), nil })
}

// A link stands between a process and Redis. Once cut, it makes the process as good as dead.
type link struct {
	cut      atomic.Bool
	twice    bool                   // sends each script twice, as go-redis does after a lost reply
	cutAfter func(redis.Cmder) bool // the command whose reply is the first not to arrive
}

var errCut = errors.New("the link is cut")

func (l *link) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *link) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if l.cut.Load() {
			return errCut
		}
		err := next(ctx, cmd)
		if err == nil && l.twice && strings.HasPrefix(cmd.Name(), "eval") {
			err = next(ctx, cmd)
		}
		if err == nil && l.cutAfter != nil && l.cutAfter(cmd) {
			l.cut.Store(true)
			return errCut
		}
		return err
	}
}

func (l *link) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var err error
		if !l.cut.Load() {
			err = next(ctx, cmds)
			if err == nil && l.twice && strings.HasPrefix(cmds[0].Name(), "eval") {
				err = next(ctx, cmds)
			}
			for _, cmd := range cmds {
				if cmd.Err() == nil && l.cutAfter != nil && l.cutAfter(cmd) {
					l.cut.Store(true)
				}
			}
		}
		if l.cut.Load() {
			for _, cmd := range cmds {
				cmd.SetErr(errCut)
			}
			return errCut
		}
		return err
	}
}

// watching makes a link that shows each answered command to see.
func watching(see func(redis.Cmder)) *link {
	return &link{cutAfter: func(cmd redis.Cmder) bool {
		see(cmd)
		return false
	}}
}

// cutAfterSending makes a link that fails just after Redis has run a script with text in its arguments.
func cutAfterSending(text string) *link {
	return &link{cutAfter: func(cmd redis.Cmder) bool {
		return strings.HasPrefix(cmd.Name(), "eval") && strings.Contains(fmt.Sprintf("%s", cmd.Args()[2:]), text)
	}}
}
