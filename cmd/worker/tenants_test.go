package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/worker"
)

const tiered = `
limits:
  api:
    rate: 5/h
    reserve: 20%
    tiers: {pro: {rate: 10/h, weight: 4}}
    overrides: {acme: {weight: 10}}
tasks:
  call: {url: "${API}/?id={{id}}", limits: {name: api, key: tenant, tier: plan, cost: cost}}
  alert: {url: "${API}/?id={{id}}", limits: {name: api, key: tenant, tier: plan, cost: cost, urgent: true}}
`

// tenantLines returns n payloads of one tenant, with the ids <prefix>1 to <prefix>n.
func tenantLines(prefix, tenant, plan string, cost, n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, `{"id":"%s%d","tenant":%q,"plan":%q,"cost":%d}`+"\n", prefix, i+1, tenant, plan, cost)
	}
	return lines.String()
}

func TestCheckShowsTiersReserveAndUrgency(t *testing.T) {
	s := newSite(t, tiered, nil)
	got := s.start("check").exits(0, "limit api: 5/1h, reserve 20%", `tier "pro": 10/1h, weight 4, reserve 20%`,
		`key "acme": weight 10, whatever its tier`, "urgent, under api for each tenant (tier from plan)")
	if strings.Contains(got, "warning") {
		t.Errorf("got\n%s", got)
	}
	s.write("c.yaml", limited("{rate: 5/s, reserve: 20%, mode: observe, tiers: {pro: {weight: 2}}}"))
	s.start("check").exits(0, "NOT ENFORCED", "reserve 20%", `tier "pro"`) // other programs may use them
}

func TestLimitSetChangesTiersWeightsReserveAndMode(t *testing.T) {
	s := newSite(t, shared+tiered, nil)
	s.start("limit set --tier pro --rate 20/h api").exits(0, `api, tier "pro": 20/1h, weight 4, reserve 20%`)
	s.start("limit set --tier pro --weight 2.5 --reserve 0% api").exits(0, `api, tier "pro": 20/1h, weight 2.5`+"\n")
	s.start("limit reset --tier pro api").exits(0, `api, tier "pro": 10/1h, weight 4, reserve 20%`)
	s.start("limit set --tier por --weight 2 api").exits(0, `does not declare the tier "por"`)
	s.start("limit reset --tier por api").exits(0, "removed")
	s.start("limit reset --tier por api").exits(1, `no tier "por"`)
	s.start("limit set --key globex --weight 3 api").exits(0, `key "globex": 5/1h, weight 3`)
	s.start("limit set --mode observe api").exits(0, "NOT ENFORCED")
	s.start("limit set --mode enforce api").exits(0, "enforced from now on")
	s.start("limit set --mode observe api").exits(0, "NOT ENFORCED")
	s.start("limit set --reserve 40% api").exits(0, "reserve 40%", "NOT ENFORCED")
	s.start("limit pause api").exits(1, "observe")
	if got := s.start("limit reset api").exits(0, "reserve 20%"); strings.Contains(got, "NOT ENFORCED") {
		t.Errorf("got %s", got)
	}
	for flags, says := range map[string]string{
		"--key a --weight 0":          "--weight must be",
		"--weight 2":                  "--key or --tier",
		"--reserve 20":                "such as 20%",
		"--reserve 100%":              "below 100%",
		"--reserve 1%":                "whole",
		"--tier pro --mode observe":   "whole limit",
		"--tier= --weight 2":          "--tier is empty",
		"--tier a --key b --weight 2": "not both",
	} {
		s.start("limit set "+flags+" api").exits(1, says)
	}
}

func TestLinesAreJudgedByTheirTierAndUrgency(t *testing.T) {
	s := newSite(t, shared+tiered, nil)
	for _, c := range []struct {
		task, plan string
		most       int
	}{{"call", "", 4}, {"alert", "", 5}, {"call", "pro", 8}, {"alert", "pro", 10}, {"call", "unknown", 4}} {
		s.pipe(tenantLines("", "acme", c.plan, c.most, 1), "enqueue --task "+c.task+" -").exits(0)
		s.pipe(tenantLines("", "acme", c.plan, c.most+1, 1), "enqueue --task "+c.task+" -").exits(1, fmt.Sprint("at most ", c.most))
	}
}

func TestTiersAndUrgentTasksFromAConfig(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+tiered, api)
	s.pipe(tenantLines("a", "acme", "pro", 1, 20)+tenantLines("g", "globex", "", 1, 10), "enqueue --task call -").exits(0)
	s.start("run")
	s.awaitCalls(api, 8+4)
	s.pipe(tenantLines("u", "acme", "pro", 1, 3), "enqueue --task alert --id u -").exits(0)
	s.await("two alerts", func() bool { return s.batch("u").Done == 2 })
	s.await("the third alert to wait", func() bool { return strings.Contains(s.start("status").exits(0), "13 (1 urgent)") })
	s.start("status").exits(0, "10 of 10/1h (2 reserved)", "tier pro, weight 10", "4 of 5/1h (1 reserved)")
	s.start("status --task batch:u:2").exits(0, "waiting, urgent", "key acme, tier pro", "1 among the urgent")
	s.calledOnceEach(api, 8+4+2)
}

func TestObservedLimitRefusesNoLineAndPromisesNoWait(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+tiered, api)
	lines := tenantLines("a", "acme", "", 1, 30) + tenantLines("heavy", "globex", "", 99, 1) + `{"id":"keyless"}`
	s.pipe(lines, "enqueue --task call -").exits(1, "line 31")
	s.start("limit set --mode observe api").exits(0)
	s.pipe(lines, "enqueue --task call --id b -").exits(0)
	if info := s.batch("b"); info.ExpectedFinish.Sub(info.Created).Minutes() > 10 {
		t.Errorf("the batch is expected to wait: %+v", info)
	}
	s.pipe(lines, "batch --task call --id b -").exits(0, "32 done, 0 failed")
	s.calledOnceEach(api, 32)

	// A call goes uncounted if the machine stalls, so the lines are sent until each key has a count.
	runs, wouldHold := int64(1), map[string]int64{}
	s.await("a count for each key", func() bool {
		for _, key := range decode[worker.Status](t, s.start("status --json").exits(0)).Limits[0].Keys {
			wouldHold[key.Key] = key.WouldHold
		}
		if min(wouldHold["acme"], wouldHold["globex"], wouldHold["(unknown)"]) > 0 {
			return true
		}
		runs++
		s.pipe(lines, fmt.Sprintf("batch --task call --id b%d --restart -", runs)).exits(0, "32 done")
		return false
	})
	if len(wouldHold) != 3 || wouldHold["acme"] > 30*runs-4 || max(wouldHold["globex"], wouldHold["(unknown)"]) > runs {
		t.Errorf("after %d runs it would have held %v, of which the first four of acme's fit", runs, wouldHold)
	}
	s.start("status").exits(0, "Limit api is NOT ENFORCED", fmt.Sprint("would have held ", wouldHold["acme"]))
}
