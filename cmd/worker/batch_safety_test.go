package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// fromShell runs a command whose files the shell redirects first.
func (s *site) fromShell(redirections, command string) string {
	s.Helper()
	program, err := os.Executable()
	if err != nil {
		s.Fatal(err)
	}
	shell := exec.CommandContext(s.Context(), "sh", "-c", redirections+`; exec "$0" `+command, program)
	shell.Dir, shell.Env = s.dir, s.env
	said, _ := shell.CombinedOutput() // the callers check the words
	return string(said)
}

func TestOutputMayNotBeTheFileOnStandardInput(t *testing.T) {
	s := newSite(t, limited("{rate: 100/s}"), &echo{})
	s.write("in.jsonl", numbered(2))
	said := s.fromShell("exec <in.jsonl", "batch --task call --output in.jsonl -")
	if got := s.read("in.jsonl"); got != numbered(2) || !strings.Contains(said, "names the input") {
		t.Errorf("the input is now %q, after\n%s", got, said)
	}
}

func TestUsersOwnLockFileIsLeftAlone(t *testing.T) {
	s := newSite(t, limited("{rate: 100/s}"), &echo{})
	s.write("in.jsonl", numbered(1))
	s.write("out.jsonl.lock", "mine")
	s.start(journaled).exits(0)
	if got := s.read("out.jsonl.lock"); got != "mine" {
		t.Errorf("got %q", got)
	}
}

func TestOutputWithNoNameIsWrittenAndOneThatCanHaveNoJournalIsRefused(t *testing.T) {
	api := &echo{}
	s := newSite(t, limited("{rate: 100/s}"), api)
	s.write("in.jsonl", numbered(2))
	if said := s.fromShell("exec 3>gone; rm gone", "batch --task call --output /dev/fd/3 in.jsonl"); !strings.Contains(said, "2 done") {
		t.Errorf("a file with no name gave\n%s", said)
	}
	long := strings.Repeat("x", 250)
	s.start("batch --task call --output "+long+" in.jsonl").exits(1, "no journal can be kept, so nothing was sent")
	if calls := api.calls.Load(); calls != 2 {
		t.Errorf("%d calls, want 2", calls)
	}
}

func TestJournalThatCannotBeLockedIsNotPassedOver(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root may open any file")
	}
	s := newSite(t, limited("{rate: 2/h}"), &echo{})
	s.write("in.jsonl", numbered(3))
	p := s.start(journaled)
	s.awaitSaid(p, "2 of 3 finished")
	p.kill()
	locks, _ := filepath.Glob(filepath.Join(s.dir, "*.lock"))
	if err := os.Chmod(locks[0], 0); err != nil { // as if another user had made it
		t.Fatal(err)
	}
	s.start(journaled+" --first 1").exits(1, "no journal can be kept")
}

func TestRetryOfTheFailuresKnowsWhatWasSpent(t *testing.T) {
	s := newSite(t, limited("{rate: 3/h}"), http.NotFoundHandler())
	s.write("in.jsonl", numbered(3))
	s.start(journaled).exits(1)
	s.start(journaled+" --dry-run").exits(0, "Lines: 3 of 3", "Binds: limit api")
}

func TestCallsThatWereNeverSentSpendNoQuota(t *testing.T) {
	s := newSite(t, `
limits: {api: {rate: 3/day}}
tasks: {call: {url: "${API}", limits: api, oauth2: {token_url: "${API}/token", client_id: me, client_secret: secret}}}`,
		http.NotFoundHandler())
	s.write("in.jsonl", numbered(3))
	p := s.start(journaled)
	s.awaitSaid(p, "oauth2: no token")
	p.signal(os.Interrupt).exits(exitInterrupted)
	s.start(journaled+" --dry-run").exits(0, "all the lines fit at once")
}

func TestJournalKeepsTheEstimateWhenTheReplysCostIsRefused(t *testing.T) {
	s := newSite(t, "limits: {api: {rate: 2/h}}\ntasks: {call: {url: '${API}', limits: {name: api, settle: used}}}",
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"used":0.5}`) }))
	s.write("in.jsonl", numbered(2))
	s.start(journaled).exits(0, "the estimated cost stands")
	s.start(journaled+" --dry-run --restart").exits(0, "Binds: limit api")
}

func TestJournalThatCannotGrowStopsTheCallsAndNoneIsRepeated(t *testing.T) {
	api := &echo{}
	s := newSite(t, "concurrency: 4\n"+keyed, api)
	s.write("in.jsonl", numbered(200))
	said := s.fromShell("ulimit -f 24", journaled)
	if calls := api.calls.Load(); calls == 0 || calls == 200 || !strings.Contains(said, "the journal cannot be written") {
		t.Fatalf("%d calls, after\n%s", calls, said)
	}
	s.fromShell(":", journaled) // its status depends on which calls were in flight
	s.called(api, 200)
	if unknown := strings.Count(s.read("out.jsonl"), `"outcome":"unknown"`); unknown > 4 {
		t.Errorf("%d lines are unknown, with 4 slots", unknown)
	}
}
