package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
)

const shared = "redis: ${REDIS}\n"

// limited is a config whose one task, call, tells a mock API the payload's id.
func limited(limit string) string {
	return "limits: {api: " + limit + "}\ntasks: {call: {url: '${API}/?id={{id}}', limits: api}}\n"
}

func (s *site) calledOnceEach(api *mockapi.API, n int) {
	s.Helper()
	seen := map[string]bool{}
	calls := mockapi.Accepted(api.Calls())
	for _, call := range calls {
		seen[call.ID] = true
	}
	if len(calls) != n || len(seen) != n {
		s.Errorf("the API accepted %d calls for %d lines, want %d", len(calls), len(seen), n)
	}
}

func (s *site) awaitCalls(api *mockapi.API, n int) {
	s.Helper()
	s.await(fmt.Sprint(n, " calls"), func() bool { return len(mockapi.Accepted(api.Calls())) >= n })
}

func (s *site) batch(id string) scheduler.BatchInfo {
	s.Helper()
	return decode[scheduler.BatchInfo](s, s.start("batches show --json "+id).exits(0))
}

func TestBatchWritesEachLinesOutcome(t *testing.T) {
	for name, store := range map[string]string{"in memory": "", "on Redis": shared} {
		t.Run(name, func(t *testing.T) {
			var flaked atomic.Bool
			s := newSite(t, store+limited("{rate: 100/s}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch id := r.FormValue("id"); {
				case id == "refused":
					http.Error(w, "no such recipient", http.StatusUnprocessableEntity)
				case id == "flaky" && !flaked.Swap(true):
					w.WriteHeader(http.StatusBadGateway)
				default:
					fmt.Fprint(w, map[string]string{"json": "{\n\"a\": \"<b>\"}", "text": "ok\n", "bytes": "\xff"}[id])
				}
			}))
			input := "\ufeff{\"id\":\"json\"}\r\n\r\n{\"id\":\"refused\"}\r\n{\"id\":\"flaky\"}\r\n{\"id\":\"text\"}\r\n{\"id\":\"bytes\"}"
			p := s.pipe(input, "batch --task call --output out.jsonl -")
			p.exits(1, "4 done, 1 failed", "line 3: HTTP 422")
			want := `{"line":1,"outcome":"done","reply":{"a":"<b>"}}
{"line":3,"outcome":"failed","error":"HTTP 422 Unprocessable Entity: no such recipient"}
{"line":4,"outcome":"done"}
{"line":5,"outcome":"done","reply_text":"ok\n"}
{"line":6,"outcome":"done","reply_base64":"/w=="}
`
			if got := s.read("out.jsonl"); got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestBadLineIsNamedBeforeAnythingIsEnqueued(t *testing.T) {
	s := newSite(t, shared+`
limits: {api: {rate: 10/s, overrides: {big: {rate: 20/s}}}}
tasks: {call: {url: "${API}", limits: {name: api, key: tenant, cost: n}}}`, nil)
	good := strings.Repeat(`{"tenant":"big","n":20}`+"\n", 500)
	for bad, says := range map[string]string{
		`{"tenant":`:            "JSON",
		`{"n":1}`:               `"tenant" is missing`,
		`{"tenant":"a","n":11}`: "11",
	} {
		s.pipe(good+"\n"+bad, "enqueue --task call -").exits(1, "standard input: line 502: ", says)
	}
	s.pipe(good, "enqueue --task call --id= -").exits(1, "ID must be")
	s.start("batches show").exits(0, "no batches")

	s.start("limit set --key a --rate 11/s api").exits(0)
	s.pipe(`{"tenant":"a","n":11}`, "enqueue --task call -").exits(0, "1 waiting")
}

func TestEnqueueWithNoIDCarriesOnAfterAKill(t *testing.T) {
	redistest.Require(t) // the embedded store would take a minute
	const lines, command = 20_000, "enqueue --task call in.jsonl"
	s := newSite(t, shared+limited("{rate: 1/h}"), nil)
	s.write("in.jsonl", numbered(lines))
	p := s.start(command)
	s.awaitSaid(p, "enqueued")
	p.kill()
	if !s.batch("").Sealed { // on a fast machine it may have finished
		s.start(command).exits(0)
	}
	s.start(command).exits(1, "none was added", "give a new --id")
	if info := s.batch(""); info.Total != lines || info.Waiting != lines || !info.Sealed {
		t.Errorf("got %+v", info)
	}
}

func TestEnqueueCarriesOnAfterAKill(t *testing.T) {
	redistest.Require(t) // the embedded store would take a minute
	const lines = 20_000
	s := newSite(t, shared+limited("{rate: 1/h}"), nil)
	s.write("in.jsonl", numbered(lines))
	p := s.start("enqueue --task call --id b in.jsonl")
	s.await("progress", func() bool { return strings.Contains(p.stderr.String(), "enqueued") })
	_ = p.cmd.Process.Kill() // on a fast machine it may have finished
	_ = p.cmd.Wait()

	s.pipe(numbered(lines+1), "enqueue --task call --id b -").exits(1, "another --id")
	s.pipe(strings.ReplaceAll(numbered(lines), "\n", "\r\n"), "enqueue --task call --id b -").exits(0)
	if info := s.batch("b"); info.Total != lines || info.Waiting != lines || !info.Sealed {
		t.Errorf("got %+v", info)
	}
}

func TestInterruptedBatchCarriesOn(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 10/h}"), api)
	s.write("in.jsonl", numbered(30))
	const command = journaled
	p := s.start(command)
	s.awaitCalls(api, 10)
	s.await("the time left", func() bool { return strings.Contains(p.stderr.String(), "of 30 finished, about") })
	p.signal(os.Interrupt).exits(exitInterrupted, "10 done", "run the same command")

	s.start("limit set --rate 30/h api").exits(0)
	s.start(command).exits(0, "30 done, 0 failed")
	s.calledOnceEach(api, 30)
	s.pipe(numbered(2), "batch --task call --output out.jsonl -").exits(1, "no longer makes")
	if got := s.read("out.jsonl"); strings.Count(got, `"done"`) != 30 || strings.Contains(got, "reply_lost") {
		t.Errorf("got\n%s", got)
	}
}

func TestInterruptedBatchInMemorySaysWhatWasSent(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, limited("{rate: 3/h}"), api)
	p := s.pipe(numbered(10), "batch --task call --output - -")
	s.awaitCalls(api, 3)
	got := p.signal(os.Interrupt).exits(exitInterrupted, "3 done, 0 failed, 7 unfinished")
	if strings.Count(got, `"done"`) != 3 || strings.Count(got, `"unfinished"`) != 7 {
		t.Errorf("got\n%s", got)
	}
}

