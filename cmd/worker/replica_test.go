package main

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestAWorkerOnAReadOnlyReplicaIsNotReadyAndSaysWhy(t *testing.T) {
	master, server := redistest.Real(t), redistest.Real(t)
	s := newSite(t, "redis: redis://"+server.Addr+"\ntasks: {call: {url: '${API}'}}\n", nil)
	rdb := server.Client(t)
	follow := func(host, port string) {
		if err := rdb.Do(t.Context(), "REPLICAOF", host, port).Err(); err != nil {
			t.Fatal(err)
		}
	}
	host, port, _ := net.SplitHostPort(master.Addr)
	follow(host, port)

	const cause = "read-only replica"
	p := s.start("run --listen 127.0.0.1:0")
	s.get(p, "/healthz")
	url := s.find(`(http://127\.0\.0\.1:\d+)`, p.stderr.String()) + "/readyz"
	awaitAnswer := func(status int, text string) {
		s.await("/readyz to say "+text, func() bool {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			reply, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			body, _ := io.ReadAll(reply.Body)
			return reply.StatusCode == status && strings.Contains(string(body), text)
		})
	}
	awaitAnswer(http.StatusServiceUnavailable, cause)
	s.find(`not ready.*(`+cause+`)`, p.stderr.String())
	follow("NO", "ONE")
	awaitAnswer(http.StatusOK, "ok")
	follow(host, port)
	awaitAnswer(http.StatusServiceUnavailable, cause)
}
