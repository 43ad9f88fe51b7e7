package statusview_test

import (
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

var now = time.Date(2027, 1, 5, 3, 0, 0, 0, time.UTC)

func ExamplePrint() {
	pause := throttle.Pause{Limit: "mail", Key: "globex", Cause: "pushback", Until: now.Add(30 * time.Second)}
	backlog := report.Backlog{Waiting: 900, WaitingSince: now.Add(-95 * time.Second), ExpectedDrain: now.Add(45 * time.Minute)}
	_ = statusview.Print(os.Stdout, report.Status{
		Now: now, ClockHolder: "host-1", WaitingForLimits: 900,
		Limits: []report.LimitStatus{
			{Name: "mail", Backlog: backlog, KeyCount: 40, Keys: []report.KeyStatus{
				{Key: "acme", Rates: []report.RateStatus{{Rate: "20/1m", Used: 20}}, Backlog: backlog},
				{Key: "globex", Rates: []report.RateStatus{{Rate: "50/1m", Used: 3}}, Live: true, Pause: &pause},
			}},
			{Name: "render", Keys: []report.KeyStatus{{Concurrency: 5, Running: 5, Backlog: report.Backlog{Waiting: 2, WaitingSince: now}}}},
		},
		Pauses:    []throttle.Pause{pause},
		Queues:    []report.QueueStatus{{Name: "default", Active: 5}},
		Batches:   []scheduler.BatchInfo{{ID: "news", Total: 1000, Waiting: 900, Done: 99, Failed: 1, Sealed: true, ExpectedFinish: backlog.ExpectedDrain}},
		Schedules: []scheduler.ScheduleInfo{{Name: "digest", Cron: "0 7 * * *", Timezone: "UTC", Next: now.Add(4 * time.Hour)}},
	})
	// Output:
	// 2027-01-05 03:00:00 UTC. The clock is kept by host-1.
	// 900 tasks wait for a limit.
	//
	// LIMIT   KEY     USED            WAITING  OLDEST  DRAINS IN
	// mail    (all)                   900      1m35s   45m0s      2 of at least 40 keys follow
	//         acme    20 of 20/1m     900      1m35s   45m0s
	//         globex  3 of 50/1m      0        -       -          paused, live change
	// render  -       5 of 5 at once  2        0s      unknown
	//
	// PAUSED  KEY     ENDS                              CAUSE
	// mail    globex  in 30s (2027-01-05 03:00:30 UTC)  pushback
	//
	// QUEUE    RUNNING  PENDING
	// default  5        0
	//
	// BATCH  TOTAL  WAITING  RUNNING  DONE  FAILED  CANCELLED  FINISH
	// news   1000   900      0        99    1       0          in 45m0s (2027-01-05 03:45:00 UTC)
	//
	// SCHEDULE  CRON       ZONE  LAST  NEXT
	// digest    0 7 * * *  UTC   -     in 4h0m0s (2027-01-05 07:00:00 UTC)
}

func ExamplePrintTask() {
	_ = statusview.PrintTask(os.Stdout, report.TaskStatus{
		Now: now, ID: "42", Type: "mail:send", Queue: "default", State: "waiting", Limit: "mail", Key: "acme",
		Pause: &throttle.Pause{Cause: "operator"}, Place: 7, WaitingSince: now.Add(-time.Minute),
	})
	// Output:
	// Task            42
	// Type            mail:send
	// Queue           default
	// State           waiting
	// Held by         limit mail, key acme
	// Paused by       operator; ends when resumed
	// Place in line   7
	// Waiting for     1m0s
	// Expected start  unknown
}

func ExamplePrint_apis() {
	ago := func(seconds time.Duration) time.Time { return now.Add(-seconds * time.Second) }
	_ = statusview.Print(os.Stdout, report.Status{Now: now, ClockHolder: "host-1", Queues: []report.QueueStatus{{Name: "default"}}, APIs: []throttle.APIState{
		{Limit: "crm", AllKeys: true, DownSince: ago(90), NextProbe: ago(-4), Message: "no reply: connection refused", SaidAt: ago(1)},
		{Limit: "llm", DownSince: ago(5), NextProbe: ago(1), OutOfCredit: true, Status: 429, Message: "No credit is left.", SaidAt: ago(5)},
		{Limit: "mail", Key: "acme", LearntRate: 18.54, Status: 429, SaidAt: ago(12)},
		{Limit: "mail", Key: "globex", LearntRate: 0.5},
		{Limit: "mail", Key: "initech", Status: 500, SaidAt: ago(3)},
	}})
	// Output:
	// 2027-01-05 03:00:00 UTC. The clock is kept by host-1.
	// Nothing is waiting.
	//
	// API   KEY      STATE                                 LAST SAID
	// crm   (all)    down for 1m30s, next probe in 4s      no reply: connection refused (1s ago)
	// llm   -        out of credit for 5s, a probe is due  HTTP 429: No credit is left. (5s ago)
	// mail  acme     paced at 18.5/s                       HTTP 429 (12s ago)
	// mail  globex   paced at 30/min                       -
	// mail  initech  -                                     HTTP 500 (3s ago)
	//
	// QUEUE    RUNNING  PENDING
	// default  0        0
}

func ExamplePrint_tenants() {
	backlog := report.Backlog{Waiting: 90, Urgent: 2, WaitingSince: now.Add(-time.Minute), ExpectedDrain: now.Add(time.Minute)}
	_ = statusview.Print(os.Stdout, report.Status{
		Now: now, ClockHolder: "host-1", WaitingForLimits: 90,
		Limits: []report.LimitStatus{
			{
				Name: "crm", Mode: throttle.Observe, Observed: &report.ObservedStatus{Since: now.Add(-time.Hour), Calls: 500, WouldHold: 120},
				Keys: []report.KeyStatus{{Rates: []report.RateStatus{{Rate: "5/1s", Used: 5}}, WouldHold: 120}},
			},
			{
				Name: "mail", Mode: throttle.Enforce, Reserve: 0.29, Backlog: backlog,
				Tiers: []report.TierStatus{{Name: "free", Rates: []string{"1/1s"}}, {Name: "pro", Rates: []string{"100/1m"}, Concurrency: 9, Weight: 4, Reserve: 0.29}},
				Keys:  []report.KeyStatus{{Key: "acme", Tier: "pro", Weight: 4, Rates: []report.RateStatus{{Rate: "100/1m", Used: 100, Reserved: 29}}, Backlog: backlog}},
			},
		},
		RuleFailures: []report.RuleFailure{{Type: "mail:send", Waiting: 3}},
	})
	// Output:
	// 2027-01-05 03:00:00 UTC. The clock is kept by host-1.
	// 90 tasks wait for a limit.
	// Limit crm is NOT ENFORCED (mode observe). It would have held 120 of 500 calls in the last 1h0m0s.
	//
	// LIMIT  KEY    USED                         WAITING        OLDEST  DRAINS IN
	// crm    -      5 of 5/1s                    0              -       -          NOT ENFORCED, would have held 120
	// mail   (all)                               90 (2 urgent)  1m0s    1m0s       reserve 29%
	//        acme   100 of 100/1m (29 reserved)  90 (2 urgent)  1m0s    1m0s       tier pro, weight 4
	//
	// TIERS OF  TIER  ALLOWS             WEIGHT  RESERVE
	// mail      free  1/1s               -       -
	// mail      pro   100/1m, 9 at once  4       29%
	//
	// FAILING RULES OF  TASKS HELD  WHY
	// mail:send         3           the workers log the error
}

func ExamplePrintTask_failingRule() {
	_ = statusview.PrintTask(os.Stdout, report.TaskStatus{
		Now: now, ID: "42", Type: "mail:send", Queue: "default", State: "waiting", RuleFailed: true, WaitingSince: now.Add(-time.Minute),
	})
	// Output:
	// Task         42
	// Type         mail:send
	// Queue        default
	// State        waiting
	// Held by      a failing rule, which is tried again; the workers log its error
	// Waiting for  1m0s
}

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	const text = "a\x1b[2J\r\t\u202e\u009b\xff\nforged"
	pause := throttle.Pause{Limit: text, Key: text, Cause: text}
	api := throttle.APIState{Limit: text, Key: text, Message: text, SaidAt: now}
	var out strings.Builder
	if err := statusview.Print(&out, report.Status{
		ClockHolder:  text,
		APIs:         []throttle.APIState{api},
		Limits:       []report.LimitStatus{{Name: text, Mode: throttle.Observe, Tiers: []report.TierStatus{{Name: text}}, Keys: []report.KeyStatus{{Key: text, Tier: text}}}},
		RuleFailures: []report.RuleFailure{{Type: text}},
		Pauses:       []throttle.Pause{pause},
		Queues:       []report.QueueStatus{{Name: text}},
		Batches:      []scheduler.BatchInfo{{ID: text}},
		Schedules:    []scheduler.ScheduleInfo{{Name: text, Cron: text, Timezone: text}},
	}); err != nil {
		t.Fatal(err)
	}
	if err := statusview.PrintTask(&out, report.TaskStatus{ID: text, Type: text, Queue: text, Limit: text, Key: text, Tier: text, Pause: &pause, API: &api}); err != nil {
		t.Fatal(err)
	}
	unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == unicode.ReplacementChar }
	if got := out.String(); strings.ContainsFunc(got, unprintable) || strings.Contains(got, "\nforged") || !strings.Contains(got, `a\x1b[2J`) {
		t.Errorf("printed %q", got)
	}
}
