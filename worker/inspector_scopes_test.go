package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestStatusAndTheLogNameTheScopeThatIsHeld(t *testing.T) {
	t.Parallel()
	const tenants, tasksEach = 10, 24
	failsIf := func(fails bool, status int) int {
		if fails {
			return status
		}
		return http.StatusOK
	}
	for name, c := range map[string]struct {
		answer func(tenant, taskType string) int
		says   []string
		never  string
	}{
		"some keys": {
			func(tenant, _ string) int { return failsIf(tenant >= "t8", http.StatusBadGateway) },
			[]string{"which is failing.", "failing for 2 of at least 10 keys of limit api", "an outage at limit api, key t", "the API is failing for one key"},
			"down",
		},
		"one type": {
			func(_, taskType string) int { return failsIf(taskType == "sync", http.StatusBadGateway) },
			[]string{"behind limit api, type sync, which is failing.", "(all), type sync", "an outage at limit api, type sync", "failing for one task type"},
			"down",
		},
		"a whole limit": {
			func(string, string) int { return http.StatusBadGateway },
			[]string{"behind limit api, which is down.", "an outage at limit api\n", "failing for several keys in a row; holding all keys"},
			"are not held",
		},
		"a whole limit that refuses": {
			func(string, string) int { return http.StatusTooManyRequests },
			[]string{"behind limit api, which is refusing every call.", "the API is refusing every call for several keys in a row"},
			"down",
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, perSecond(4))
			f.rules["sync"] = f.rules["call"]
			for i := range tenants * tasksEach {
				taskType := []string{"call", "sync"}[i/tenants%2]
				f.enqueue(1, taskType, fmt.Sprint("t", i%tenants), asynq.MaxRetry(0))
			}
			f.handle = func(ctx context.Context, task *asynq.Task) error {
				status := c.answer(string(task.Payload()), task.Type())
				reply := &http.Response{StatusCode: status}
				if status == http.StatusTooManyRequests {
					reply.Header = http.Header{"Retry-After": {"60"}}
				}
				err := worker.Observe(ctx, reply)
				if err == nil && status != http.StatusOK {
					return errors.New(http.StatusText(status))
				}
				return err
			}
			said := f.saidAfter(12500 * time.Millisecond)
			for _, want := range c.says {
				if !strings.Contains(said, want) {
					t.Errorf("%q is not in\n%s", want, said)
				}
			}
			if strings.Contains(said, c.never) {
				t.Errorf("%q is in\n%s", c.never, said)
			}
		})
	}
}

func TestStatusSaysThatATaskWaitsAlone(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(10))
		refused := f.enqueue(1, "call", "a")[0]
		f.enqueue(40, "call", "a")
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			if id, _ := asynq.GetTaskID(ctx); id == refused {
				return worker.Observe(ctx, &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"5"}}})
			}
			return worker.Observe(ctx, &http.Response{StatusCode: http.StatusOK})
		}
		said := f.saidAfter(40 * time.Second)
		if !strings.Contains(said, "1 task waits alone") || !strings.Contains(said, "a wait of its own") {
			t.Errorf("got\n%s", said)
		}
	})
}

func TestStatusGoesByTheRateThatAllKeysShare(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tenants, tasks, allowed = 30, 600, 10
		f := newSimulatedFleet(t, perSecond(2))
		for i := range tasks {
			f.enqueue(1, "call", fmt.Sprint("t", i%tenants))
		}
		var mu sync.Mutex
		calls := map[int64]int{}
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			mu.Lock()
			calls[time.Now().Unix()]++
			status := http.StatusOK
			if calls[time.Now().Unix()] > allowed {
				status = http.StatusTooManyRequests
			}
			mu.Unlock()
			return worker.Observe(ctx, &http.Response{StatusCode: status})
		}
		said := f.saidAfter(20 * time.Second)
		if !strings.Contains(said, "wait for the learnt rate of limit api.\n") || !strings.Contains(said, "declared rate for all keys") {
			t.Errorf("got\n%s", said)
		}
		mu.Lock()
		defer mu.Unlock()
		var late int
		for second, count := range calls {
			if time.Now().Unix()-second <= 10 {
				late += count
			}
		}
		if late > 12*allowed {
			t.Errorf("%d calls in the last ten seconds, of which the API allowed %d", late, 10*allowed)
		}
	})
}

// saidAfter runs a worker for a time, and gives the status, that of one waiting task, and the limiter's log.
func (f *fleet) saidAfter(d time.Duration) string {
	var said lockedLog
	limiter, err := throttle.New(f.workerRedis, throttle.Config{Limits: f.limits, Logger: slog.New(slog.NewTextHandler(&said, nil))})
	f.check(err)
	f.t.Cleanup(limiter.Close)
	f.startWith(limiter)
	time.Sleep(d)
	inspector, err := worker.NewInspector(f.workerRedis, worker.Config{Limiter: f.limiter(), Tasks: f.rules})
	f.check(err)
	status, err := inspector.Status(f.t.Context(), worker.StatusQuery{})
	f.check(err)
	f.check(statusview.Print(&said, status))
	for listed, err := range inspector.Tasks(f.t.Context(), worker.TaskFilter{State: "waiting"}) {
		f.check(err)
		task, err := inspector.Task(f.t.Context(), listed.ID)
		f.check(errors.Join(err, statusview.PrintTask(&said, task)))
		if task.State == "waiting" {
			break
		}
	}
	return said.String()
}
