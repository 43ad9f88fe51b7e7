package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestAnAPIThatHoldsTasksIsCalledWhatItIs(t *testing.T) {
	t.Parallel()
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, mailLimit(100), perTenant)
	statuses := map[string]int{"/unpaid": http.StatusPaymentRequired, "/revoked": http.StatusUnauthorized}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if statuses[r.URL.Path] == 0 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(statuses[r.URL.Path])
	}))
	t.Cleanup(api.Close)
	client := &http.Client{Transport: &throttle.Transport{Limiter: f.cfg.Limiter}}
	f.work(2, func(ctx context.Context, task *asynq.Task) error {
		tenant, _ := tenantOf(task)
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL+"/"+tenant, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		resp.Body.Close()
		return errors.New(resp.Status)
	})
	page := f.open()
	for _, tt := range []struct{ tenant, condition, said string }{
		{"revoked", "refusing the credentials", "HTTP 401"},
		{"unpaid", "out of credit", "HTTP 402"},
		{"silent", "failing", "no reply: EOF"},
	} {
		enqueue(t, rdb, payload{Tenant: tt.tenant}, 40)
		page.awaitPart(".headline h2", "wait for the API behind limit mail, key "+tt.tenant+", which is "+tt.condition)
		page.awaitPart("td.key", tt.tenant+"API "+tt.condition)
		page.await(".api.down .words", tt.said, func(text string) bool { return strings.HasPrefix(text, tt.said) })
		if text := page.text("main"); strings.Contains(strings.ToLower(text), "down") {
			t.Errorf("an API that is %s is called down: %s", tt.condition, text)
		}
		page.snapshot(tt.tenant)
		_, err := f.inspector.DropTasks(t.Context(), worker.TaskFilter{State: "waiting", Key: tt.tenant})
		must(t, err)
		must(t, f.cfg.Limiter.Reset(t.Context(), "mail", ""))
		page.awaitText(".api.down", "")
	}
}

func TestEveryPauseIsCountedAndAnyCanBeFound(t *testing.T) {
	t.Parallel()
	const tenants = 300
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, mailLimit(5), perTenant)
	for i := range tenants {
		enqueue(t, rdb, payload{Tenant: fmt.Sprintf("shop-%03d", i)}, 1)
	}
	// The first tenant's pause ends soonest, so it is the first to be left out of a short list.
	// The limit is named, or so many refusals in a row would hold all its keys at once.
	f.work(8, func(ctx context.Context, task *asynq.Task) error {
		if tenant, _ := tenantOf(task); tenant == "shop-000" {
			return worker.Pushback(ctx, "mail", 10*time.Minute)
		}
		return worker.Pushback(ctx, "mail", 30*time.Minute)
	})
	page := f.open()
	page.awaitText(".pauses .count", "300")
	page.search("shop-000")
	page.awaitMatch("td.key", `^shop-000paused by the API, [89]m( \d+s)? left$`)
	page.awaitText(".pauses .count, .pauses .foot", "300|Only 101 are listed. Search for a key to see its pause.")
	page.snapshot("paused")
}

func TestWorkersThatCannotWriteToAFullRedisAreNotCalledAbsent(t *testing.T) {
	t.Parallel()
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{{Count: 1, Per: time.Hour}}}}, perTenant)
	enqueue(t, rdb, payload{Tenant: "acme"}, 4)
	server := f.work(1, succeed)
	page := f.open()
	const held = "3 tasks wait for the rate of limit mail, key acme"
	page.awaitText(".headline h2", held)

	must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	page.awaitPart(".headline", "Redis is full or was away")
	if text := page.text("header, main"); regexp.MustCompile(`(?i)no worker (serves|is running)|to be started`).MatchString(text) {
		t.Errorf("the page denies the worker: %s", text)
	}
	page.snapshot("full")
	must(t, rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
	page.awaitText(".headline h2", held)
	server.Shutdown()
	page.awaitText(".headline h2", "3 tasks wait for a worker to be started")

	// When Redis comes back, a worker may list itself a heartbeat before it writes its state.
	listing := redis.Z{Member: "asynq:servers:{host:1:id}", Score: float64(time.Now().Add(time.Minute).Unix())}
	must(t, rdb.ZAdd(t.Context(), "asynq:servers", listing).Err())
	page.awaitText(".headline h2", "3 tasks wait for a worker to report")
}

func TestCausesKeepErrorCodesApartAndPointToUnknownCalls(t *testing.T) {
	t.Parallel()
	rdb := redistest.Real(t).Client(t)
	f := newFleet(t, rdb, mailLimit(100), perTenant)
	failures := map[string]error{
		"a": errors.New("code 1001 for order 17"), "b": errors.New("code 1001 for order 18"),
		"c": errors.New("code 2002 for order 19"), "d": fmt.Errorf("%w: no reply", outcome.ErrUnknown),
	}
	for tenant := range failures {
		enqueue(t, rdb, payload{Tenant: tenant}, 1)
	}
	f.work(1, func(_ context.Context, task *asynq.Task) error {
		tenant, _ := tenantOf(task)
		return fmt.Errorf("%w: %w", failures[tenant], asynq.SkipRetry)
	})
	page := f.open()
	page.awaitText(".failures .words", "code 1001 for order …|code 2002 for order 19|outcome unknown: no reply")
	page.awaitPart(".failures .foot", "The outcome of 1 of these is unknown")
	page.awaitText(".failures .foot code", "worker tasks list --state unknown")
	page.snapshot("failures")
}

func TestKeysThatDifferOnlyInWhatCannotBeSeenLookDifferent(t *testing.T) {
	t.Parallel()
	status := idle()
	status.Limits = []worker.LimitStatus{{Name: "mail", Mode: throttle.Enforce}}
	for _, key := range []string{"acme", "acme ", " acme", "ac\u200bme", "acme\u00a0", `"acme "`, "acme inc"} {
		status.Limits[0].Keys = append(status.Limits[0].Keys, worker.KeyStatus{Key: key, Rates: []worker.RateStatus{}})
	}
	onStage(t, status).awaitText("td.key", `acme|"acme "|" acme"|"ac\u200bme"|"acme\u00a0"|"\"acme \""|acme inc`)
}
