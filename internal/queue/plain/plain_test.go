package plain

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/intercept"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func listed(t *testing.T, rdb redis.UniversalClient) []*asynq.ServerInfo {
	t.Helper()
	servers, err := asynq.NewInspectorFromRedisClient(rdb).Servers()
	check(t, err)
	return servers
}

func start(t *testing.T, rdb redis.UniversalClient, queues ...string) *asynq.Server {
	t.Helper()
	return startThrough(t, rdb, rdb, queues...)
}

// startThrough runs an asynq server whose tasks last as long as the test, and waits until asynq lists it.
func startThrough(t *testing.T, rdb, serversClient redis.UniversalClient, queues ...string) *asynq.Server {
	t.Helper()
	cfg := asynq.Config{Concurrency: 2, Queues: map[string]int{}, LogLevel: asynq.FatalLevel, TaskCheckInterval: 20 * time.Millisecond}
	for _, name := range queues {
		cfg.Queues[name] = 1
	}
	before := len(listed(t, rdb))
	server := asynq.NewServerFromRedisClient(serversClient, cfg)
	check(t, server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		<-t.Context().Done()
		return nil
	})))
	t.Cleanup(server.Shutdown)
	await(t, "the server is listed", func() bool { return len(listed(t, rdb)) > before })
	return server
}

type idleDispatcher struct{ intercept.Dispatcher }

func (idleDispatcher) Next() string { return "" }

func startSluice(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	startThrough(t, rdb, intercept.Client(rdb, nil, idleDispatcher{}), "mail")
}

func finderOf(rdb redis.UniversalClient) *Finder {
	return NewFinder(rdb, []string{"mail", "sms"})
}

func find(t *testing.T, f *Finder, want int) []queue.Server {
	t.Helper()
	found, err := f.FindNew(t.Context(), time.Now())
	check(t, err)
	if len(found) != want {
		t.Fatalf("found %+v, want %d workers", found, want)
	}
	return found
}

func TestOnlyPlainWorkersOfTheQueuesAreFound(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"one server": func(t *testing.T) redis.UniversalClient { return redistest.Client(t) },
		"cluster":    func(t *testing.T) redis.UniversalClient { return redistest.RealCluster(t).Client(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := connect(t)
			finder := finderOf(rdb)
			startSluice(t, rdb)
			start(t, rdb, "reports")
			find(t, finder, 0)

			server := start(t, rdb, "sms", "reports", "mail")
			host, err := os.Hostname()
			check(t, err)
			if w := find(t, finder, 1)[0]; w.Host != host || w.PID != os.Getpid() || !slices.Equal(w.Queues, []string{"mail", "sms"}) {
				t.Errorf("found %+v, want this process with the queues mail and sms", w)
			}
			find(t, finder, 0) // it is given only once
			server.Shutdown()
			find(t, finderOf(rdb), 0)
		})
	}
}

func TestAStoppedWorkerIsNotFound(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	start(t, rdb, "mail").Stop()
	await(t, "a heartbeat says that it has stopped", func() bool { return listed(t, rdb)[0].Status == "stopped" })
	find(t, finderOf(rdb), 0)
}

func TestADeniedCommandAccusesNobody(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	rdb := server.Client(t)
	start(t, rdb, "mail")
	for _, command := range []string{"zrange", "get"} {
		server.AddUser(command, "secret", "~*", "+@all", "-"+command)
		denied := redis.NewClient(&redis.Options{Addr: server.Addr, Username: command, Password: "secret"})
		found, err := finderOf(denied).FindNew(t.Context(), time.Now())
		if len(found) > 0 || !redis.IsPermissionError(err) {
			t.Errorf("without %s: found %+v with the error %v, want nobody and the denial", command, found, err)
		}
		check(t, denied.Close())
	}
}

func TestAnUnreadableServerHidesNoOther(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	start(t, rdb, "mail")
	const broken, dead = "asynq:servers:{a:1:broken}", "asynq:servers:{a:2:dead}"
	now := float64(time.Now().Unix())
	check(t, rdb.ZAdd(t.Context(), queue.ServersKey, redis.Z{Score: now, Member: broken}, redis.Z{Score: now, Member: dead}).Err())
	check(t, rdb.Set(t.Context(), broken, "\xff", 0).Err())
	if found, err := finderOf(rdb).FindNew(t.Context(), time.Now()); len(found) != 1 || err == nil {
		t.Errorf("found %+v with the error %v, want one worker and an error", found, err)
	}
}

type commandCounter struct{ atomic.Int64 }

func (c *commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}

func TestALookAtASteadyFleetIsOneCommand(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	for range 3 {
		startSluice(t, rdb)
		start(t, rdb, "reports")
	}
	counted, commands := redis.NewClient(&redis.Options{Addr: rdb.Options().Addr}), new(commandCounter)
	t.Cleanup(func() { _ = counted.Close() })
	counted.AddHook(commands)
	finder := finderOf(counted)
	find(t, finder, 0)
	commands.Store(0)
	for range 5 {
		find(t, finder, 0)
	}
	if got := commands.Load(); got != 5 {
		t.Errorf("5 looks sent %d commands, want 5", got)
	}
}
