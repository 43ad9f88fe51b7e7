package main

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

// serveAPIBehind starts an API whose calls pass through a handler of the scenario's own.
func (t *trial) serveAPIBehind(cfg mockapi.Config, front http.HandlerFunc) {
	t.api = mockapi.New(cfg)
	t.apiServer = httptest.NewServer(front)
	t.spec.API = t.apiServer.URL
}

func measureDeadTenants(r *run) {
	for _, dead := range []int{3, 100} {
		r.besideDeadTenants(dead)
	}
}

// besideDeadTenants has one healthy tenant send a task every second, while the API fails every call of the others.
func (r *run) besideDeadTenants(dead int) {
	const healthy, each, longestWait = 0, 20, 2 * time.Second
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: sliding(5, time.Second)})
	defer t.close()
	// The trial's own API counts the failures. It is down for good, and the healthy tenant has another.
	up := mockapi.New(mockapi.Config{Latency: 20 * time.Millisecond})
	t.serveAPIBehind(mockapi.Config{}, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Get("key") == tenantKey(healthy) {
			up.ServeHTTP(w, req)
		} else {
			t.api.ServeHTTP(w, req)
		}
	})
	t.api.SetDown(true)
	t.enqueueEach(dead*each, func(id int) (*asynq.Task, []asynq.Option) { return newTask(1+id%dead, id), nil })
	t.startWorkers(fleetSize)
	t.awaitParked()

	sent := map[string]time.Time{}
	for range r.scaled(60, 5) {
		t.sleep(time.Second)
		sent[strconv.Itoa(t.enqueued)] = time.Now()
		t.enqueueEach(1, func(id int) (*asynq.Task, []asynq.Option) { return newTask(healthy, id), nil })
	}
	t.sleep(longestWait)
	ended := time.Now()
	o := t.finish()

	started := map[string]time.Time{}
	for _, s := range o.Starts {
		started[s.ID] = s.At
	}
	var waited time.Duration
	for id, at := range sent {
		waited = max(waited, cmp.Or(started[id], ended).Sub(at))
	}
	r.add(textf("A healthy tenant beside %d that always get 502: tasks run, longest wait", dead),
		textf("%d of %d, %s (%d calls failed)", o.Ran, len(sent), millis(waited), o.api.Failed), "",
		"90%, within 2 s", float64(o.Ran) >= 0.9*float64(len(sent)) && waited <= longestWait)
}

// measureSharedHiddenLimit has many tenants, each far under its own rate, at an API that allows less than they share.
// It ignores -scale for the time to learn, since the target is for that.
func measureSharedHiddenLimit(r *run) {
	const tenants, declared, allowed, learning = 200, 100, 40, 20 * time.Second
	judged := time.Duration(r.scaled(40, 5)) * time.Second
	shared := sliding(declared, time.Second)
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: sliding(5, time.Second), Shared: &shared})
	defer t.close()
	cfg := mockapi.Config{Window: mockapi.Sliding, Count: allowed, Per: time.Second, Latency: 20 * time.Millisecond, Bare: true}
	t.serveAPIBehind(cfg, func(w http.ResponseWriter, req *http.Request) {
		req.URL.RawQuery = "" // with no key, all calls count together
		t.api.ServeHTTP(w, req)
	})
	t.enqueue(2*allowed*int((learning+judged).Seconds()), tenants)
	t.startWorkers(fleetSize)
	check(t.api.Await(t.ctx, 1))
	from := t.api.Calls()[0].At.Add(learning)
	t.sleep(time.Until(from.Add(judged)))
	t.finish()

	calls := startsBetween(t.api.Calls(), from, from.Add(judged))
	accepted := len(mockapi.Accepted(calls))
	used, refused := float64(accepted)/(allowed*judged.Seconds()), float64(len(calls)-accepted)/float64(max(len(calls), 1))
	r.add(textf("%d tenants of 5/s share a declared %d/s; the API allows %d/s in all, after the first 20 s", tenants, declared, allowed),
		percent(used)+" used, "+percent(refused)+" refused", "", "80% used, under 5% refused", used >= 0.8 && refused < 0.05)
}
