package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

const pooled = `
limits:
  api:
    rate: 5/h
    overrides: {west: {rate: 10/h}}
tasks:
  call: {url: "${API}/?id={{id}}&key={{task.key}}", limits: {name: api, any_of: [east, north, west]}}
`

func TestAPoolPassesOverAPausedMemberAndShowsInTheCommands(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+pooled, api)
	s.start("check").exits(0, "under api at any of east, north, west")
	s.start("limit pause --key north api").exits(0)
	s.pipe(numbered(40), "enqueue --task call --id b -").exits(0)
	s.start("run")
	s.await("15 done", func() bool { return s.batch("b").Done >= 15 })
	s.calledOnceEach(api, 15)
	if calls := mockapi.ByKey(api.Calls()); len(calls["east"]) != 5 || len(calls["west"]) != 10 {
		t.Errorf("the calls are %+v", calls)
	}
	if left := time.Until(s.batch("b").ExpectedFinish); left.Round(10*time.Minute) != 2*time.Hour {
		t.Errorf("the other 25 are expected to take %s, want two more windows of the two members", left)
	}
	s.start("status").exits(0, "25 tasks wait for the rate of", "any_of[east,north,west]", "5 of 5/1h", "10 of 10/1h", "paused")
	if listed := s.start("tasks list --state waiting --key east --json").exits(0); strings.Count(listed, `"any_of[east,north,west]"`) != 25 {
		t.Errorf("listed %s", listed)
	}
	s.start("tasks drop --state waiting --key north").exits(1, "25 tasks were left alone", "any member of its pool")

	s.start("limit resume --key north api").exits(0)
	s.await("20 done", func() bool { return s.batch("b").Done >= 20 })
	s.calledOnceEach(api, 20)
	s.start("tasks drop --state waiting --key any_of[east,north,west]").exits(0, "20 waiting tasks")
}

func TestABatchGoesToTheHostThatWorks(t *testing.T) {
	up, down := mockapi.New(mockapi.Config{}), mockapi.New(mockapi.Config{})
	down.SetDown(true)
	s := newSite(t, "", nil)
	s.write("c.yaml", hostsPool(t, up, down))
	s.write("in.jsonl", numbered(60))
	s.start("batch --task call --dry-run in.jsonl").exits(0, "POST http://127.0.0.1:", "Lines: 60 of 60")
	s.start("batch --task call --output out.jsonl in.jsonl").exits(0)
	s.calledOnceEach(up, 60)
	if len(down.Calls()) == 0 {
		t.Error("the host that is down was never tried")
	}
}

func TestABatchStopsWhenEveryMemberRefusesTheCredentials(t *testing.T) {
	refuse := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	s := newSite(t, "", nil)
	s.write("c.yaml", hostsPool(t, refuse, refuse))
	s.write("in.jsonl", numbered(200))
	s.start("batch --task call --output out.jsonl in.jsonl").exits(1, "stopped before any success")
}

// hostsPool gives a config whose members are the addresses of some APIs.
func hostsPool(t *testing.T, apis ...http.Handler) string {
	var hosts []string
	for _, api := range apis {
		server := httptest.NewServer(api)
		t.Cleanup(server.Close)
		hosts = append(hosts, fmt.Sprintf("%q", server.Listener.Addr()))
	}
	return `
limits: {api: {rate: 20/s}}
tasks:
  call: {url: "http://{{task.key}}/?id={{id}}", limits: {name: api, any_of: [` + strings.Join(hosts, ", ") + `]}}
`
}
