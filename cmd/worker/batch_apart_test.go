package main

import (
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
)

// asking is a config for an echo, with a body.
func asking(rate, body string) string {
	return fmt.Sprintf("limits: {api: {rate: %s}}\ntasks: {call: {url: '${API}/?id={{id}}', body: %s, limits: api}}\n", rate, body)
}

// stoppedAfterTwo leaves two of five lines done, and the others waiting in Redis.
func stoppedAfterTwo(t *testing.T, api *echo, stop os.Signal) *site {
	s := newSite(t, shared+asking("2/h", "{model: a}"), api)
	s.write("in.jsonl", numbered(5))
	p := s.start(journaled)
	s.awaitSaid(p, "2 of 5 finished")
	if stop == os.Kill {
		p.kill()
	} else {
		p.signal(stop).exits(exitInterrupted, "2 done, 0 failed, 3 cancelled")
	}
	return s
}

func TestStoppedRunLeavesNoCallForAnotherToMake(t *testing.T) {
	api := &echo{}
	s := stoppedAfterTwo(t, api, os.Interrupt)
	s.write("c.yaml", shared+asking("100/s", "{model: a}"))
	s.start("batch --task call --output other.jsonl in.jsonl").exits(0, "5 done")
	s.called(api, 7)
	s.start(journaled).exits(0, "5 done")
	s.called(api, 10)
}

func TestLineIsNeverAnsweredUnderAnotherModel(t *testing.T) {
	api := &echo{}
	s := stoppedAfterTwo(t, api, os.Kill)
	s.write("c.yaml", shared+asking("100/s", "{model: b}"))
	s.start("batch --task call --output other.jsonl in.jsonl").exits(0, "5 done")
	s.called(api, 7)
	s.write("c.yaml", shared+asking("100/s", "{model: a}"))
	s.start(journaled).exits(0, "5 done")
	s.called(api, 10)
}

func TestRunThatWentOnWithoutRedisTakesBackItsTasks(t *testing.T) {
	api := &echo{}
	s := stoppedAfterTwo(t, api, os.Kill)
	s.write("c.yaml", asking("100/s", "{model: a}"))
	s.start(journaled+" --retry-unknown --first 4").exits(0, "4 done")
	s.write("c.yaml", shared+asking("100/s", "{model: a}"))
	s.start(journaled).exits(0, "5 done")
	s.called(api, 5)
}

func TestProjectsKeyIsPartOfTheRequest(t *testing.T) {
	s := newSite(t, asking("100/s", "{api_key: first, project: {key: SALES}}"), &echo{})
	s.write("in.jsonl", numbered(1))
	s.start(journaled).exits(0)
	s.write("c.yaml", asking("100/s", "{api_key: second, project: {key: SALES}}"))
	s.start(journaled).exits(0, "nothing is sent")
	s.write("c.yaml", asking("100/s", "{api_key: second, project: {key: SUPPORT}}"))
	s.start(journaled).exits(1, "no longer makes")
}

func TestFailedCallThatTheAPITookIsSentAgainOnlyWhenAPersonAsks(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		var calls atomic.Int64
		config := store + "limits: {api: {rate: 100/s}}\ntasks: {call: {url: '${API}/?id={{id}}', max_reply: 4, limits: api}}"
		s := newSite(t, config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1); r.FormValue("id") == "order" {
				http.Redirect(w, r, "/orders/1", http.StatusSeeOther)
			} else {
				fmt.Fprint(w, "too long")
			}
		}))
		s.write("in.jsonl", `{"id":"order"}`+"\n"+`{"id":"long"}`)
		for _, step := range []struct {
			flags string
			calls int64
		}{{"", 2}, {"", 2}, {" --retry-unknown", 4}} {
			if s.start(journaled+step.flags).exits(1, "2 failed", "/orders/1", "--retry-unknown"); calls.Load() != step.calls {
				t.Fatalf("%d calls, want %d", calls.Load(), step.calls)
			}
		}
	})
}
