package main

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func (s *site) awaitStatus(what string, holds func(worker.Status) bool) (status worker.Status) {
	s.Helper()
	s.await(what, func() bool {
		status = decode[worker.Status](s, s.start("status --json").exits(0))
		return holds(status)
	})
	return status
}

func TestOutageIsShownWithNoFinishTime(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	api.SetDown(true)
	// The second limit could tell a time by itself, but must not.
	s := newSite(t, shared+`
limits: {api: {rate: 20/s}, daily: {rate: 1000/day}}
tasks: {call: {url: "${API}", limits: [{name: daily}, {name: api, pushback: true}]}}`, api)
	s.pipe(numbered(200), "enqueue --task call --id b -").exits(0)
	s.start("run")
	s.awaitStatus("an open breaker", func(status worker.Status) bool {
		return slices.ContainsFunc(status.APIs, func(api throttle.APIState) bool { return !api.DownSince.IsZero() })
	})
	status := decode[worker.Status](t, s.start("status --json").exits(0))
	for _, limit := range status.Limits {
		if limit.Waiting == 0 || !limit.ExpectedDrain.IsZero() {
			t.Errorf("limit %s: %+v", limit.Name, limit.Backlog)
		}
	}
	if batch := status.Batches[0]; batch.API == nil || batch.API.Status != http.StatusBadGateway || !batch.ExpectedFinish.IsZero() {
		t.Errorf("the batch is %+v", batch)
	}
	s.start("status").exits(0, "down for", "probe", "HTTP 502", "the service is unavailable", "held: the API is down")
	var said string
	for line := 199; line > 189 && !strings.Contains(said, "waiting\n"); line-- { // any one task may have gone as a probe by now
		said = s.start(fmt.Sprint("status --task batch:b:", line)).exits(0)
	}
	for _, want := range []string{"an outage at limit api", "HTTP 502", "Expected start  unknown"} {
		if !strings.Contains(said, want) {
			t.Errorf("%q is not in\n%s", want, said)
		}
	}
	s.start("batches show b").exits(0, "the API is down since", "HTTP 502")
}

func TestLearntRateIsShownUntilReset(t *testing.T) {
	api := mockapi.New(mockapi.Config{Window: mockapi.Sliding, Count: 3, Per: time.Second, Bare: true})
	s := newSite(t, shared+limited("{rate: 100/s}"), api)
	p := s.pipe(numbered(2000), "batch --task call -")
	s.await("the learnt rate in the progress", func() bool { return strings.Contains(p.stderr.String(), "finished, paced at ") })
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
	s.start("status").exits(0, "paced at ", "HTTP 429")
	s.start("limit reset api").exits(0)
	if got := s.start("status").exits(0); strings.Contains(got, "slowed") {
		t.Errorf("after a reset:\n%s", got)
	}
}

func TestBatchSaysThatCreditHasRunOut(t *testing.T) {
	s := newSite(t, limited("{rate: 100/s}"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"error":{"code":"insufficient_quota","message":"No credit is left."}}`)
	}))
	p := s.pipe("{\"id\":1}", "batch --task call -")
	s.await("the hold in the progress", func() bool {
		return strings.Contains(p.stderr.String(), "0 of 1 finished, held: the API is out of credit\n")
	})
	if said := p.stderr.String(); !strings.Contains(said, "HTTP 429: No credit is left.") {
		t.Errorf("the API's message is not in\n%s", said)
	}
}

func TestOutageOfAWholeLimitIsShownForKeysThatWereNeverTried(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	api.SetDown(true)
	s := newSite(t, shared+`
concurrency: 2
limits: {api: {rate: 20/s}}
tasks: {call: {url: "${API}", limits: {name: api, key: id}}}`, api)
	s.pipe(numbered(200), "enqueue --task call --id b -").exits(0)
	p := s.start("run")
	s.awaitStatus("the limit's breaker", func(status worker.Status) bool { return len(status.APIs) > 0 && status.APIs[0].AllKeys })
	p.signal(os.Interrupt).exits(0)
	if batch := s.batch("b"); batch.API == nil || !batch.API.AllKeys || !batch.ExpectedFinish.IsZero() {
		t.Errorf("the batch is %+v", batch)
	}
	// Lanes take turns in no promised order, so the task is any that still waits.
	status := decode[worker.Status](t, s.start("status --json").exits(0))
	index := decode[int](t, status.Limits[0].Keys[0].Key) - 1
	s.start(fmt.Sprint("status --task batch:b:", index)).exits(0, "an outage at limit api", "HTTP 502", "Expected start  unknown")
}
