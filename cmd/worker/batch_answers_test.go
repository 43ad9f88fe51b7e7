package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// inEachStore runs a test with no Redis and with one. store is the start of the config.
func inEachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Parallel()
	t.Run("with no Redis", func(t *testing.T) { test(t, "") })
	t.Run("with Redis", func(t *testing.T) { test(t, shared) })
}

// keyed is a config whose call is not repeatable, and tells an echo its ID.
const keyed = "limits: {api: {rate: 1000/s}}\ntasks: {call: {url: '${API}/?id={{id}}', headers: {Key: '{{task.id}}'}, limits: api}}\n"

// refusing has an echo refuse one id, until it is mended.
func refusing(id string, mended *atomic.Bool, api *echo) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("id") == id && !mended.Load() {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		api.ServeHTTP(w, r)
	}
}

func (e *echo) keysOf(id string) []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.keys[id])
}

func (s *site) called(api *echo, want int64) {
	s.Helper()
	if calls := api.calls.Load(); calls != want {
		s.Errorf("%d calls, want %d", calls, want)
	}
}

func (s *site) holds(name, want string) {
	s.Helper()
	if got := s.read(name); got != want {
		s.Errorf("%s holds\n%s\nwant\n%s", name, got, want)
	}
}

func (s *site) client() *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: s.redis})
	s.Cleanup(func() { rdb.Close() })
	return rdb
}

// expireLeases spares a test the two minutes that asynq takes to notice a killed worker.
func (s *site) expireLeases() {
	if s.redis == "" {
		return
	}
	const leases = "asynq:{default}:lease"
	rdb := s.client()
	for _, id := range rdb.ZRange(s.Context(), leases, 0, -1).Val() {
		rdb.ZAdd(s.Context(), leases, redis.Z{Member: id, Score: 1})
	}
}

func TestSameCommandCallsOnlyWhatHasNoAnswerUnderTheSameID(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		var mended atomic.Bool
		api := &echo{}
		s := newSite(t, store+keyed, refusing("7", &mended, api))
		s.write("in.jsonl", numbered(20))
		s.start(journaled).exits(1, "19 done, 1 failed")
		mended.Store(true)
		s.start(journaled).exits(0, "20 done")
		s.start(journaled).exits(0, "nothing is sent")
		s.called(api, 21)
		s.holds("out.jsonl", echoed(20))
		if keys := api.keysOf("7"); len(keys) != 2 || keys[0] != keys[1] || keys[0] == api.keysOf("8")[0] {
			t.Errorf("the line that failed had the IDs %q", keys)
		}
		if files, _ := os.ReadDir(s.dir); len(files) != 4 {
			t.Errorf("got %v, want the config, the input, the output and its journal", files)
		}

		s.start(journaled+" --restart").exits(0, "20 done")
		s.called(api, 41)
		if keys := api.keysOf("8"); keys[0] == keys[1] {
			t.Errorf("a new run kept the ID %q", keys[0])
		}
	})
}

func TestFinishedBatchWithNoOutputIsNotCalledAgain(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.pipe(numbered(3), "batch --task call -").exits(0, "3 done")
		s.pipe(numbered(3), "batch --task call -").exits(0, "nothing is sent")
		s.called(api, 3)
	})
}

func TestSampleIsNeitherCalledAgainNorErasesAnswers(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.write("in.jsonl", numbered(100))
		s.start(journaled + " --first 10").exits(0)
		s.holds("out.jsonl", echoed(10))
		s.start(journaled).exits(0)
		s.start(journaled + " --first 1").exits(0)
		s.holds("out.jsonl", echoed(100))
		s.called(api, 100)
	})
}

func TestEqualLinesAreEachCalledAndMayMove(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.write("in.jsonl", "{\"id\":2}\n{\"id\":2}\n")
		s.start(journaled).exits(0)
		s.write("in.jsonl", numbered(2)+`{"id":2,"note":"not sent"}`)
		s.start(journaled).exits(1, "no longer makes") // with no body in the config, the whole payload is sent
		s.write("in.jsonl", numbered(2)+`{ "id": 2 }`)
		s.start(journaled).exits(0)
		s.holds("out.jsonl", echoed(2)+`{"line":3,"outcome":"done","reply":2}`+"\n")
		if keys := api.keysOf("2"); len(keys) != 2 || keys[0] == keys[1] {
			t.Errorf("equal lines had the IDs %q", keys)
		}
	})
}

