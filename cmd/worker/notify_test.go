package main

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/scheduler"
)

const notifying = shared + `
tasks:
  call: {url: "${API}/call/{{id}}", limits: []}
  tell: {url: "${API}/tell", limits: []}
  slow: {url: "${API}/tell", limits: [], queue: slow}
  greet: {url: "${API}/tell/{{user}}", limits: []}
schedules:
  one: {cron: "@yearly", task: call, payload: {id: 1}, notify: tell}
  many: {cron: "@yearly", task: call, file: in.jsonl, notify: tell}`

// A hook is an API that refuses the payload with the id 2, and keeps the summaries that it is told.
type hook struct {
	mu   sync.Mutex
	told []scheduler.Summary
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var summary scheduler.Summary
	switch body, _ := io.ReadAll(r.Body); {
	case r.URL.Path == "/call/2":
		w.WriteHeader(http.StatusNotFound)
	case r.URL.Path == "/tell" && json.Unmarshal(body, &summary) == nil:
		h.mu.Lock()
		defer h.mu.Unlock()
		h.told = append(h.told, summary)
	}
}

func (h *hook) summaries() []scheduler.Summary {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.told)
}

func TestEachBatchAndRunEnqueuesOneTaskWithItsCounts(t *testing.T) {
	api := &hook{}
	s := newSite(t, notifying, api)
	s.write("in.jsonl", numbered(3))
	s.start("check").exits(0, "enqueues tell when a run ends")
	s.start("run")
	s.start("run")
	for i, step := range []struct {
		command string
		want    scheduler.Summary
	}{
		{"enqueue --task call --id b --notify tell in.jsonl", scheduler.Summary{ID: "b", State: "failed", Total: 3, Done: 2, Failed: 1}},
		{"enqueue --task call --id empty --notify tell -", scheduler.Summary{ID: "empty", State: "done"}},
		{"schedules run one", scheduler.Summary{ID: "one", Schedule: "one", State: "done", Total: 1, Done: 1}},
		{"schedules run many", scheduler.Summary{ID: "many", Schedule: "many", State: "failed", Total: 3, Done: 2, Failed: 1}},
	} {
		s.start(step.command).exits(0)
		s.await("the end of "+step.command, func() bool { return len(api.summaries()) > i })
		got := api.summaries()[i]
		if strings.Contains(got.Error, "404") != (step.want.Failed > 0) {
			t.Errorf("%s: the error is %q", step.command, got.Error)
		}
		got.ID, _, _ = strings.Cut(got.ID, "@")
		if got.Error = ""; got != step.want {
			t.Errorf("%s: told %+v, want %+v", step.command, got, step.want)
		}
		if i == 0 { // a second task for this batch would take the place of the next one's
			s.start(step.command).exits(0)
			s.start("batches retry b").exits(0)
			s.await("a second end", func() bool { return s.batch("b").Failed == 1 })
		}
	}
	if told := api.summaries(); len(told) != 4 {
		t.Errorf("told %+v", told)
	}
}

func TestAnEnqueueThatCannotNotifyEnqueuesNothing(t *testing.T) {
	s := newSite(t, notifying, nil)
	for notify, says := range map[string]string{"tel": `no task "tel"`, "": `no task ""`, "slow": `give it the queue of "call"`, "greet": `"user" is missing`} {
		s.pipe(numbered(1), "enqueue --task call --id b --notify="+notify+" -").exits(1, "--notify", says)
	}
	s.start("batches show b").exits(1)
}
