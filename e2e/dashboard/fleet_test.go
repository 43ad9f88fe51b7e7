package dashboard

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var perTenant = worker.Rule{Limit: "mail", Key: tenantOf}

func tenantOf(task *asynq.Task) (string, error) {
	var p payload
	err := json.Unmarshal(task.Payload(), &p)
	return p.Tenant, err
}

func succeed(context.Context, *asynq.Task) error { return nil }

func mailLimit(perSecond int64) map[string]throttle.Limit {
	return map[string]throttle.Limit{"mail": {Rates: []throttle.Rate{{Count: perSecond, Per: time.Second}}}}
}

// A fleet is real workers on a real Redis, and their dashboard.
type fleet struct {
	t         *testing.T
	rdb       *redis.Client
	cfg       worker.Config
	inspector *worker.Inspector
}

// newFleet puts tasks of the type "send" under the rules.
func newFleet(t *testing.T, rdb *redis.Client, limits map[string]throttle.Limit, rules ...worker.Rule) *fleet {
	t.Helper()
	logger := slog.New(slog.DiscardHandler)
	limiter, err := throttle.New(rdb, throttle.Config{Limits: limits, Logger: logger})
	must(t, err)
	t.Cleanup(limiter.Close)
	f := &fleet{t: t, rdb: rdb, cfg: worker.Config{Limiter: limiter, Logger: logger}}
	if len(rules) > 0 {
		f.cfg.Tasks = worker.Rules{"send": rules}
	}
	f.inspector, err = worker.NewInspector(rdb, f.cfg)
	must(t, err)
	return f
}

func (f *fleet) work(slots int, handler asynq.HandlerFunc) *worker.Server {
	f.t.Helper()
	server, err := worker.NewServer(f.rdb, asynq.Config{Concurrency: slots}, f.cfg)
	must(f.t, err)
	must(f.t, server.Start(handler))
	f.t.Cleanup(server.Shutdown)
	return server
}

func (f *fleet) open() browser {
	site := httptest.NewServer(f.inspector.Dashboard())
	f.t.Cleanup(site.Close)
	return browserAt(f.t, site.URL)
}