func TestOneIDForTwoFilesGivesOtherCallIDs(t *testing.T) {
	api := &echo{}
	s := newSite(t, keyed, api)
	for _, day := range []string{"monday", "tuesday"} {
		s.write(day, numbered(1))
		s.start("batch --task call --id daily " + day).exits(0)
	}
	if keys := api.keysOf("1"); len(keys) != 2 || keys[0] == keys[1] {
		t.Errorf("the two days had the IDs %q", keys)
	}
}

func TestOnlyAChangeToAnAnsweredRequestIsRefused(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		config := func(model, key, timeout string) string {
			return store + fmt.Sprintf("limits: {api: {rate: 100/s}}\n"+
				"tasks: {call: {url: '${API}/?id={{id}}', body: {model: %s}, headers: {Authorization: Bearer %s}, timeout: %s, limits: api}}", model, key, timeout)
		}
		api := &echo{}
		s := newSite(t, config("small", "first-key", "50s"), refusing("bad", new(atomic.Bool), api))
		s.write("in.jsonl", numbered(2)+`{"id":"bad"}`)
		s.start(journaled).exits(1, "2 done, 1 failed")
		before := s.read("out.jsonl")

		s.write("c.yaml", config("large", "first-key", "50s"))
		s.start(journaled).exits(1, "no longer makes", "--restart")
		s.holds("out.jsonl", before)

		s.write("c.yaml", config("small", "second-key", "90s"))
		s.write("in.jsonl", numbered(3))
		s.start(journaled).exits(0, "3 done")
		s.holds("out.jsonl", echoed(3))
		s.called(api, 4)
	})
}

func TestFileThatTheRunDidNotWriteIsNeverReplaced(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.write("in.jsonl", numbered(2))
		s.write("out.jsonl", "my notes\n")
		for _, flags := range []string{"", " --restart", " --id b", ""} {
			s.start(journaled+flags).exits(1, "no journal shows that this run wrote it")
		}
		s.holds("out.jsonl", "my notes\n")
		s.called(api, 0)

		s.write("out.jsonl", "")
		s.start(journaled).exits(0)
		s.write("out.jsonl", echoed(2)+"my notes\n")
		s.start(journaled).exits(1, "was changed after it was written")
		if err := os.Remove(filepath.Join(s.dir, "out.jsonl")); err != nil {
			t.Fatal(err)
		}
		s.start(journaled).exits(0)
		s.holds("out.jsonl", echoed(2))
		s.called(api, 2)
	})
}

func TestInterruptedBatchRepeatsNoCall(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		interrupted := make(chan struct{})
		api := &echo{}
		api.before = func(r *http.Request) {
			if api.calls.Load() > 42 {
				select {
				case <-interrupted:
				case <-r.Context().Done():
				}
			}
		}
		s := newSite(t, store+"concurrency: 4\n"+keyed, api)
		s.write("in.jsonl", numbered(100))
		p := s.start("batch --task call in.jsonl")
		s.await("42 calls", func() bool { return api.calls.Load() > 42 })
		s.awaitSaid(p.signal(os.Interrupt), "waiting for the calls in progress")
		close(interrupted)
		p.exits(exitInterrupted, map[string]string{"": "unfinished", shared: "cancelled"}[store])
		s.start("batch --task call in.jsonl").exits(0, "100 done")
		s.called(api, 100)
	})
}

func TestQuotaBelongsToTheConfigAndNotToAnOutput(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+limited("{rate: 10/day}"), api)
		s.write("in.jsonl", numbered(8))
		s.start(journaled).exits(0)
		second := s.start("batch --task call --output other.jsonl in.jsonl")
		s.awaitSaid(second, "2 of 8 finished")
		if store == "" {
			s.start("batch --task call in.jsonl").exits(1, `another batch is using limit "api"`)
		}
		second.kill()
		third := s.start("batch --task call in.jsonl")
		s.await("progress", func() bool { return strings.Count(third.stderr.String(), "0 of 8 finished") >= 2 })
		s.called(api, 10)
	})
}

func TestCallsInFlightAtAKillAreUnknownUntilAPersonAsks(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &heldAPI{released: make(chan struct{})}
		s := newSite(t, store+"concurrency: 13\n"+keyed, api) // three stay free of calls that hang
		s.write("in.jsonl", numbered(12))
		const command = journaled + " --id b"
		p := s.start(command)
		s.await("ten calls", func() bool { return api.calls.Load() == 10 })
		p.kill()
		close(api.released)
		s.expireLeases()
		s.start(command).exits(1, "2 done, 0 failed, 10 unknown", "--retry-unknown")
		if store != "" {
			s.start("batches retry b").exits(0, "0 tasks will run again", "10 tasks with an unknown outcome")
		}
		s.start(command).exits(1, "10 unknown")
		if calls, output := api.calls.Load(), s.read("out.jsonl"); calls != 12 || strings.Count(output, `"outcome":"unknown"`) != 10 {
			t.Fatalf("%d calls gave\n%s", calls, output)
		}
		s.start(command+" --retry-unknown").exits(0, "12 done")
		if calls := api.calls.Load(); calls != 22 {
			t.Errorf("%d calls, want 22", calls)
		}
	})
}

