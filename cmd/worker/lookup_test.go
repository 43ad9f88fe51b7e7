package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/worker"
)

const byShop = `
limits: {all: {rate: 1000/h}}
tasks:
  sync:
    url: http://{{lookup.host}}/orders
    lookup: {file: shops.csv, by: shop}
    headers: {X-Token: "Bearer {{lookup.token}}"}
    retention: 1h
    retries: 0
    limits: all
`

// shops are APIs with a host each. Every reply quotes its token, and every error its host too.
type shops struct {
	*site
	hosts []string

	mu    sync.Mutex
	calls map[string]int // those that were taken, by host and token
}

func newShops(t *testing.T, config string, n int) *shops {
	s := &shops{site: newSite(t, config, nil), calls: map[string]int{}}
	for range n {
		server := httptest.NewServer(s)
		t.Cleanup(server.Close)
		s.hosts = append(s.hosts, server.Listener.Addr().String())
	}
	return s
}

func (s *shops) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("X-Token"), "Bearer ")
	if status, fails := map[string]int{"hunter-revoked": 401, "hunter-broken": 500, "hunter-refused": 400, "hunter-moved": 307}[token]; fails {
		w.Header().Set("Location", "https://"+r.Host+"/"+token)
		http.Error(w, fmt.Sprintf(`{"message":"%s is no good at %s"}`, token, r.Host), status)
		return
	}
	if token == "hunter-hangs" {
		<-s.Context().Done()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[r.Host+" "+token]++
	_ = json.NewEncoder(w).Encode(map[string]string{"token": token})
}

// writeRows gives shop i the host i and the token i, or no row if that is empty.
func (s *shops) writeRows(tokens ...string) {
	text := "shop,host,token\n"
	for i, token := range tokens {
		if token != "" {
			text += fmt.Sprintf("%d,%s,hunter-%s\n", i, s.hosts[i], token)
		}
	}
	s.write("shops.csv", text)
}

func (s *shops) awaitTaken(shop int, token string, want int) {
	s.Helper()
	s.await(fmt.Sprintf("%d calls of shop %d with the token %s", want, shop, token), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.calls[s.hosts[shop]+" hunter-"+token] == want
	})
}

func linesOfShops(each int, shops ...int) (lines string) {
	for _, shop := range shops {
		lines += strings.Repeat(fmt.Sprintf("{\"shop\":%d}\n", shop), each)
	}
	return lines
}

func TestTenantsInTroubleHoldNoOthersAndNoCellIsStoredOrLogged(t *testing.T) {
	const tenants, troubled, slots = 50, 6, 20
	s := newShops(t, "redis: ${STORE}\nlog: {level: debug}"+byShop, tenants)
	// Its log has every write, also of what is deleted again.
	store := redistest.Real(t, "--appendonly", "yes", "--appendfsync", "always")
	s.env = append(s.env, "STORE=redis://"+store.Addr)
	closed := httptest.NewServer(nil)
	closed.Close()
	s.hosts[0] = closed.Listener.Addr().String()
	tokens, lines := []string{"dead", "revoked", "broken", "refused", "moved", "hangs"}, linesOfShops(slots+5, 0, 1, 2, 3, 4, 5)
	for shop := troubled; shop < tenants; shop++ {
		tokens, lines = append(tokens, fmt.Sprint("of-", shop)), lines+linesOfShops(2, shop)
	}
	s.writeRows(tokens...)
	s.pipe(lines, "enqueue --task sync -").exits(0)
	run := s.start("run")
	for shop := troubled; shop < tenants; shop++ {
		s.awaitTaken(shop, tokens[shop], 2)
	}
	s.await("each kind of trouble to be on show", func() bool {
		shown := s.start("status").exits(0) + s.start("tasks list --state failed --json").exits(0)
		return !slices.ContainsFunc([]string{
			"401: [lookup.token] is no good at [lookup.host]", "dial tcp [lookup.host]", "HTTP 400", "to https://[lookup.host]",
		}, func(text string) bool { return !strings.Contains(shown, text) })
	})

	written := s.everyWrite(store)
	if !strings.Contains(written, `{"token":"[lookup.token]"}`) {
		t.Error("no result is among the writes")
	}
	for _, cell := range append(s.hosts, "hunter") {
		if strings.Contains(written, cell) || strings.Contains(run.stderr.String(), cell) {
			t.Errorf("%s is in Redis or in the log", cell)
		}
	}
}

