package main

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

func proxyConfig(rate string) string {
	return "listen: 127.0.0.1:0\ntoken: " + listenToken + "\nlimits: {api: {rate: " + rate + "}}\n" +
		"proxy:\n  api: {url: '${API}', headers: {X-Key: the-apis-own-key}, limits: {name: api, urgent: true, settle: used}}\n"
}

// forward sends one request for each status that it is to get.
func (s *site) forward(p *process, name string, statuses ...int) {
	s.Helper()
	s.get(p, "/healthz")
	address := s.find(`(http://127\.0\.0\.1:\d+)`, p.stderr.String())
	for i, want := range statuses {
		request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, address+"/proxy/"+name+"/a", nil)
		if err != nil {
			s.Fatal(err)
		}
		request.Header.Set("X-Api-Key", listenToken)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			s.Fatal(err)
		}
		body, _ := io.ReadAll(reply.Body)
		if reply.Body.Close(); reply.StatusCode != want {
			s.Fatalf("request %d: %s %s, want %d", i+1, reply.Status, body, want)
		}
	}
}

func (s *site) reloadWith(p *process, config, logged string) {
	s.Helper()
	s.write("c.yaml", config)
	before := strings.Count(p.stderr.String(), logged)
	p.signal(syscall.SIGHUP)
	s.await(logged, func() bool { return strings.Count(p.stderr.String(), logged) > before })
}

func TestAProxyWithNoRedisKeepsItsCountsThroughAKill(t *testing.T) {
	var used atomic.Value
	used.Store("1")
	s := newSite(t, proxyConfig("5/h"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"used":`+used.Load().(string)+"}")
	}))
	first := s.start("run")
	s.forward(first, "api", 200, 200)
	s.start("run").exits(1, "another process is using limit")
	first.signal(syscall.SIGKILL).exits(-1)

	used.Store("2")
	second := s.start("run")
	s.forward(second, "api", 200)
	second.signal(syscall.SIGTERM).exits(0)

	used.Store("1")
	third := s.start("run")
	s.forward(third, "api", 200, 429)
	s.reloadWith(third, proxyConfig("6/h"), "reloaded the config")
	s.forward(third, "api", 200, 429)
	s.reloadWith(third, proxyConfig("9/h")+"tasks: {call: {url: '${API}', limits: api}}", "was not reloaded")
	s.forward(third, "api", 429)
}

func TestAProxySharesItsLimitWithTheTasks(t *testing.T) {
	var calls atomic.Int64
	tasks := "redis: ${REDIS}\ntasks: {call: {url: '${API}', limits: api}}\n"
	s := newSite(t, tasks+proxyConfig("3/h"), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	s.start("check").exits(0, "proxy api: at /proxy/api/, waits up to 30s, urgent, under api")
	s.pipe(numbered(2), "enqueue --task call -").exits(0)
	p := s.start("run")
	s.await("the tasks' calls", func() bool { return calls.Load() == 2 })
	s.forward(p, "api", 200, 429)
	s.reloadWith(p, tasks+proxyConfig("3/h")+"  other: {url: '${API}', limits: []}\n", "reloaded the config")
	s.forward(p, "other", 200)
}

func TestAWorkerThatDoesNotListenRunsTheTasksOfAConfigWithAProxy(t *testing.T) {
	var calls atomic.Int64
	config := "redis: ${REDIS}\ntasks: {call: {url: '${API}', limits: api}}\n" + strings.Replace(proxyConfig("3/h"), "listen:", "#", 1)
	s := newSite(t, config, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	s.pipe(numbered(2), "enqueue --task call -").exits(0)
	s.start("run")
	s.await("the tasks' calls", func() bool { return calls.Load() == 2 })
}

func TestAProxyThatCannotBeServedIsRefused(t *testing.T) {
	s := newSite(t, "", nil)
	for config, want := range map[string]string{
		strings.Replace(proxyConfig("1/s"), "listen:", "#", 1):             "listen: a proxy needs an address",
		strings.Replace(proxyConfig("1/s"), "token:", "#", 1):              "proxy: needs token too",
		proxyConfig("1/s") + "tasks: {call: {url: '${API}', limits: api}}": "redis: this command needs a shared store",
	} {
		s.write("c.yaml", config)
		s.start("run").exits(1, want)
	}
}