func TestBatchOnAClusterAndBehindSentinel(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"cluster": func(t *testing.T) string { return fmt.Sprintf("{cluster: %q}", redistest.RealCluster(t).Addrs()[0]) },
		"sentinel": func(t *testing.T) string {
			return fmt.Sprintf("{sentinel: {master: %s, addrs: %q}, db: 3}", redistest.MasterName, redistest.RealSentinel(t).Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			api := mockapi.New(mockapi.Config{})
			s := newSite(t, "", api)
			s.write("c.yaml", "redis: "+start(t)+"\n"+limited("{rate: 20/s}"))
			got := s.pipe(numbered(30), "batch --task call --id b --output - -").exits(0, "30 done")
			if s.calledOnceEach(api, 30); strings.Count(got, `"done"`) != 30 {
				t.Errorf("got\n%s", got)
			}
			s.start("status").exits(0, "api")
		})
	}
}

func TestBatchKeepsItsInput(t *testing.T) {
	s := newSite(t, limited("{rate: 1/s}"), nil)
	s.write("in.jsonl", numbered(1))
	s.start("batch --task call --output ./in.jsonl in.jsonl").exits(1, "names the input")
	if got := s.read("in.jsonl"); got != numbered(1) {
		t.Errorf("the input is now %q", got)
	}
}

func TestFailuresAreListedAndRetried(t *testing.T) {
	var mended atomic.Bool
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 100/s}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("id") == "2" && !mended.Load() {
			http.Error(w, "not yet", http.StatusForbidden)
			return
		}
		api.ServeHTTP(w, r)
	}))
	s.write("in.jsonl", numbered(3))
	s.start("batch --task call --id b in.jsonl").exits(1, "1 of 3 lines have no answer")
	s.start("batches failures b").exits(0, "payload 2", "HTTP 403 Forbidden: not yet")
	mended.Store(true)
	s.start("batches retry b").exits(0, "1 task will run again")
	s.start("batch --task call --id b in.jsonl").exits(0, "3 done")
	s.calledOnceEach(api, 3)
	s.start("batches retry other").exits(1, `"other"`)
}

func TestCancelEndsABatch(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 2/h}"), api)
	p := s.pipe(numbered(5), "batch --task call --id b --output - -")
	s.await("two lines of output", func() bool { return strings.Count(p.stdout.String(), "\n") == 2 })
	s.start("batches cancel b").exits(0, "3 cancelled")
	if got := p.exits(1, "2 done, 0 failed, 3 cancelled"); strings.Count(got, `"cancelled"`) != 3 {
		t.Errorf("got\n%s", got)
	}
	s.calledOnceEach(api, 2)
}

func TestPushbackPausesAndCostsNoRetry(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, "limits: {api: {rate: 100/s}}\ntasks: {call: {url: '${API}', retries: 0, limits: api}}",
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if api.Record("", ""); len(api.Calls()) == 1 {
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}))
	p := s.pipe("{}", "batch --task call -")
	p.exits(0, "1 done, 0 failed")
	if calls := api.Calls(); len(calls) != 2 || calls[1].At.Sub(calls[0].At) < 950*time.Millisecond {
		t.Errorf("got %v, want two calls a second apart", calls)
	}
	if strings.Contains(p.stderr.String(), "task failed") {
		t.Error("the pushback was logged as a failure")
	}
}

func TestSettlingRefundsTheEstimate(t *testing.T) {
	s := newSite(t, `
limits: {tokens: {rate: 1000/h}}
tasks: {call: {url: "${API}", limits: {name: tokens, cost: 600, settle: usage.total_tokens}}}`,
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"usage":{"total_tokens":10}}`) }))
	// Unsettled, the second task would wait for an hour.
	s.pipe(numbered(5), "batch --task call -").exits(0, "5 done")
}
