package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// heldAPI counts calls, and answers none until it is released.
type heldAPI struct {
	calls    atomic.Int32
	released chan struct{}
}

func (api *heldAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	api.calls.Add(1)
	select {
	case <-api.released:
		_, _ = w.Write(body)
	case <-r.Context().Done():
	}
}

// startHeld has a worker on a real Redis make n calls, which stay in flight.
func startHeld(t *testing.T, n int, settings string) (*site, *heldAPI, *redistest.Server, *process) {
	api, server := &heldAPI{released: make(chan struct{})}, redistest.Real(t)
	s := newSite(t, fmt.Sprintf(`
redis: redis://%s
concurrency: 30 # tasks that hang may not have all slots
limits: {api: {rate: 50/s}}
tasks: {call: {url: "${API}", limits: api, %s}}`, server.Addr, settings), api)
	s.pipe(numbered(n), "enqueue --task call --id b -").exits(0)
	worker := s.start("run")
	s.await("the calls", func() bool { return int(api.calls.Load()) == n })
	return s, api, server, worker
}

func TestCallsOfAKilledWorkerAreUnknownUntilAPersonAsks(t *testing.T) {
	for _, retries := range []string{"retries: 0", "retries: 5"} {
		t.Run(retries, func(t *testing.T) {
			s, api, server, worker := startHeld(t, 10, retries)
			_ = worker.cmd.Process.Kill()
			_ = worker.cmd.Wait()
			close(api.released)
			rdb, leases := server.Client(t), "asynq:{default}:lease"
			for _, id := range rdb.ZRange(t.Context(), leases, 0, -1).Val() { // as if two minutes had passed
				rdb.ZAdd(t.Context(), leases, redis.Z{Member: id, Score: 1})
			}
			s.start("run")
			s.await("ten unknown calls", func() bool { return strings.Count(s.start("tasks list --state unknown --json").exits(0), "\n") == 10 })
			s.start("tasks list").exits(0, "0 failed tasks", "--state unknown")
			s.start("tasks retry --all").exits(0, "retried 0")
			if calls := api.calls.Load(); calls != 10 {
				t.Fatalf("%d calls, want 10", calls)
			}
			s.start("tasks retry --state unknown").exits(0, "retried 10 unknown tasks")
			s.await("the batch", func() bool { return s.batch("b").Done == 10 })
			if calls := api.calls.Load(); calls != 20 {
				t.Errorf("%d calls, want 20", calls)
			}
		})
	}
}

func TestCallsThatEndWhileRedisIsAwayKeepTheirReplies(t *testing.T) {
	for name, disturb := range map[string]func(server *redistest.Server, meanwhile func()){
		"restart": func(server *redistest.Server, meanwhile func()) { server.Stop(); meanwhile(); server.Restart(true) },
		"stall":   func(server *redistest.Server, meanwhile func()) { server.Freeze(); meanwhile(); server.Thaw() },
	} {
		t.Run(name, func(t *testing.T) {
			s, api, server, _ := startHeld(t, 20, "timeout: 10s, retention: 1h")
			disturb(server, func() {
				close(api.released)
				time.Sleep(11 * time.Second) // past the task's timeout, and go-redis's own retries
			})
			rdb := server.Client(t)
			s.await("the tasks to complete", func() bool { return rdb.ZCard(t.Context(), "asynq:{default}:completed").Val() == 20 })
			for i := range 20 {
				if got := rdb.HGet(t.Context(), fmt.Sprint("asynq:{default}:t:batch:b:", i), "result").Val(); got != fmt.Sprintf(`{"id":%d}`, i+1) {
					t.Errorf("task %d has the reply %q", i, got)
				}
			}
			if calls, failures := api.calls.Load(), rdb.Get(t.Context(), "asynq:{default}:failed").Val(); calls != 20 || failures != "" {
				t.Errorf("%d calls and %q failures, want 20 and none", calls, failures)
			}
		})
	}
}
