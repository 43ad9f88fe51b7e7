package dashboard

import (
	"testing"
	"time"

	"github.com/sluice/sluice/worker"
)

func TestThePageSaysWhyPoliciesHoldTasks(t *testing.T) {
	t.Parallel()
	status := idle()
	status.Queues[0].Expired, status.Queues[0].MergedToday = 4, 1200
	status.PolicyWaits = []worker.PolicyWait{
		{Reason: "hours", Type: "<b>sms</b>", Waiting: 30, Until: noon.Add(20 * time.Minute)},
		{Reason: "snooze", Type: "poll", Waiting: 2, Until: noon.Add(time.Minute), AtLeast: true},
		{Reason: "ordered", Type: "sync", Waiting: 1},
	}
	page := onStage(t, status)
	for selector, want := range map[string]string{
		".headline h2":     "30 tasks wait for opening hours",
		".policies .badge": "30 waiting|2 waiting|1 waiting",
		".policies .note":  "for opening hours · in 20m|for the end of a snooze · in at least 1m|behind an earlier task with the same value",
		"b":                "",
		".figure:is(.policy, .failed, .expired, .merged) strong": "33|0|4|1,200",
	} {
		page.awaitText(selector, want)
	}
	page.snapshot("policies")
}

func TestExpiredTasksAreReviewedFromTheirFigure(t *testing.T) {
	d := newDesk(t)
	d.cfg.Policies = worker.Policies{"send": {Expire: 100 * time.Millisecond}}
	must(t, d.cfg.Limiter.Pause(t.Context(), "mail", "", 0))
	enqueue(t, d.rdb, payload{Tenant: "acme"}, 3)
	d.work(1, succeed)
	d.awaitText(".figure:is(.failed, .expired) strong, .failures .badge", "0|3|3 expired")
	d.press(".figure.expired .manage")
	d.awaitText("#states [aria-pressed=true]", "Expired 3")
	d.awaitCount("#tasks li", 3)
}
