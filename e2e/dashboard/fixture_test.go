package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/status/activity"
	"github.com/sluice/sluice/internal/status/dashboard"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const day = 24 * time.Hour

var (
	noon     = time.Date(2031, time.March, 10, 12, 0, 0, 0, time.UTC)
	longName = strings.Repeat("tenant0123456789", 10)
)

// A stage serves the real page with a status of the test's making, for states that take days to reach.
type stage struct {
	browser
	status atomic.Pointer[worker.Status]
	ending *dashboard.Ending
	site   *httptest.Server
	// refuse makes the server answer every reading with this status.
	refuse atomic.Int32
}

func onStage(t *testing.T, status worker.Status) *stage {
	s := &stage{}
	s.status.Store(&status)
	s.ending = dashboard.NewEnding(dashboard.Handler(s.data, throttle.MaxKeyBytes, nil))
	s.site = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := int(s.refuse.Load()); code != 0 {
			http.Error(w, "Refused.", code)
			return
		}
		s.ending.ServeHTTP(w, r)
	}))
	t.Cleanup(s.site.Close)
	s.browser = browserAt(t, s.site.URL)
	s.awaitText("#link", "Live")
	return s
}

func (s *stage) data(context.Context, dashboard.Query) (dashboard.Reading, error) {
	reading := dashboard.Reading{Status: *s.status.Load(), Plots: map[string]dashboard.Plot{}}
	quiet := activity.History{Start: noon.Unix() - 360, Admitted: make([]int64, 360), Waiting: make([]int64, 360)}
	for _, limit := range reading.Status.Limits {
		reading.Plots[limit.Name] = dashboard.Plot{History: quiet, Window: 1}
	}
	return reading, nil
}

func idle() worker.Status {
	return worker.Status{
		Now: noon, ClockHolder: "host", Queues: []worker.QueueStatus{{Name: "default"}},
		Limits: []worker.LimitStatus{}, Pauses: []throttle.Pause{}, APIs: []throttle.APIState{},
		RuleFailures: []worker.RuleFailure{}, UnknownTypes: []worker.UnknownType{}, Failures: []worker.Failure{},
		Batches: []scheduler.BatchInfo{}, Schedules: []scheduler.ScheduleInfo{}, PlainWorkers: []worker.PlainWorker{},
	}
}

const troubledRows = 12

// troubled has every kind of thing that the page shows, and more of each than fits.
func troubled() worker.Status {
	status := idle()
	status.ClockHolder, status.PauseCount = longName, troubledRows
	status.WaitingForLimits, status.WaitingForSlots = 4500, 120
	status.Holder = &worker.Holder{Reason: "rate", Limit: "mail", Key: longName, Waiting: 4500, Until: noon.Add(3 * day)}
	rates := []worker.RateStatus{{Rate: "5/1s", Capacity: 5, Used: 4, Reserved: 1}}
	slow := worker.Backlog{Waiting: 4500, Urgent: 2, WaitingSince: noon.Add(-2 * day), ExpectedDrain: noon.Add(3 * day)}
	down := throttle.APIState{Limit: "mail", Key: "down", DownSince: noon.Add(-time.Minute), NextProbe: noon.Add(time.Second), Status: 502, Message: longName, SaidAt: noon}
	paced := throttle.APIState{Limit: "mail", Key: "name-1", LearntRate: 2}
	mail := worker.LimitStatus{Name: "mail", Mode: throttle.Enforce, Reserve: 0.2, KeyCount: 4, Backlog: slow, Keys: []worker.KeyStatus{
		{Key: longName, Tier: longName, Weight: 4, Live: true, Rates: rates, Backlog: slow},
		{Key: "busy", Tier: "name-0", Rates: rates, API: &paced, Backlog: worker.Backlog{
			Waiting: 9, ExpectedDrain: noon.Add(time.Minute), AtLeast: true, ForecastNote: "the slots are full",
		}},
		{Key: "paused", Rates: rates, Pause: &throttle.Pause{}, Backlog: worker.Backlog{Waiting: 3, ForecastNote: "paused until resumed"}},
		{Key: "down", Rates: rates, API: &down},
	}}
	status.APIs = append(status.APIs, down)
	status.Queues = nil
	for i := range troubledRows {
		name := fmt.Sprint("name-", i)
		if i == troubledRows-1 {
			name = longName + "!"
		}
		mail.Tiers = append(mail.Tiers, worker.TierStatus{Name: name, Rates: []string{"5/1s"}})
		if i > 0 {
			status.APIs = append(status.APIs, throttle.APIState{Limit: "mail", Key: name, LearntRate: 2, Status: 429, SaidAt: noon})
		}
		status.Pauses = append(status.Pauses, throttle.Pause{Limit: "mail", Key: name, Until: noon.Add(300 * day)})
		status.RuleFailures = append(status.RuleFailures, worker.RuleFailure{Type: name, Waiting: 1})
		status.UnknownTypes = append(status.UnknownTypes, worker.UnknownType{Type: name, Waiting: 2})
		status.PlainWorkers = append(status.PlainWorkers, worker.PlainWorker{Host: name, PID: 7, Queues: []string{"default"}})
		status.Failures = append(status.Failures, worker.Failure{
			Type: name, Cause: "HTTP 422: <b>" + name + "</b>", Retrying: 1, Failed: 2, Latest: noon.Add(-time.Minute), ExampleID: name,
		})
		status.Queues = append(status.Queues, worker.QueueStatus{Name: name, Paused: i == 1, Pending: 10, Active: 4, Retrying: 1, Failed: 3})
		status.Batches = append(status.Batches, scheduler.BatchInfo{ID: name, Total: 10, Done: 10, Sealed: true, Ended: true})
		status.Schedules = append(status.Schedules, scheduler.ScheduleInfo{
			Name: name, Cron: "0 12 * * 1", Timezone: "UTC", Last: noon.Add(-time.Hour), Outcome: "enqueued", RunState: "done", Next: noon.Add(7 * day),
		})
	}
	status.Schedules[9].RunState, status.Schedules[9].RunError = "failed", "HTTP 403: no access"
	status.Schedules[0].RunState = "retrying"
	status.Schedules[1].RunState, status.Schedules[1].Outcome = "running", "skipped"
	status.Batches[0].Done, status.Batches[0].Failed = 9, 1
	status.Batches[1].Done, status.Batches[1].Cancelled = 9, 1
	status.Batches[7] = scheduler.BatchInfo{ID: "held", Total: 10, Waiting: 10, Sealed: true, ForecastNote: "paused until resumed"}
	status.Batches[8] = scheduler.BatchInfo{
		ID: "slow", Total: 10, Waiting: 7, Running: 3, Sealed: true, ExpectedFinish: noon.Add(2 * day), AtLeast: true, ForecastNote: "the slots are full",
		API: &paced,
	}
	status.Limits = []worker.LimitStatus{mail, {
		Name: longName, Mode: throttle.Observe, Observed: &worker.ObservedStatus{Since: noon.Add(-time.Hour), Calls: 9, WouldHold: 2},
		Keys: []worker.KeyStatus{{Rates: rates, WouldHold: 2}},
	}}
	return status
}