func (s *site) everyWrite(store *redistest.Server) (written string) {
	dir, err := store.Client(s).ConfigGet(s.Context(), "dir").Result()
	s.check(err)
	logs, err := filepath.Glob(filepath.Join(dir["dir"], "appendonlydir", "*.aof"))
	s.check(err)
	for _, log := range logs {
		content, err := os.ReadFile(log)
		s.check(err)
		written += string(content)
	}
	return written
}

func TestATenantWithNoRowWaitsAtNoCostUntilItHasOne(t *testing.T) {
	s := newShops(t, shared+byShop, 2)
	s.pipe(linesOfShops(30, 0)+linesOfShops(3, 1), "enqueue --task sync --id b -").exits(0)
	s.writeRows("", "first")
	s.start("check").exits(0, "takes host, token from shops.csv by shop", "under lookup:sync for each shop and all")
	run := s.start("run")
	s.awaitTaken(1, "first", 3)
	const why = `shops.csv has no row for "0"`
	s.awaitStatus("the reason", func(status worker.Status) bool {
		return slices.Equal(status.RuleFailures, []worker.RuleFailure{{Type: "sync", Reason: why, Waiting: 30}})
	})
	s.start("status").exits(0, why, " 3 of 1000/1h")
	s.start("status --task batch:b:7").exits(0, why)

	s.write("shops.csv", "shop,host,token\n0,hunter.test/x,hunter\n")
	s.awaitLog(run, "its last good rows stay in force", 1)
	s.pipe(linesOfShops(1, 1), "enqueue --task sync --id c -").exits(0)
	s.awaitTaken(1, "first", 4)

	s.writeRows("added", "second")
	s.awaitTaken(0, "added", 30)
	s.pipe(linesOfShops(1, 1), "enqueue --task sync --id d -").exits(0)
	s.awaitTaken(1, "second", 1)

	run.signal(syscall.SIGHUP)
	s.awaitLog(run, "reloaded the config", 1)
	s.writeRows("added", "the-third")
	s.awaitLog(run, "read the lookup file again", 2)
	s.pipe(linesOfShops(1, 1), "enqueue --task sync --id e -").exits(0)
	s.awaitTaken(1, "the-third", 1)
}

func TestABatchSaysWhichLinesHaveNoRowAndWaitsForThem(t *testing.T) {
	s := newShops(t, byShop, 2)
	s.writeRows("first", "")
	s.write("in.csv", "Shop\n0\n1\n1\n")
	const warning = `Lines that have no row yet, and will wait for it: 2. The first is line 3: shops.csv has no row for "1"`
	s.start("batch --task sync --dry-run in.csv").exits(0, "POST http://lookup.host/orders", "X-Token: Bearer [redacted]", warning)
	batch := s.start("batch --task sync --output out.jsonl in.csv")
	s.awaitTaken(0, "first", 1)
	s.writeRows("second", "added")
	batch.exits(0, warning)
	s.start("batch --task sync --output out.jsonl in.csv").exits(0)
	if want := map[string]int{s.hosts[0] + " hunter-first": 1, s.hosts[1] + " hunter-added": 2}; !maps.Equal(s.calls, want) {
		t.Errorf("the calls are %v, want %v", s.calls, want)
	}
	if out := s.read("out.jsonl"); strings.Count(out, "[lookup.token]") != 3 {
		t.Errorf("the output is %s", out)
	}
}

func TestEachMemberOfAPoolHasItsOwnHostAndToken(t *testing.T) {
	pool := strings.NewReplacer("by: shop", "by: task.key", "limits: all", `limits: {name: all, any_of: ["0", "1"]}`, "1000/h", "5/h")
	s := newShops(t, pool.Replace(byShop), 2)
	s.writeRows("east", "west")
	s.write("in.jsonl", numbered(10))
	s.start("batch --task sync --output out.jsonl in.jsonl").exits(0)
	s.awaitTaken(0, "east", 5)
	s.awaitTaken(1, "west", 5)
}
