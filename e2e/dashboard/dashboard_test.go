package dashboard

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestDashboardInABrowser(t *testing.T) {
	t.Parallel()
	store := redistest.Real(t)
	rdb := store.Client(t)
	cfg := newConfig(t, rdb)
	inspector, err := worker.NewInspector(rdb, cfg)
	must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/admin/sluice", inspector.Dashboard())
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)
	page := browserAt(t, site.URL+"/admin/sluice")
	page.awaitText(".headline h2, .headline code", "No task has been enqueued yet|worker enqueue --task TYPE FILE")
	page.snapshot("empty")

	enqueue(t, rdb, payload{Tenant: "<b>x</b>", Secret: "hunter2"}, 600)
	enqueue(t, rdb, payload{Tenant: "acme"}, 500)
	server := startWorker(t, rdb)
	page.awaitText("td.key", "<b>x</b>|acme")
	page.awaitText("b", "")
	page.awaitText(".legend", "ceiling 10/s over 2 keys")
	page.await("strong.rate", "a rate", func(text string) bool { return number(text) > 0 })
	peak := number(page.await("strong.backlog", "a backlog", func(text string) bool { return number(text) > 500 }))
	page.await("strong.backlog", "a smaller backlog", func(text string) bool { return number(text) < peak })
	page.await("body", "a page without payloads", func(text string) bool { return !strings.Contains(text, "hunter2") })

	must(t, cfg.Limiter.Pause(t.Context(), "mail", "acme", 0))
	page.awaitText(".pauses .row:first-child", "mail / acmeuntil resumed")
	page.search(" <B>X ")
	page.awaitText("td.key", "<b>x</b>")

	server.Shutdown()
	store.Stop()
	page.await("#alert", "that Redis is away", func(text string) bool { return strings.HasPrefix(text, "Redis is away.") })
	store.Restart(true)
	page.awaitText("#link", "Live")
}

func TestOutageShowsTheAPIsWordsAsText(t *testing.T) {
	t.Parallel()
	const message = "<img src=x> <b>bad gateway</b>"
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadGateway)
		_ = json.NewEncoder(w).Encode(map[string]string{"message": message})
	}))
	t.Cleanup(api.Close)
	rdb := redistest.Real(t).Client(t)
	cfg := newConfig(t, rdb)
	inspector, err := worker.NewInspector(rdb, cfg)
	must(t, err)
	site := httptest.NewServer(inspector.Dashboard())
	t.Cleanup(site.Close)

	// No task waits and none was admitted, so only its breaker makes the key active.
	for calls := 0; ; calls++ {
		if calls == 50 {
			t.Fatal("the breaker did not open")
		}
		permit, err := cfg.Limiter.Wait(t.Context(), throttle.Need{Limit: "mail", Key: "acme"})
		must(t, err)
		resp, err := api.Client().Get(api.URL)
		must(t, err)
		_ = permit.Observe(t.Context(), resp) // the breaker's state is what is checked
		resp.Body.Close()
		permit.Done()
		states, err := cfg.Limiter.APIStates(t.Context())
		must(t, err)
		if len(states) > 0 {
			break
		}
	}
	page := browserAt(t, site.URL)
	page.awaitText("td.key", "acmeAPI failing")
	page.awaitText(".api.down .words", "HTTP 502: "+message)
	page.awaitText("b, img", "")
}

func number(text string) int {
	n, _ := strconv.Atoi(strings.NewReplacer(",", "", "/s", "").Replace(text))
	return n
}

type payload struct{ Tenant, Plan, Secret string }

// newConfig allows each tenant 5 tasks a second. Each config has a limiter of its own, as each process would.
func newConfig(t *testing.T, rdb *redis.Client) worker.Config {
	t.Helper()
	return newFleet(t, rdb, mailLimit(5), perTenant).cfg
}

func startWorker(t *testing.T, rdb *redis.Client) *worker.Server {
	t.Helper()
	return newFleet(t, rdb, mailLimit(5), perTenant).work(1, succeed)
}

func enqueue(t *testing.T, rdb *redis.Client, p payload, count int) {
	t.Helper()
	encoded, err := json.Marshal(p)
	must(t, err)
	client := asynq.NewClientFromRedisClient(rdb)
	for range count {
		_, err := client.Enqueue(asynq.NewTask("send", encoded))
		must(t, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
