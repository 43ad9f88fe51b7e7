package lanes

import (
	"context"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestAWatcherReachesTheQueueByAConnectionOfItsOwn(t *testing.T) {
	for name, client := range map[string]func(*testing.T) redis.UniversalClient{
		"a pool of one": func(t *testing.T) redis.UniversalClient {
			addr := redistest.Real(t, "--requirepass", "secret").Addr
			rdb := redis.NewClient(&redis.Options{Addr: addr, Password: "secret", DB: 2, PoolSize: 1, MaxActiveConns: 1})
			t.Cleanup(func() { _ = rdb.Close() })
			return rdb
		},
		"a cluster":  func(t *testing.T) redis.UniversalClient { return redistest.RealCluster(t).Client(t) },
		"a sentinel": func(t *testing.T) redis.UniversalClient { return redistest.RealSentinel(t).Client(t, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := client(t)
			q := queue.New(rdb, "sluice", "default")
			heard := make(chan string, 2)
			go func() {
				defer close(heard)
				_ = Listen(t.Context(), []*queue.Queue{q}, func() { heard <- "listening" }, func(name string) { heard <- name })
			}()
			if got := <-heard; got != "listening" {
				t.Fatal("cannot subscribe")
			}
			if err := rdb.Publish(t.Context(), q.Key("bell"), "").Err(); err != nil || <-heard != "default" {
				t.Fatalf("the bell was not heard: %v", err)
			}

			watcher, err := Of(q).Watch(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer watcher.Close(context.Background())
			for _, id := range []string{"first", "second"} {
				if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", nil), asynq.TaskID(id)); err != nil {
					t.Fatal(err)
				}
			}
			claim, arrived, err := watcher.Await(t.Context(), 1)
			if err != nil || !arrived || len(claim.Pending) != 1 || claim.Pending[0].ID != "first" || claim.View.Pending != 2 {
				t.Errorf("the block gave %+v, %t, %v; want a claim on the first of two tasks", claim, arrived, err)
			}
			if oldest := rdb.LIndex(t.Context(), q.AsynqKey("pending"), -1).Val(); oldest != "first" {
				t.Errorf("the oldest pending task is now %q", oldest)
			}
		})
	}
}

func TestAWatcherIsRefusedWhereAnACLForbidsBlocking(t *testing.T) {
	t.Parallel()
	rdb := redistest.Real(t, "--user", "default", "on", "nopass", "~*", "resetchannels", "+@all", "-@blocking").Client(t)
	q := queue.New(rdb, "sluice", "default")
	if _, err := Of(q).Watch(t.Context()); !redis.HasErrorPrefix(err, "NOPERM") {
		t.Errorf("Watch gave %v, want a refusal", err)
	}
	err := Listen(t.Context(), []*queue.Queue{q}, func() { t.Error("it says that it listens") }, nil)
	if !redis.HasErrorPrefix(err, "NOPERM") {
		t.Errorf("Listen gave %v, want a refusal", err)
	}
}
