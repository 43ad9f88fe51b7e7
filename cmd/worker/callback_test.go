package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
)

const callingBack = `
tasks:
  call: {url: "${API}/call/{{id}}", limits: [], notify: report}
  report: {url: "${API}/report/{{payload.id}}", limits: [], sign: whsec_c2l4dGVlbiBieXRlcyBhbmQgdGhlbiBzb21l}`

// A receiver is an API that answers the id 1, refuses 2 and never answers 3. It fails each callback once.
type receiver struct {
	mu      sync.Mutex
	hanging bool
	tries   map[string]int    // by webhook-id
	told    map[string]string // by path
}

func (h *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	h.mu.Lock()
	id := r.Header.Get("Webhook-Id")
	var o scheduler.Outcome
	switch h.tries[id]++; {
	case r.URL.Path == "/call/1":
		fmt.Fprint(w, `{"ok": 1.0}`)
	case r.URL.Path == "/call/2":
		w.WriteHeader(http.StatusNotFound)
	case r.URL.Path == "/call/3":
		h.hanging = true
		defer func() { <-r.Context().Done() }()
	case h.tries[id] == 1:
		w.WriteHeader(http.StatusInternalServerError)
	case json.Unmarshal(body, &o) == nil:
		h.told[r.URL.Path] += fmt.Sprintf("%s|%s|%.8s", o.State, o.Reply, o.Error)
	}
	h.mu.Unlock()
}

func TestEachTaskIsReportedOnceThoughItsWorkerIsKilled(t *testing.T) {
	api, server := &receiver{tries: map[string]int{}, told: map[string]string{}}, redistest.Real(t)
	s := newSite(t, "redis: redis://"+server.Addr+callingBack, api)
	rdb, leases := server.Client(t), "asynq:{default}:lease"
	told := func(count int) func() bool {
		return func() bool {
			api.mu.Lock()
			defer api.mu.Unlock()
			return api.hanging && len(api.told) == count
		}
	}
	s.start("check").exits(0, "enqueues report when it ends")
	s.pipe(numbered(3), "enqueue --task call --id b -").exits(0)
	worker := s.start("run")
	s.await("two callbacks", told(2))
	s.await("their ends", func() bool { return rdb.ZCard(t.Context(), leases).Val() == 1 })
	_ = worker.cmd.Process.Kill()
	_ = worker.cmd.Wait()

	// The command knows no tasks, and goes by what the worker declared.
	s.write("bare.yaml", "redis: redis://"+server.Addr)
	_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("call", []byte(`{"id":4}`)), asynq.TaskID("four"))
	if err != nil {
		t.Fatal(err)
	}
	s.start("tasks drop four --config bare.yaml").exits(0)

	rdb.ZAdd(t.Context(), leases, redis.Z{Member: "batch:b:2", Score: 1}) // as if two minutes had passed
	s.start("run")
	s.await("four callbacks", told(4))
	s.await("no task but the failed", func() bool { return len(rdb.Keys(t.Context(), "asynq:{default}:t:*").Val()) == 2 })
	api.mu.Lock()
	defer api.mu.Unlock()
	want := map[string]string{"/report/1": `done|{"ok": 1.0}|`, "/report/2": "failed||HTTP 404", "/report/3": "unknown||outcome ", "/report/4": "cancelled||"}
	if !maps.Equal(api.told, want) {
		t.Errorf("told %q, want %q", api.told, want)
	}
}

func TestABatchWithNoRedisRefusesATaskThatNotifies(t *testing.T) {
	s := newSite(t, strings.TrimSpace(callingBack), nil)
	s.write("in.jsonl", numbered(1))
	s.start("batch --task call in.jsonl").exits(1, "set redis")
}
