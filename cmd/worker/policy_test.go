package main

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/worker"
)

// underPolicy is a config for an echo.
func underPolicy(rate, policy string) string {
	return fmt.Sprintf("limits: {api: {rate: %s}}\ntasks: {call: {url: '${API}/?id={{id}}', limits: api, %s}}\n", rate, policy)
}

func TestALineThatAPolicyCannotReadStopsEveryCommandBeforeAnyCall(t *testing.T) {
	api := &echo{}
	s := newSite(t, shared+underPolicy("100/s", "expire: 1h, ordered: shop, hours: {days: mon-sun, timezone: '{{zone}}'}")+
		"schedules: {nightly: {cron: '@daily', task: call, file: in.csv}}", api)
	s.write("in.csv", "id,shop,zone\n1,a,UTC\n2,a,Europe/Pariss\n")
	for _, command := range []string{"check", "enqueue --task call in.csv", "batch --task call in.csv"} {
		s.start(command).exits(1, "in.csv: ", `hours: timezone: "Europe/Pariss" is not a time zone`)
	}
	s.write("in.csv", "id,zone\n1,UTC\n")
	s.start("enqueue --task call in.csv").exits(1, `ordered: field "shop" is missing`)
	s.write("in.csv", "id,shop,zone\n1,a,UTC\n")
	s.start("check").exits(0, "after 1h0m0s", "in order for each shop", "from 00:00 to 24:00, mon-sun")
	s.called(api, 0)
}

func TestEachLineOfABatchGetsItsAnswerThoughItsTypeMerges(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		s := newSite(t, store+underPolicy("100/s", "merge: shop"), &echo{})
		s.write("in.csv", "id,shop\n1,a\n2,a\n3,a\n")
		s.start("batch --task call in.csv").exits(0, "3 done")
	})
}

func TestABatchReportsExpiredLinesAndTheSameCommandRunsThem(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+underPolicy("2/h", "expire: 3s"), api)
		s.write("in.jsonl", numbered(5))
		const command = "batch --task call --max-failures 1 --output out.jsonl in.jsonl"
		p := s.start(command)
		printed := p.exits(1) + p.stderr.String()
		done := int(api.calls.Load()) // on a machine that stalls, the first two may expire as well
		summary, output := fmt.Sprintf("%d done, 0 failed, %d expired", done, 5-done), s.read("out.jsonl")
		if done > 2 || !strings.Contains(printed, summary) || strings.Count(output, `"outcome":"expired"`) != 5-done {
			t.Errorf("after %d calls it printed\n%s\nand wrote\n%s", done, printed, output)
		}
		s.write("c.yaml", store+underPolicy("100/s", "expire: 1m"))
		s.start(command).exits(0, "5 done")
		s.holds("out.jsonl", echoed(5))
		s.called(api, 5)
	})
}

func TestABatchKeepsOrderAcrossKeysAndRetries(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		var mu sync.Mutex
		var ids []int
		s := newSite(t, store+"limits: {api: {rate: 1000/s}}\ntasks: {call: {url: '${API}/?id={{id}}', ordered: account, limits: {name: api, key: shop}}}",
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				id, _ := strconv.Atoi(r.FormValue("id"))
				if ids = append(ids, id); len(ids) == 2 {
					w.WriteHeader(http.StatusInternalServerError)
				}
			}))
		s.write("in.csv", "id,account,shop\n1,x,a\n2,x,a\n3,x,a\n4,x,b\n5,x,c\n6,x,b\n")
		s.start("batch --task call in.csv").exits(0, "6 done")
		mu.Lock()
		defer mu.Unlock()
		if want := []int{1, 2, 2, 3, 4, 5, 6}; !slices.Equal(ids, want) {
			t.Errorf("the API got %v, want %v", ids, want)
		}
	})
}

func TestExpiredTasksAreListedAndRetriedByTheirState(t *testing.T) {
	api := &echo{}
	s := newSite(t, shared+underPolicy("1/h", "expire: 3s"), api)
	s.write("in.jsonl", numbered(2))
	p := s.start("run")
	s.awaitLog(p, "working", 1)
	s.start("limit pause api").exits(0)
	s.start("enqueue --task call in.jsonl").exits(0)
	s.awaitStatus("two expired tasks", func(status worker.Status) bool { return status.Queues[0].Expired == 2 && status.Queues[0].Failed == 0 })
	if n := strings.Count(p.stderr.String(), "expired"); n != 1 {
		t.Errorf("the log has %d lines about the expired tasks", n)
	}
	s.start("tasks list").exits(0, "0 failed tasks", "--state expired")
	s.start("tasks list --state expired").exits(0, "2 expired tasks")
	s.reload(p, shared+underPolicy("100/s", "expire: 1m"))
	s.start("limit resume api").exits(0)
	s.start("tasks retry --state expired").exits(0, "retried 2 expired tasks")
	s.await("two calls", func() bool { return api.calls.Load() == 2 })
}

func TestAReloadThatDropsTheHoursLetsTheirTasksGo(t *testing.T) {
	api := &echo{}
	dayAfterTomorrow := time.Now().UTC().AddDate(0, 0, 2).Weekday()
	s := newSite(t, shared+underPolicy("100/s", fmt.Sprintf("hours: {days: %s}", dayAfterTomorrow)), api)
	s.write("in.jsonl", numbered(3))
	p := s.start("run")
	s.start("enqueue --task call in.jsonl").exits(0)
	s.awaitStatus("three held tasks", func(status worker.Status) bool {
		return len(status.PolicyWaits) == 1 && status.PolicyWaits[0].Waiting == 3
	})
	s.start("status").exits(0, "3 tasks wait for opening hours")
	s.called(api, 0)
	s.reload(p, shared+underPolicy("100/s", "expire: 1h"))
	s.await("three calls", func() bool { return api.calls.Load() == 3 })
}

func TestADryRunOfOrderedLinesGivesALowerBound(t *testing.T) {
	s := newSite(t, underPolicy("1/min", "ordered: shop"), &echo{})
	s.write("in.csv", "id,shop\n1,a\n2,a\n")
	s.start("batch --dry-run --task call in.csv").exits(0, "Time: at least", "since ordered tasks")
}
