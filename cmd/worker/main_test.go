package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
)

func TestDemo(t *testing.T) {
	s := newSite(t, "", nil)
	report := s.start("demo").exits(0)
	counts := regexp.MustCompile(`calls +(\d+)\n.*429\) +(\d+)\n +busiest second +\d+`).FindStringSubmatch(report)
	// A stalled machine can bunch calls on their way, so refusals are not ruled out.
	if counts == nil || decode[int](t, counts[1])-decode[int](t, counts[2]) != 400 {
		t.Errorf("the API did not accept 400 calls:\n%s", report)
	}
}

func (s *site) get(p *process, path string) string {
	s.Helper()
	var address string
	s.await("an address", func() bool {
		address = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.stdout.String() + p.stderr.String())
		return address != ""
	})
	var resp *http.Response
	s.await("a reading that Redis answers in time", func() bool {
		var err error
		if resp, err = http.Get(address + path); err != nil {
			s.Fatal(err)
		}
		if resp.StatusCode == http.StatusServiceUnavailable {
			resp.Body.Close()
		}
		return resp.StatusCode != http.StatusServiceUnavailable
	})
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		s.Fatalf("%s: %s %s (%v)", path, resp.Status, body, err)
	}
	return string(body)
}

func TestDemoServesUntilStopped(t *testing.T) {
	s := newSite(t, "", nil)
	p := s.start("demo --listen 127.0.0.1:0")
	s.await("admissions", func() bool { return strings.Contains(s.get(p, "/metrics"), `"provider"`) })
	if page := s.get(p, "/"); !strings.Contains(page, "<html") {
		t.Errorf("got %.200s", page)
	}
	p.signal(os.Interrupt).exits(0, "The API counted")
}

func TestCheckShowsTheConfigButNoSecret(t *testing.T) {
	s := newSite(t, `
redis: redis://app:hunter2@127.0.0.1:1/3
limits: {api: {rate: 10/s, window: bucket, burst: 2}}
tasks: {call: {url: "${API}/hunter2/{{id}}", headers: {Authorization: hunter2}, limits: api}}
schedules: {nightly: {cron: "30 2 * * *", timezone: Asia/Tokyo, task: call, file: in.jsonl}}`, nil)
	s.start("check").exits(0, "in.jsonl does not exist")
	s.write("in.jsonl", numbered(2))
	got := s.start("check").exits(0, "database 3", "bucket of 2", "2 lines")
	if strings.Count(got, "02:30:00 +09:00") != 3 || strings.Contains(got, "hunter2") {
		t.Errorf("got\n%s", got)
	}
	s.write("in.jsonl", numbered(2)+"{}")
	s.start("check").exits(1, "in.jsonl: line 3")
}

func TestMistakesAreExplained(t *testing.T) {
	s := newSite(t, limited("{rate: 1/s}"), nil)
	s.write("typo.yaml", "limits:\n  api:\n    rat: 1/s")
	s.start("").exits(0, "Usage:")
	s.start("enqueue -").exits(exitUsage, "--task")
	s.start("check --config typo.yaml").exits(1, "typo.yaml:3: limits.api.rat: unknown key")
	s.start("batch --task cal -").exits(1, `no task "cal"`, `"call"`)
	s.start("batch --task call missing.jsonl").exits(1, "missing.jsonl")
	s.start("limit set --key= --rate 1/s api").exits(1, "--key is empty")
	for _, command := range []string{"run", "status", "enqueue --task call -", "limit pause api"} {
		s.start(command).exits(1, "needs a shared store")
	}
}

func TestWrongPasswordIsReportedButNotShown(t *testing.T) {
	server := redistest.Real(t)
	s := newSite(t, "redis: redis://nobody:hunter2@"+server.Addr+"\n"+limited("{rate: 1/s}"), nil)
	p := s.start("run")
	if p.exits(1, server.Addr, "WRONGPASS"); strings.Contains(p.stderr.String(), "hunter2") {
		t.Error("the password was shown")
	}
}

