package main

import (
	"net/http"
	"os"
	"strings"
	"testing"
)

const listenToken = "6f1d0c9b7e2a4d58b3c1a0f9e8d7c6b5"

// wantsToken checks that the dashboard opens for listenToken and not without, and that the process never prints it.
func (s *site) wantsToken(p *process) {
	s.Helper()
	s.get(p, "/healthz")
	address := s.find(`(http://127\.0\.0\.1:\d+)`, p.stdout.String()+p.stderr.String())
	for token, want := range map[string]int{"": http.StatusUnauthorized, listenToken + "0": http.StatusUnauthorized, listenToken: http.StatusOK} {
		request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, address+"/?data", nil)
		if err != nil {
			s.Fatal(err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
		var reply *http.Response
		s.await("a reading that Redis answers in time", func() bool {
			if reply, err = http.DefaultClient.Do(request); err != nil {
				s.Fatal(err)
			}
			reply.Body.Close()
			return reply.StatusCode != http.StatusServiceUnavailable
		})
		if reply.StatusCode != want {
			s.Errorf("the token %q gets %s, want %d", token, reply.Status, want)
		}
	}
	if strings.Contains(p.stdout.String()+p.stderr.String(), listenToken) {
		s.Error("the token is in the output")
	}
}

func TestTheDemoTakesItsTokenFromTheEnvironment(t *testing.T) {
	s := newSite(t, "", nil)
	s.env = append(s.env, "SLUICE_TOKEN="+listenToken)
	p := s.start("demo --listen 127.0.0.1:0")
	s.wantsToken(p)
	p.signal(os.Interrupt).exits(0)
}

func TestABatchsDashboardNeedsTheToken(t *testing.T) {
	api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	s := newSite(t, "token: "+listenToken+"\nlog: {level: debug}\n"+limited("{rate: 1/min}"), api)
	s.wantsToken(s.pipe(numbered(3), "batch --task call --listen 127.0.0.1:0 -"))
}
