package worker_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func ExampleInspector() {
	store, err := embedded.Start() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	rdb := redis.NewClient(store.Options())
	defer rdb.Close()
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{
		"mail": {Rates: []throttle.Rate{{Count: 10, Per: time.Hour}}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	rules := worker.Rules{"mail:send": {{Limit: "mail"}}}

	ctx := context.Background()
	client, err := scheduler.NewClient(rdb, scheduler.Config{Limiter: limiter, Tasks: rules})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.EnqueueBatch(ctx, scheduler.Batch{ID: "news", Tasks: func(yield func(*asynq.Task, error) bool) {
		for i := 0; i < 50 && yield(asynq.NewTask("mail:send", nil), nil); i++ {
		}
	}})
	if err != nil {
		log.Fatal(err)
	}

	inspector, err := worker.NewInspector(rdb, worker.Config{Limiter: limiter, Tasks: rules})
	if err != nil {
		log.Fatal(err)
	}
	status, err := inspector.Status(ctx, worker.StatusQuery{})
	if err != nil {
		log.Fatal(err)
	}
	for _, limit := range status.Limits {
		fmt.Println(limit.Name, "holds", limit.Waiting, "for", limit.ExpectedDrain.Sub(status.Now).Round(time.Hour))
	}

	task, err := inspector.Task(ctx, scheduler.BatchTaskID("news", 24))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("number", task.Place, "at", task.Limit, "starts in", task.ExpectedStart.Sub(task.Now).Round(time.Hour))

	mux := http.NewServeMux()
	mux.Handle("/admin/sluice", inspector.Dashboard())
	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/admin/sluice", nil))
	fmt.Println("dashboard:", page.Code, page.Header().Get("Content-Type"))
	// Output:
	// mail holds 50 for 4h0m0s
	// number 25 at mail starts in 2h0m0s
	// dashboard: 200 text/html; charset=utf-8
}
