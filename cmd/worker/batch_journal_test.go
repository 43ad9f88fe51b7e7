package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

const journaled = "batch --task call --output out.jsonl in.jsonl"

func (p *process) kill() {
	_ = p.signal(os.Kill).cmd.Wait() // it reports the signal
}

func (s *site) awaitSaid(p *process, text string) {
	s.Helper()
	s.await(text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

// An echo is an API that replies with the id, and notes the idempotency key of each call for it.
type echo struct {
	before func(r *http.Request)
	mu     sync.Mutex
	keys   map[string][]string
	calls  atomic.Int64
}

func (e *echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.FormValue("id")
	e.mu.Lock()
	if e.keys == nil {
		e.keys = map[string][]string{}
	}
	e.keys[id] = append(e.keys[id], r.Header.Get("Key"))
	e.mu.Unlock()
	if e.calls.Add(1); e.before != nil {
		e.before(r)
	}
	fmt.Fprint(w, id)
}

func echoed(n int) string {
	var lines strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&lines, `{"line":%d,"outcome":"done","reply":%d}`+"\n", i, i)
	}
	return lines.String()
}

func TestKilledBatchRepeatsOnlyTheRepeatableCallsInFlight(t *testing.T) {
	const lines, slots = 300, 4
	var stuck atomic.Bool
	api := &echo{}
	api.before = func(r *http.Request) {
		// The first line holds the output back, so only the journal has the other replies.
		if stuck.Load() && (r.FormValue("id") == "1" || api.calls.Load() > 100) {
			<-r.Context().Done()
		}
	}
	stuck.Store(true)
	s := newSite(t, fmt.Sprintf("concurrency: %d\nlimits: {api: {rate: 5000/s}}\n", slots)+
		"tasks: {call: {method: GET, url: '${API}/?id={{id}}', headers: {Key: '{{task.id}}'}, limits: api}}", api)
	s.write("in.jsonl", numbered(lines))
	p := s.start(journaled)
	s.await("100 calls", func() bool { return api.calls.Load() > 100 })
	s.start(journaled).exits(1, "another process is writing out.jsonl")
	p.kill()
	stuck.Store(false)

	s.write("out.jsonl.journal", s.read("out.jsonl.journal")+`0badc0de {"outcome":{"ind`)
	journal := s.read("out.jsonl.journal")
	s.pipe(numbered(2), "batch --task call --output out.jsonl -").exits(1, "no longer makes", "--restart")
	s.pipe("", "batch --task call --output out.jsonl -").exits(1, "no longer makes")
	if s.read("out.jsonl.journal") != journal {
		t.Error("a refused run changed the journal")
	}

	s.start(journaled).exits(0, "cut short", "Carrying on", "300 done, 0 failed")
	if got := s.read("out.jsonl"); got != echoed(lines) {
		t.Errorf("got\n%s", got)
	}
	if calls := api.calls.Load(); calls <= lines || calls > lines+slots {
		t.Errorf("%d calls for %d lines and %d slots", calls, lines, slots)
	}
	for id, keys := range api.keys {
		if keys = slices.Compact(keys); len(keys) != 1 || keys[0] == "" {
			t.Errorf("line %s had the task IDs %q", id, keys)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(s.dir, "out.jsonl.*")); len(left) != 1 {
		t.Errorf("a finished run left %q, want only its journal", left)
	}
}

func TestQuotaIsNotSpentTwice(t *testing.T) {
	for name, limit := range map[string]string{"sliding": "{rate: 5/h}", "token bucket": "{rate: 5/h, window: bucket, burst: 5}"} {
		t.Run(name, func(t *testing.T) {
			api := &echo{before: func(r *http.Request) {
				if r.FormValue("id") == "5" {
					<-r.Context().Done()
				}
			}}
			s := newSite(t, "limits: {api: "+limit+"}\ntasks: {call: {method: GET, url: '${API}/?id={{id}}', limits: api}}", api)
			s.write("in.jsonl", numbered(20))
			s.start(journaled+" --first 2").exits(0, "2 done", "the first 2 of 20 lines")
			// Each run is watched for a second, by its second line of progress.
			for _, flags := range []string{"", "", " --restart"} {
				p := s.start(journaled + flags)
				s.await("progress", func() bool { return strings.Count(p.stderr.String(), "of 20 finished") >= 2 && api.calls.Load() >= 5 })
				p.kill()
				if api.calls.Load() != 5 {
					t.Fatalf("%d calls under a limit of 5", api.calls.Load())
				}
			}
		})
	}
}

func TestCallInFlightAtAKillIsSpentAndASettledCostIsKept(t *testing.T) {
	var calls atomic.Int64
	s := newSite(t, `
concurrency: 1
limits: {tokens: {rate: 1300/h}}
tasks: {call: {method: GET, url: "${API}", limits: {name: tokens, cost: 600, settle: used}}}`,
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) == 4 {
				<-r.Context().Done()
			}
			fmt.Fprint(w, `{"used":30}`)
		}))
	s.write("in.jsonl", numbered(9))
	p := s.start(journaled)
	s.await("4 calls", func() bool { return calls.Load() == 4 })
	p.kill()
	// 690 are spent, which leaves room for one more estimate.
	p = s.start(journaled)
	s.await("progress", func() bool { return strings.Count(p.stderr.String(), "4 of 9 finished") >= 2 })
	if calls.Load() != 5 {
		t.Errorf("got %d calls, want 5", calls.Load())
	}
}