func TestWorkersShareALimit(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+"listen: 127.0.0.1:0\nlog: {format: json}\n"+limited("{rate: 10/h}"), api)
	s.pipe(numbered(30), "enqueue --task call --id b -").exits(0, "30 waiting")
	first, second := s.start("run"), s.start("run")
	s.get(first, "/readyz")
	s.get(second, "/healthz")
	s.await("10 done", func() bool { return s.batch("b").Done >= 10 })
	s.calledOnceEach(api, 10)
	s.start("status").exits(0, "api", "20")
	s.start("status --json").exits(0, `"api"`)
	s.start("status --task "+scheduler.BatchTaskID("b", 29)).exits(0, "api")

	s.start("limit pause api").exits(0, "paused until resumed")
	time.Sleep(time.Second) // the bound on a change's way to the workers
	s.start("limit set --rate 25/h api").exits(0, "25/", "set live", "paused")
	first.signal(syscall.SIGTERM).exits(0)
	s.calledOnceEach(api, 10)
	s.start("limit resume api").exits(0)
	s.await("25 done", func() bool { return s.batch("b").Done >= 25 })
	s.start("limit reset api").exits(0, "10/", "as declared")
	second.signal(os.Interrupt).exits(0)
	s.calledOnceEach(api, 25)
	for line := range strings.Lines(first.stderr.String() + second.stderr.String()) {
		if entry := decode[struct{ Level string }](t, line); entry.Level == "ERROR" {
			t.Errorf("logged %s", line)
		}
	}
}

func TestStoppingLetsACallEnd(t *testing.T) {
	api, answer := mockapi.New(mockapi.Config{}), make(chan struct{})
	s := newSite(t, shared+limited("{concurrency: 1}"), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		api.Record("", "")
		select {
		case <-answer:
		case <-r.Context().Done():
		}
	}))
	s.pipe(numbered(1), "enqueue --task call --id b -").exits(0)
	p := s.start("run")
	s.awaitCalls(api, 1)
	p.signal(syscall.SIGTERM)
	s.await("the worker to begin stopping", func() bool { return strings.Contains(p.stderr.String(), "stopping") })
	close(answer)
	p.exits(0)
	if info := s.batch("b"); info.Done != 1 {
		t.Errorf("got %+v", info)
	}
}

func TestStockClientsTaskWithoutItsKeyFailsUncalled(t *testing.T) {
	queue, limits := redistest.Client(t), redistest.Client(t)
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, "redis: redis://"+queue.Options().Addr+"\nlimits_redis: redis://"+limits.Options().Addr+`
prefix: mine
limits: {api: {rate: 10/h}}
tasks: {call: {url: "${API}", limits: {name: api, key: tenant}}}`, api)
	for _, payload := range []string{`{}`, `tenant=a`, `{"tenant":"a"}`} {
		if _, err := asynq.NewClientFromRedisClient(queue).Enqueue(asynq.NewTask("call", []byte(payload))); err != nil {
			t.Fatal(err)
		}
	}
	s.start("run")
	var failed []*asynq.TaskInfo
	s.await("two failures and a call", func() bool {
		failed, _ = asynq.NewInspectorFromRedisClient(queue).ListArchivedTasks("default")
		return len(failed) == 2 && len(api.Calls()) > 0
	})
	for _, task := range failed {
		if !strings.Contains(task.LastErr, `field "tenant"`) || task.Retried != 0 {
			t.Errorf("%s failed with %q after %d retries", task.Payload, task.LastErr, task.Retried)
		}
	}
	s.calledOnceEach(api, 1)
	const bucket = "mine:*{api=a}"
	if len(limits.Keys(t.Context(), bucket).Val()) == 0 || len(queue.Keys(t.Context(), bucket).Val()) > 0 {
		t.Error("the count is not in limits_redis alone, under the prefix")
	}
}

func TestSchedulesRunAPayloadAndAFile(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 100/s}")+`
schedules:
  one: {cron: "@every 1s", task: call, payload: {id: single}}
  many: {cron: "@every 1s", task: call, file: in.jsonl}`, api)
	s.write("in.jsonl", numbered(2))
	s.start("run")
	s.await("two runs of each", func() bool {
		runs := map[string]int{}
		for _, call := range api.Calls() {
			runs[call.ID]++
		}
		return min(runs["single"], runs["1"], runs["2"]) >= 2
	})
}