func TestCancellingHidesNoCallThatHadBegun(t *testing.T) {
	api := &heldAPI{released: make(chan struct{})}
	s := newSite(t, shared+"concurrency: 3\n"+keyed, api)
	s.write("in.jsonl", numbered(5))
	const command = journaled + " --id b"
	p := s.start(command)
	s.await("three calls", func() bool { return api.calls.Load() == 3 })
	p.kill()
	close(api.released)
	// As if the first call's reply was stored just before the kill.
	s.client().HSet(t.Context(), "asynq:{default}:t:batch:b:0", "sluice_call", "answered", "result", "1")
	s.start("batches cancel b").exits(0)
	s.expireLeases()
	worker := s.start("run")
	s.await("the batch's end", func() bool { return s.batch("b").Ended })
	worker.kill()
	s.start(command).exits(1, "3 done, 0 failed, 2 unknown")
	if calls, output := api.calls.Load(), s.read("out.jsonl"); calls != 5 || !strings.HasPrefix(output, echoed(1)) {
		t.Errorf("%d calls gave\n%s", calls, output)
	}
}

func TestLinesOfABatchThatRedisLostAreSentOnlyWhenAPersonAsks(t *testing.T) {
	api := &echo{}
	s := newSite(t, shared+limited("{rate: 2/h}"), api)
	s.write("in.jsonl", numbered(3))
	p := s.start(journaled)
	s.awaitSaid(p, "2 of 3 finished")
	p.kill()
	s.client().FlushAll(t.Context())
	s.start(journaled).exits(1, "left 1 task in batch", "--retry-unknown")
	s.start(journaled + " --retry-unknown").exits(0)
	s.holds("out.jsonl", echoed(3))
	s.called(api, 3)
}

func TestRepliesThatWereNotKeptAreAnError(t *testing.T) {
	api := &echo{}
	s := newSite(t, shared+keyed, api)
	s.write("in.jsonl", numbered(3))
	s.start("enqueue --task call --id b in.jsonl").exits(0)
	s.start("run")
	s.await("the batch's end", func() bool { return s.batch("b").Ended })
	s.start(journaled+" --id b").exits(1, "3 of 3 lines were carried out, but their replies were not kept")
	if output := s.read("out.jsonl"); strings.Count(output, `"reply_lost":true`) != 3 {
		t.Errorf("got\n%s", output)
	}
	s.called(api, 3)
}

func TestTableInGivesTableOut(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		var calls atomic.Int64
		s := newSite(t, store+keyed, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			reply, known := map[string]string{"007": `{"a":[{"text":"one, \"two\"\nthree"}],"n":-1.50}`, "8": `{"a":[{"text":"=1+1"}]}`}[r.FormValue("id")]
			if !known {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, reply)
		}))
		s.write("in.csv", "id,error\n007,Zoë\n8,@home\n9,\n")
		const command = "batch --task call --output out.csv in.csv"
		s.start(command+" --first 2 --column answer=text").exits(0, `No reply has "text"`)
		s.start(command + " --first 2").exits(0)
		s.holds("out.csv", "\ufeff"+`id,input.error,outcome,error,reply
007,Zoë,done,,"{""a"":[{""text"":""one, \""two\""\nthree""}],""n"":-1.50}"
8,'@home,done,,"{""a"":[{""text"":""=1+1""}]}"
`)
		s.start(command + " --column answer=a.0.text --column n=n").exits(1)
		s.holds("out.csv", "\ufeff"+`id,input.error,outcome,error,answer,n
007,Zoë,done,,"one, ""two""
three",-1.50
8,'@home,done,,'=1+1,
9,,failed,HTTP 404 Not Found,,
`)
		s.start(journaled+" --column a=b").exits(exitUsage, "--column needs an --output that ends in .csv")
		s.start(command+" --column error=b").exits(exitUsage, `already has a column "error"`)
		if calls.Load() != 3 {
			t.Errorf("%d calls, want 3", calls.Load())
		}
	})
}
