package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestTiersUrgentWorkAndObserveModeInABrowser(t *testing.T) {
	t.Parallel()
	const plan = "<b>pro</b>"
	rdb := redistest.Real(t).Client(t)
	hourly := func(count int64) []throttle.Rate { return []throttle.Rate{{Count: count, Per: time.Hour}} }
	logger := slog.New(slog.DiscardHandler)
	limiter, err := throttle.New(rdb, throttle.Config{Logger: logger, Limits: map[string]throttle.Limit{"mail": {
		Rates: hourly(5), Reserve: 0.2, Tiers: map[string]throttle.Override{plan: {Rates: hourly(10), Weight: 4}},
	}}})
	must(t, err)
	t.Cleanup(limiter.Close)
	tenant := func(*asynq.Task) (string, error) { return "acme", nil }
	tier := func(task *asynq.Task) (string, error) {
		var p payload
		err := json.Unmarshal(task.Payload(), &p)
		return p.Plan, err
	}
	cfg := worker.Config{Limiter: limiter, Logger: logger, Tasks: worker.Rules{
		"send":   {{Limit: "mail", Key: tenant, Tier: tier}},
		"alert":  {{Limit: "mail", Key: tenant, Tier: tier, Urgent: true}},
		"lookup": {{Limit: "mail", Key: func(*asynq.Task) (string, error) { return "", worker.ErrTemporary }, Tier: tier}},
	}}
	server, err := worker.NewServer(rdb, asynq.Config{Concurrency: 1}, cfg)
	must(t, err)
	must(t, server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })))
	t.Cleanup(server.Shutdown)
	inspector, err := worker.NewInspector(rdb, cfg)
	must(t, err)
	site := httptest.NewServer(inspector.Dashboard())
	t.Cleanup(site.Close)
	page := browserAt(t, site.URL)

	enqueue(t, rdb, payload{Plan: plan}, 20)
	page.awaitText(".meter", "8 of 10/1h, 2 reserved")
	page.awaitText("td.key .badge", plan+"|weight 4")
	page.awaitText(".tiers .tier", plan+" 10/1h, weight 4, reserve 20%")
	page.awaitText(".badge.reserve", "20% reserved for urgent work")
	page.awaitText(".legend", "even pace 0.167/min")
	page.awaitText("b, .observed", "")

	client := asynq.NewClientFromRedisClient(rdb)
	for _, taskType := range []string{"alert", "alert", "alert", "lookup"} {
		_, err := client.Enqueue(asynq.NewTask(taskType, []byte(`{"Plan":"`+plan+`"}`)))
		must(t, err)
	}
	page.awaitText(".meter", "10 of 10/1h, 2 reserved")
	page.awaitText(".urgent", "1 urgent|1 urgent")
	page.awaitText(".rules strong", "Failing rules hold 1 task.")

	must(t, limiter.Set(t.Context(), "mail", "", throttle.Override{Mode: throttle.Observe}))
	page.awaitText(".summary .observed", "Not enforced1 limitmail")
	page.awaitText(".badge.observed", "Not enforced")
	page.awaitText(".rules", "")
	// Of acme's tasks 13 waited, and one with a failing rule counts under a key of its own.
	// A call goes uncounted if the machine stalls, so the page is held against the status.
	page.await("tr:first-child td.observed, .notice.observed", "what it would have held", func(text string) bool {
		status, err := inspector.Status(t.Context(), worker.StatusQuery{})
		must(t, err)
		seen, first := status.Limits[0].Observed, status.Limits[0].Keys[0]
		return seen != nil && first.WouldHold > 0 && first.WouldHold <= 13 && seen.Calls <= 14 &&
			slices.Contains(strings.Split(text, "|"), fmt.Sprint(first.WouldHold)) &&
			strings.Contains(text, fmt.Sprintf("would have held %d of %d", seen.WouldHold, seen.Calls))
	})

	must(t, limiter.Reset(t.Context(), "mail", ""))
	page.awaitText(".observed", "")
}
