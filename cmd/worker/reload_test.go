package main

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/worker"
)

func (s *site) awaitLog(p *process, text string, times int) {
	s.Helper()
	s.await(text, func() bool { return strings.Count(p.stderr.String(), text) >= times })
}

// reload gives a worker a new config, and waits until it has taken or refused it.
func (s *site) reload(p *process, config string) {
	s.Helper()
	s.awaitLog(p, "working", 1)
	before := strings.Count(p.stderr.String(), "reloaded")
	s.write("c.yaml", config)
	s.awaitLog(p.signal(syscall.SIGHUP), "reloaded", before+1)
}

func (s *site) awaitUnknown(taskType string, waiting int64) {
	s.Helper()
	s.awaitStatus(fmt.Sprint(waiting, " tasks of an unknown type"), func(status worker.Status) bool {
		return slices.Equal(status.UnknownTypes, []worker.UnknownType{{Type: taskType, Waiting: waiting}})
	})
}

// finishedWithNoFailure is for a batch whose tasks have no retries, so that any failure is final.
func (s *site) finishedWithNoFailure(api *mockapi.API, id string, n int) {
	s.Helper()
	s.await("the end of the batch", func() bool { return s.batch(id).Ended })
	if batch := s.batch(id); int(batch.Done) != n {
		s.Errorf("the batch is %+v", batch)
	}
	s.calledOnceEach(api, n)
}

// unretried is a config whose one task, call, has no retries.
func unretried(limit string) string {
	return shared + "limits: {api: " + limit + "}\ntasks: {call: {url: '${API}/?id={{id}}', limits: api, retries: 0}}\n"
}

const otherTask = shared + "tasks: {other: {url: '${API}'}}\n"

func TestReloadsUnderLoadLoseNothingAndKeepTheLimit(t *testing.T) {
	// The API would refuse calls if a reload reset the count. Its latency keeps calls in progress at each one.
	api := mockapi.New(mockapi.Config{Window: mockapi.Sliding, Count: 300, Per: time.Hour, Latency: 100 * time.Millisecond})
	s := newSite(t, unretried("{rate: [100/s, 300/h]}"), api)
	s.pipe(numbered(400), "enqueue --task call --id b -").exits(0)
	p := s.start("run")
	for i := range 10 {
		s.awaitCalls(api, 30*i)
		s.reload(p, unretried(fmt.Sprintf("{rate: [%d/s, 300/h], concurrency: %d}", 100+i, 10+i)))
	}
	s.awaitCalls(api, 300)
	s.reload(p, unretried("{rate: 300/h}"))
	s.await("300 done", func() bool { return s.batch("b").Done == 300 })
	api.SetCount(400)
	s.reload(p, unretried("{rate: 400/h}"))
	s.finishedWithNoFailure(api, "b", 400)
	if calls := len(api.Calls()); calls != 400 {
		t.Errorf("the API refused %d calls", calls-400)
	}
	p.signal(syscall.SIGTERM).exits(0)
}

func TestABadConfigLeavesTheOldOneInForce(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, unretried("{rate: 5/h}"), api)
	p := s.start("run")
	for _, bad := range []string{unretried("{rat: 9/h}"), shared + "limits: {api: {rate: 9/h}}", "tasks: [", ""} {
		s.reload(p, bad)
	}
	s.write("c.yaml", unretried("{rate: 5/h}"))
	s.pipe(numbered(9), "enqueue --task call --id b -").exits(0)
	s.awaitStatus("four parked tasks", func(status worker.Status) bool { return status.Limits[0].Waiting == 4 })
	s.awaitCalls(api, 5)
	p.signal(syscall.SIGTERM).exits(0, "the old one stays in force", "c.yaml:2: limits.api.rat: unknown key", "at least one task type")
	s.calledOnceEach(api, 5)
	if strings.Contains(p.stderr.String(), "reloaded the config") {
		t.Error("a bad config was taken")
	}
}

func TestAReloadNamesWhatNeedsARestart(t *testing.T) {
	s := newSite(t, unretried("{rate: 5/h}"), nil)
	p := s.start("run")
	s.reload(p, unretried("{rate: 6/h}"))
	s.reload(p, unretried("{rate: 6/h}")+"concurrency: 3\nprefix: other\n")
	s.reload(p, unretried("{rate: 6/h}")+"concurrency: 3\n")
	p.signal(syscall.SIGTERM).exits(0, "settings=concurrency,prefix\n", "settings=concurrency\n")
	if warnings := strings.Count(p.stderr.String(), "until a restart"); warnings != 2 {
		t.Errorf("%d warnings, want 2", warnings)
	}
}