func TestSummaryGroupsFailuresByCause(t *testing.T) {
	var mended atomic.Bool
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, limited("{rate: 1000/s}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch id := r.FormValue("id"); {
		case !mended.Load() && id == "2":
			http.Error(w, "forbidden", http.StatusForbidden)
		case !mended.Load() && len(id) == 2:
			http.Error(w, "no user u"+id, http.StatusNotFound)
		default:
			api.ServeHTTP(w, r)
		}
	}))
	s.write("in.jsonl", numbered(20))
	s.start(journaled).exits(1, "  11 like line 10: HTTP 404 Not Found: no user u10\n  1 like line 2: HTTP 403")
	mended.Store(true)
	s.start(journaled).exits(0, "20 done")
	s.calledOnceEach(api, 20)
}

// stopsUntilMended runs a batch against an API that refuses every call, and gives how
// many it refused. Once the API is mended, the same command has to make each call once.
func stopsUntilMended(t *testing.T, store, flags string, refuse http.HandlerFunc, says ...string) int64 {
	var refused atomic.Int64
	var mended atomic.Bool
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, store+"concurrency: 4\n"+limited("{rate: 5000/s}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if mended.Load() {
			api.ServeHTTP(w, r)
			return
		}
		refused.Add(1)
		refuse(w, r)
	}))
	s.write("in.jsonl", numbered(200))
	command := journaled + " --id b " + flags
	s.start(command).exits(1, says...)
	mended.Store(true)
	s.start(command).exits(0, "200 done")
	s.calledOnceEach(api, 200)
	return refused.Load()
}

func TestTooManyFailuresStopARunThatCanBeCarriedOn(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		badField := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "bad field", http.StatusBadRequest) }
		if n := stopsUntilMended(t, store, "--max-failures 5", badField, "stopped by --max-failures 5", "like line 1: HTTP 400"); n < 5 || n > 5+2*4 {
			t.Errorf("%d calls were refused", n)
		}
	})
}

func TestSampleKeepsInputFields(t *testing.T) {
	for name, store := range map[string]string{"journal": "", "Redis": shared} {
		t.Run(name, func(t *testing.T) {
			api := &echo{}
			s := newSite(t, store+limited("{rate: 100/s}"), api)
			s.write("in.jsonl", `{"id":1,"to":{"zip":"012<"}}`+"\n\n"+`{"id":2}`+"\n"+`{"id":3}`)
			s.start(journaled+" --keep zip").exits(1, `no line of in.jsonl has the field "zip"`)
			s.start(journaled+" --first 0").exits(exitUsage, "--first must be 1 or more")
			s.start(journaled+" --first 2 --keep id --keep to.zip").exits(0, "2 done")
			want := `{"line":1,"input":{"id":1,"to.zip":"012<"},"outcome":"done","reply":1}
{"line":3,"input":{"id":2,"to.zip":null},"outcome":"done","reply":2}
`
			if got := s.read("out.jsonl"); got != want || api.calls.Load() != 2 {
				t.Errorf("%d calls gave\n%s", api.calls.Load(), got)
			}
		})
	}
}

func TestTenantWithManyLinesInARowHoldsUpNoOther(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, "limits: {api: {rate: 1/h, overrides: {b: {rate: 1000/s}}}}\ntasks: {call: {url: '${API}', limits: {name: api, key: t}}}", api)
	s.write("in.jsonl", strings.Repeat(`{"t":"a"}`+"\n", 10_000)+strings.Repeat(`{"t":"b"}`+"\n", 100))
	s.awaitSaid(s.start(journaled), "101 of 10100 finished")
}
