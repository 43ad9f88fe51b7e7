package sdk

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// rig is a mock API, a client for it behind a Transport, and a worker with one
// slot. Its tasks share a limit named "api", and each has a name as its ID and payload.
type rig struct {
	*testing.T
	url       string
	http      *http.Client
	rdb       *redis.Client
	limiter   *throttle.Limiter
	inspector *asynq.Inspector

	mu    sync.Mutex
	calls []time.Time
	runs  map[string]int // finished runs of each task's handler
}

// newRig numbers the calls to its API from 1.
func newRig(t *testing.T, api func(call int, w http.ResponseWriter, req *http.Request)) *rig {
	t.Parallel()
	r := &rig{T: t, rdb: redistest.Client(t), runs: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		r.calls = append(r.calls, time.Now())
		call := len(r.calls)
		r.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		api(call, w, req)
	}))
	t.Cleanup(server.Close)
	var err error
	r.limiter, err = throttle.New(r.rdb, throttle.Config{Limits: map[string]throttle.Limit{
		"api": {Rates: []throttle.Rate{{Count: 100, Per: time.Second}}},
	}})
	r.check(err)
	t.Cleanup(r.limiter.Close)
	r.url, r.inspector = server.URL+"/", asynq.NewInspectorFromRedisClient(r.rdb)
	r.http = &http.Client{Transport: &throttle.Transport{Limiter: r.limiter}}
	return r
}

func respond(w http.ResponseWriter, status int, body string) {
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) work(handle func(ctx context.Context, name string) error) {
	server, err := worker.NewServer(r.rdb, asynq.Config{Concurrency: 1, LogLevel: asynq.FatalLevel},
		worker.Config{Limiter: r.limiter, Tasks: worker.Rules{"call": {{Limit: "api"}}}})
	r.check(err)
	r.check(server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		name := string(task.Payload())
		err := handle(ctx, name)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.runs[name]++
		return err
	})))
	r.Cleanup(server.Shutdown)
}

func (r *rig) enqueue(retries int, names ...string) {
	for _, name := range names {
		_, err := asynq.NewClientFromRedisClient(r.rdb).Enqueue(asynq.NewTask("call", []byte(name)),
			asynq.TaskID(name), asynq.MaxRetry(retries), asynq.Retention(time.Hour))
		r.check(err)
	}
}

// await waits until a task has run and is in the given state, having spent no retry.
func (r *rig) await(name string, want asynq.TaskState) *asynq.TaskInfo {
	r.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
		r.mu.Lock()
		ran := r.runs[name] > 0
		r.mu.Unlock()
		info, err := r.inspector.GetTaskInfo("default", name)
		r.check(err)
		if ran && info.State == want && info.Retried == 0 {
			return info
		}
		if info.State == asynq.TaskStateArchived && want != asynq.TaskStateArchived || info.Retried > 0 || time.Now().After(giveUp) {
			r.Fatalf("task %s is %v after %d retries (%s), want %v after none", name, info.State, info.Retried, info.LastErr, want)
		}
	}
}

// wantCalls gives the times of the calls that reached the API.
func (r *rig) wantCalls(count int) []time.Time {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.calls) != count {
		r.Fatalf("the API got %d calls, want %d", len(r.calls), count)
	}
	return r.calls
}

func (r *rig) usage() throttle.Usage {
	usage, err := r.limiter.Usage(r.Context(), "api", "")
	r.check(err)
	return usage
}