func TestTasksFollowAReloadThatRemovesWhatTheyWaitFor(t *testing.T) {
	const unlimited = shared + "tasks: {call: {url: '${API}/?id={{id}}'}}\n"
	for name, change := range map[string]func(*site, *process){
		"the limit is removed": func(s *site, p *process) { s.reload(p, unlimited) },
		"the limit is renamed": func(s *site, p *process) {
			s.reload(p, strings.ReplaceAll(unretried("{rate: 500/s}"), "api", "renamed"))
		},
		"the type is removed, and comes back": func(s *site, p *process) {
			s.reload(p, otherTask)
			s.awaitUnknown("call", 195)
			s.reload(p, unretried("{rate: 200/h}"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			api := mockapi.New(mockapi.Config{})
			s := newSite(t, unretried("{rate: 5/h}"), api)
			s.pipe(numbered(200), "enqueue --task call --id b -").exits(0)
			p := s.start("run")
			s.awaitStatus("a backlog", func(status worker.Status) bool { return status.Limits[0].Waiting == 195 })
			change(s, p)
			s.finishedWithNoFailure(api, "b", 200)
		})
	}
}

func TestAReloadChangesSchedules(t *testing.T) {
	scheduled := func(name string) string {
		return unretried("{rate: 100/s}") + "schedules: {" + name + ": {cron: '* * * * * *', task: call, overlap: allow, payload: {id: " + name + "}}}\n"
	}
	api := mockapi.New(mockapi.Config{})
	runs := func(name string) int {
		return len(slices.DeleteFunc(api.Calls(), func(call mockapi.Call) bool { return call.ID != name }))
	}
	s := newSite(t, scheduled("first"), api)
	p := s.start("run")
	s.awaitCalls(api, 1)
	for runs("first") < 3 {
		s.reload(p, scheduled("first"))
	}
	s.reload(p, scheduled("second"))
	s.await("the new schedule", func() bool { return runs("second") >= 2 })
	before := runs("first")
	s.await("more of it", func() bool { return runs("second") >= 4 })
	if runs("first") != before {
		t.Error("the old schedule still runs")
	}
	if p.signal(syscall.SIGTERM).exits(0); strings.Contains(p.stderr.String(), "missed") {
		t.Error("a reload missed a tick")
	}
}

func TestARollingDeployFailsNoTaskOfANewType(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, unretried("{rate: 500/s}"), api)
	s.write("old.yaml", otherTask)
	old := s.start("run --config old.yaml")
	s.pipe(numbered(1000), "enqueue --task call --id b -").exits(0)
	s.awaitUnknown("call", 1000)
	s.start("status --config old.yaml").exits(0, "NO WORKER KNOWS", "call")
	s.start("run")
	s.finishedWithNoFailure(api, "b", 1000)
	old.signal(syscall.SIGTERM).exits(0, "does not know a type", "fail_after=24h")
}

func TestAHangupStopsABatchCleanly(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, limited("{rate: 5/h}"), api)
	s.write("in.jsonl", numbered(9))
	p := s.start("batch --task call in.jsonl")
	s.awaitCalls(api, 5)
	p.signal(syscall.SIGHUP).exits(exitInterrupted)
}

func TestExportersLeaveABatchsResultsAlone(t *testing.T) {
	// The port is taken, so the prometheus exporter can only warn.
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	s := newSite(t, limited("{rate: 100/s}"), mockapi.New(mockapi.Config{}))
	s.env = append(s.env, "OTEL_TRACES_EXPORTER=console,zipkin", "OTEL_METRICS_EXPORTER=console,prometheus", "OTEL_LOGS_EXPORTER=console,otlp",
		"OTEL_EXPORTER_PROMETHEUS_HOST=127.0.0.1", fmt.Sprint("OTEL_EXPORTER_PROMETHEUS_PORT=", taken.Addr().(*net.TCPAddr).Port))
	results := s.pipe(numbered(3), "batch --task call --output - -").exits(0,
		`"SpanContext"`, "sluice.admitted", "OTEL_TRACES_EXPORTER names", "OTEL_LOGS_EXPORTER names", "its address cannot be used")
	var lines []int
	for result := range strings.Lines(results) {
		lines = append(lines, decode[struct{ Line int }](t, result).Line)
	}
	if slices.Sort(lines); !slices.Equal(lines, []int{1, 2, 3}) {
		t.Errorf("the results are\n%s", results)
	}
}
