package dashboard

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestATenantsTimeAllowsForTheLimitThatItShares(t *testing.T) {
	t.Parallel()
	const tenants, each, sharedRate = 300, 10, 20
	rdb := redistest.Real(t).Client(t)
	limits := mailLimit(2)
	limits["provider"] = throttle.Limit{Rates: []throttle.Rate{{Count: sharedRate, Per: time.Second}}}
	f := newFleet(t, rdb, limits, perTenant, worker.Rule{Limit: "provider"})
	must(t, f.cfg.Limiter.Pause(t.Context(), "provider", "", 0))
	f.work(20, succeed)
	for i := range tenants {
		enqueue(t, rdb, payload{Tenant: fmt.Sprintf("shop-%03d", i)}, each)
	}
	page := f.open()
	page.awaitText("strong.backlog", "3,000|3,000")
	must(t, f.cfg.Limiter.Resume(t.Context(), "provider", ""))
	page.search("shop-150")
	page.awaitText("td.key", "shop-150")
	page.awaitPart(".headline h2", "wait for the rate of limit provider")

	// Tenants take turns, so each has a task in the last round.
	shown := strings.Split(page.text(".figure.limited strong, td.drain"), "|")
	want := time.Duration(number(shown[0])) * time.Second / sharedRate
	got, err := time.ParseDuration(strings.ReplaceAll(shown[1], " ", ""))
	if err != nil || (got-want).Abs() > want*15/100 {
		t.Errorf("with %s tasks waiting, one tenant drains in %q, want about %v", shown[0], shown[1], want)
	}
	page.snapshot("shared")
}

func TestTheHeadlineAndTheCountsAgreeWhenSlotsAreShort(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]worker.Rule{"under a wide limit": {{Limit: "mail"}}, "with no limit": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := redistest.Real(t).Client(t)
			f := newFleet(t, rdb, mailLimit(100), rules...)
			mayEnd, letEnd := context.WithCancel(t.Context())
			defer letEnd()
			// The pause parks the tasks that have a limit, as a burst would.
			must(t, f.cfg.Limiter.Pause(t.Context(), "mail", "", 0))
			enqueue(t, rdb, payload{}, 200)
			f.work(20, func(context.Context, *asynq.Task) error {
				<-mayEnd.Done()
				return nil
			})
			page := f.open()
			page.awaitText("strong.backlog", strconv.Itoa(200*len(rules)))
			must(t, f.cfg.Limiter.Resume(t.Context(), "mail", ""))
			page.awaitText(".headline h2, .limited strong, .pending strong, .running strong", "184 tasks wait for a worker slot|0|184|16") // tasks that hang leave four slots free
			page.snapshot(name)
		})
	}
}

func TestOnePausedTaskDoesNotHideALargeBacklog(t *testing.T) {
	t.Parallel()
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{{Count: 100, Per: time.Hour}}}}, perTenant)
	must(t, f.cfg.Limiter.Pause(t.Context(), "mail", "globex", 0))
	enqueue(t, rdb, payload{Tenant: "globex"}, 1)
	enqueue(t, rdb, payload{Tenant: "acme"}, 400)
	f.work(20, succeed)
	page := f.open()
	page.awaitText(".headline h2, .limited strong", "300 tasks wait for the rate of limit mail, key acme|301")
	page.awaitMatch(".until strong, figcaption .drain", `^(2h 59m|3h( \dm)?)\|drains in (2h 59m|3h( \dm)?)$`)
	page.awaitText(".headline .why", `This leaves out 1 task, as limit mail, key "globex", is paused until resumed`)
	page.snapshot("one paused")
}

func TestAnOpenPageReadsNoPayloadOfAWaitingTask(t *testing.T) {
	t.Parallel()
	const payloadBytes = 500_000
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{{Count: 1, Per: time.Hour}}}}, perTenant)
	large := payload{Tenant: "acme", Secret: strings.Repeat("x", payloadBytes)}
	enqueue(t, rdb, large, 11)
	server := f.work(1, succeed)
	page := f.open()
	page.awaitText("strong.backlog", "10")
	server.Shutdown()

	sent := func() int { return number(rdb.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes")) }
	before := sent()
	enqueue(t, rdb, large, 5)
	page.awaitText(".headline h2", "15 tasks wait for a worker to be started")
	if bytes := sent() - before; bytes <= 0 || bytes >= payloadBytes {
		t.Errorf("Redis sent %d bytes, and one payload has %d", bytes, payloadBytes)
	}
}
