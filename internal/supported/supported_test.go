package supported_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/supported"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func connect(t *testing.T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// answering gives a server that answers each script with an error.
func answering(t *testing.T, reply string) *redis.Client {
	mock := miniredis.RunT(t)
	mock.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if command == "EVAL" {
			peer.WriteError(reply)
		}
		return command == "EVAL"
	})
	return connect(t, mock.Addr())
}

// askUntilAnswered asks again after a stall of the machine, in which any server seems silent and is not refused.
func askUntilAnswered(t *testing.T, rdb *redis.Client) (err error) {
	for range 30 {
		began := time.Now()
		if err = supported.Queues(t.Context(), rdb, "sluice", "default"); err != nil || time.Since(began) < time.Second {
			break
		}
	}
	return err
}

func TestOnlyAServerThatCanNeverWorkIsRefused(t *testing.T) {
	redisWith := func(args ...string) func(*testing.T) *redis.Client {
		return func(t *testing.T) *redis.Client { return redistest.Real(t, args...).Client(t) }
	}
	saying := func(reply string) func(*testing.T) *redis.Client {
		return func(t *testing.T) *redis.Client { return answering(t, reply) }
	}
	for name, tt := range map[string]struct {
		server func(*testing.T) *redis.Client
		cure   string
	}{
		"Redis":           {redisWith(), ""},
		"out of memory":   {redisWith("--maxmemory", "1"), ""},
		"loading":         {saying("LOADING Redis is loading the dataset in memory"), ""},
		"no ZRANDMEMBER":  {redisWith("--rename-command", "ZRANDMEMBER", ""), "Redis 6.2 or later"},
		"no scripts":      {redisWith("--rename-command", "EVAL", ""), "sentinel"},
		"Redis 6.0":       {saying("ERR Error running script (call to f_0): @user_script:5: @user_script: 5: Unknown Redis command called from Lua script"), "Redis 6.2 or later"},
		"a cluster node":  {saying("MOVED 3300 127.0.0.1:1"), "NewClusterClient"},
		"stock Dragonfly": {saying("ERR Error running script (call to 0): @user_script:5: script tried accessing undeclared key, key: k"), "--default_lua_flags=allow-undeclared-keys"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := tt.server(t)
			err := askUntilAnswered(t, rdb)
			if (err == nil) != (tt.cure == "") || err != nil && !strings.Contains(err.Error(), tt.cure) {
				t.Errorf("got %v, want the cure %q", err, tt.cure)
			}
			if tt.cure != "" {
				return
			}
			if err := supported.Limits(t.Context(), rdb, "sluice"); err != nil || rdb.DBSize(t.Context()).Val() != 0 {
				t.Errorf("got %v, and %d keys", err, rdb.DBSize(t.Context()).Val())
			}
		})
	}
}

func TestASilentServerIsNotRefused(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	if err := supported.Queues(t.Context(), connect(t, silent.Addr().String()), "sluice", "default"); err != nil {
		t.Error(err)
	}
}
