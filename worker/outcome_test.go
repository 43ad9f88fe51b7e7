package worker_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// countsBy gives a counter's series that are above zero, by the values of some labels.
func (w *traced) countsBy(name string, labels ...attribute.Key) map[string]int64 {
	var collected metricdata.ResourceMetrics
	if err := w.metrics.Collect(w.t.Context(), &collected); err != nil {
		w.t.Fatal(err)
	}
	counts := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			sum, _ := m.Data.(metricdata.Sum[int64])
			for _, point := range sum.DataPoints {
				var values []string
				for _, label := range labels {
					value, _ := point.Attributes.Value(label)
					values = append(values, value.AsString())
				}
				if m.Name == name && point.Value > 0 {
					counts[strings.Join(values, " ")] += point.Value
				}
			}
		}
	}
	return counts
}

func TestEachAttemptHasOneOutcome(t *testing.T) {
	t.Parallel()
	handler := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		switch task.Type() {
		case "send":
			return nil
		case "skip":
			return asynq.SkipRetry
		case "revoke":
			return asynq.RevokeTask
		case "panic":
			panic("broken")
		case "slow":
			<-ctx.Done()
			return ctx.Err()
		}
		return errors.New("broken")
	})
	for name, start := range map[string]func(*traced) (stop func()){
		"server": func(w *traced) func() { return w.start(handler).Shutdown },
		"middleware": func(w *traced) func() {
			limited, err := worker.Middleware(w.cfg)
			server := asynq.NewServerFromRedisClient(w.rdb, worker.Adapt(asynq.Config{Concurrency: 4, LogLevel: asynq.FatalLevel}))
			if err = errors.Join(err, server.Start(limited(handler))); err != nil {
				w.t.Fatal(err)
			}
			return server.Shutdown
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			w := tracedOn(t, simulatedRedis(t))
			for _, taskType := range strings.Fields("send send send skip revoke panic slow last again") {
				retries := map[string]int{"send": 5, "skip": 5, "again": 5}[taskType]
				timeout := map[string]time.Duration{"slow": 2 * time.Second}[taskType]
				task := asynq.NewTask(taskType, []byte(tracedPayload), asynq.MaxRetry(retries), asynq.Timeout(timeout))
				if _, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(task); err != nil {
					t.Fatal(err)
				}
			}
			stop := start(w)
			w.await("nine outcomes", func() bool { return w.total("sluice.task.outcomes") >= 9 })
			stop()
			got := w.countsBy("sluice.task.outcomes", "sluice.task.type", "sluice.outcome")
			want := map[string]int64{"send done": 3, "skip failed": 1, "revoke revoked": 1, "panic failed": 1, "slow failed": 1, "last failed": 1, "again retry": 1}
			if !maps.Equal(got, want) {
				t.Errorf("outcomes %v, want %v", got, want)
			}
		})
	}
}

func TestATransportCountsCallsUnderTheirLimit(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, err := strconv.Atoi(r.URL.Path[1:])
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Connection", "close")
		w.WriteHeader(status)
	}))
	defer api.Close()
	w := tracedWorker(t)
	client := http.Client{Transport: &throttle.Transport{Limiter: w.cfg.Limiter}}
	for _, path := range []string{"200", "404", "503", "cut"} {
		task := asynq.NewTask("send", []byte(`{"tenant":"`+path+`"}`), asynq.MaxRetry(0))
		if _, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(task); err != nil {
			t.Fatal(err)
		}
	}
	w.start(func(ctx context.Context, task *asynq.Task) error {
		path, _ := watchedTenant(task)
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, api.URL+"/"+path, nil)
		if resp, err := client.Do(req); err == nil {
			resp.Body.Close()
		}
		return asynq.SkipRetry
	})
	w.await("four calls", func() bool { return w.total("sluice.api.duration") >= 4 })
	got := w.countsBy("sluice.api.replies", "sluice.limit", "sluice.status_class")
	if want := map[string]int64{"mail 2xx": 1, "mail 4xx": 1, "mail 5xx": 1, "mail none": 1}; !maps.Equal(got, want) {
		t.Errorf("replies %v, want %v", got, want)
	}
}
