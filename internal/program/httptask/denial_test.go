package httptask

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
)

// enqueueLines gives each task a URL that ends in its number.
func (r *rig) enqueueLines(n int) {
	for i := range n {
		r.payload = fmt.Sprintf(`{"n":%d}`, i)
		r.enqueue(0)
	}
}

func numberedTask(t *testing.T, api http.HandlerFunc) *Task {
	task := newTask(t, serve(t, api)+"/{{n}}")
	task.Limits = []Limit{{Name: "api"}}
	return task
}

func (r *rig) awaitEnded(tasks int) (queue *asynq.QueueInfo) {
	r.Helper()
	r.await("every task to end", func() bool {
		var err error
		queue, err = r.inspector.GetQueueInfo("default")
		r.check(err)
		return queue.Completed+queue.Archived == tasks
	})
	return queue
}

func TestARunOfDenialsHoldsTheBacklogUntilItIsMended(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusUnauthorized, http.StatusPaymentRequired} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			const tasks, slots = 100, 5
			var calls, denied atomic.Int32
			var mended atomic.Bool
			r := startSizedWorker(t, numberedTask(t, func(w http.ResponseWriter, _ *http.Request) {
				if calls.Add(1) > 20 && !mended.Load() {
					denied.Add(1)
					http.Error(w, "the key has expired", status)
				}
			}), slots, 1000)
			r.enqueueLines(tasks)
			state := r.awaitOpenBreaker()
			if state.Unauthorized != (status == 401) || state.OutOfCredit != (status == 402) || state.Message != "the key has expired" {
				t.Errorf("the API's state is %+v", state)
			}
			mended.Store(true)
			if queue := r.awaitEnded(tasks); queue.Archived != 0 || denied.Load() > 40 {
				t.Errorf("%d tasks failed, and %d calls were denied", queue.Archived, denied.Load())
			}
		})
	}
}

func TestTasksThatAloneAreDeniedFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		slots  int
		denied string
	}{
		"the first":                    {1, "/0/"},
		"the last":                     {1, "/19/"},
		"a few in a row":               {1, "/3/4/5/"},
		"some of those sent at a time": {20, "/2/7/8/19/"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startSizedWorker(t, numberedTask(t, func(w http.ResponseWriter, req *http.Request) {
				if strings.Contains(c.denied, req.URL.Path+"/") {
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				time.Sleep(20 * time.Millisecond) // so that denials come back first
			}), c.slots, 1000)
			r.enqueueLines(20)
			if got, want := r.awaitEnded(20).Archived, strings.Count(c.denied, "/")-1; got != want {
				t.Errorf("%d tasks failed, want %d", got, want)
			}
		})
	}
}

func TestUnderASlowLimitNoTaskIsTakenToBeDeniedAlone(t *testing.T) {
	t.Parallel()
	r := startSizedWorker(t, numberedTask(t, reply(401, "").ServeHTTP), 1, 1)
	r.enqueueLines(5)
	r.awaitOpenBreaker()
	queue, err := r.inspector.GetQueueInfo("default")
	if r.check(err); queue.Archived != 0 {
		t.Errorf("%d tasks failed", queue.Archived)
	}
}

func TestARevokedTokenHoldsOnlyItsTenant(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	task := numberedTask(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/revoked" && !mended.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	task.Limits[0].Key = "n"
	r := startWorker(t, task)
	enqueue := func(tenant string) {
		r.payload = fmt.Sprintf(`{"n":%q}`, tenant)
		for range 20 {
			r.enqueue(0)
		}
	}
	enqueue("revoked")
	r.await("the tenant to be held", func() bool {
		usage, err := r.limiter.Usage(r.Context(), "api", "revoked")
		r.check(err)
		return usage.API != nil && usage.API.Unauthorized && !usage.API.AllKeys
	})
	enqueue("good")
	if queue := r.awaitEnded(20); queue.Archived != 0 {
		t.Fatalf("%d tasks failed", queue.Archived)
	}
	mended.Store(true)
	if queue := r.awaitEnded(40); queue.Archived != 0 {
		t.Errorf("%d tasks failed", queue.Archived)
	}
}

func TestARefusedGrantIsHeldAsRefusedCredentials(t *testing.T) {
	t.Parallel()
	task, p := newOAuth2Task(t)
	var mended atomic.Bool
	task.Limits, task.OAuth2.TokenURL = []Limit{{Name: "api"}}, serve(t, func(w http.ResponseWriter, req *http.Request) {
		if mended.Load() {
			p.serveToken(w, req)
			return
		}
		reply(400, `{"error":"invalid_grant"}`).ServeHTTP(w, req)
	})
	r := startWorker(t, task)
	r.enqueueLines(20)
	if state := r.awaitOpenBreaker(); !state.Unauthorized || !strings.Contains(state.Message, "invalid_grant") {
		t.Errorf("the API's state is %+v", state)
	}
	mended.Store(true)
	if queue := r.awaitEnded(20); queue.Archived != 0 {
		t.Errorf("%d tasks failed", queue.Archived)
	}
}
