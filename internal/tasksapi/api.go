// Package tasksapi lets any language submit, read and cancel tasks by HTTP. docs/openapi.yaml describes it.
// It keeps no record of its own: a task's state and reply are read from where asynq has the task.
package tasksapi

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/token"
	"github.com/sluice/sluice/scheduler"
)

const (
	tasksPath = "/v1/tasks"
	// redisTimeout is how long a request waits for Redis before it gets a 503.
	redisTimeout = 2 * time.Second
)

// Config is for [Handler]. Only Accept may be nil.
type Config struct {
	Token string
	Redis redis.UniversalClient
	// Workers is what the workers go by. Its Tasks are the types that may be submitted.
	Workers scheduler.Config
	// Accept gives a task's options, or refuses it.
	Accept func(*asynq.Task) ([]asynq.Option, error)
	// ExpectedStarts gives a time for each ID, which is zero if none can be told.
	ExpectedStarts func(ctx context.Context, ids []string) ([]time.Time, error)
}

type api struct {
	Config
	limiter    *admit.Limiter
	policies   rules.Policies
	client     *scheduler.Client
	propagator propagation.TextMapPropagator
	store      *store
	watcher    watcher
	starts     batcher[string, time.Time]
	outageLog  rate.Sometimes

	mu        sync.Mutex
	shutdowns map[*http.Server]context.Context
}

// Handler makes no Redis call. It needs no closing, since it has goroutines only while it has requests.
func Handler(cfg Config) (http.Handler, error) {
	limiter := admit.Of(cfg.Workers.Limiter)
	a := &api{
		Config: cfg, limiter: limiter, propagator: cfg.Workers.Propagator, store: newStore(cfg.Redis, limiter.Space()),
		shutdowns: map[*http.Server]context.Context{}, starts: batcher[string, time.Time]{send: cfg.ExpectedStarts}, outageLog: rate.Sometimes{Interval: time.Minute},
	}
	if a.propagator == nil {
		a.propagator = otel.GetTextMapPropagator()
	}
	var err error
	if a.policies, err = rules.CheckPolicies(cfg.Workers.Policies); err != nil {
		return nil, err
	}
	if a.client, err = scheduler.NewClient(a.store.rdb, cfg.Workers); err != nil {
		return nil, err
	}
	return token.Require(a, cfg.Token), nil
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := a.route(w, r)
	if err == nil {
		return
	}
	p, isProblem := errors.AsType[*problem.Problem](err)
	if !isProblem {
		// The cause may name hosts and users, so only the log has it.
		p = &problem.Problem{
			Status: http.StatusServiceUnavailable, RetryAfter: time.Second,
			Detail: "Redis is away or full; try again, and give a task an id so that it cannot be taken twice",
		}
		if r.Context().Err() == nil {
			a.outageLog.Do(func() {
				a.Workers.Logger.Warn("the tasks API cannot use Redis", "error", err)
			})
		}
	}
	p.Write(w)
}

// route uses no ServeMux, which would redirect an ID with "//" in it, and whose errors are plain text.
func (a *api) route(w http.ResponseWriter, r *http.Request) error {
	id, _ := strings.CutPrefix(r.URL.Path, tasksPath+"/")
	switch {
	case r.URL.Path == tasksPath && r.Method == http.MethodPost:
		return a.submit(w, r)
	case r.URL.Path == tasksPath:
		return notAllowed(w, "POST")
	case id == r.URL.Path || id == "":
		return &problem.Problem{Status: http.StatusNotFound, Detail: "the tasks API has only " + tasksPath + " and " + tasksPath + "/ID"}
	case r.Method == http.MethodGet:
		return a.read(w, r, id)
	case r.Method == http.MethodDelete:
		return a.cancel(w, r, id)
	}
	return notAllowed(w, "GET, DELETE")
}

func notAllowed(w http.ResponseWriter, methods string) error {
	w.Header().Set("Allow", methods)
	return &problem.Problem{Status: http.StatusMethodNotAllowed, Detail: "this path takes only " + methods}
}
