package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
)

const listenToken = "6f1d0c9b7e2a4d58b3c1a0f9e8d7c6b5"

// wantsToken checks that the dashboard opens for listenToken and not without, and that the process never prints it.
func (s *site) wantsToken(p *process) (address string) {
	s.Helper()
	s.get(p, "/healthz")
	address = s.find(`(http://127\.0\.0\.1:\d+)`, p.stdout.String()+p.stderr.String())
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
	s.wantAction(address, "", `{"action":"resume"}`, http.StatusUnauthorized, "needs the token")
	s.wantAction(address, listenToken, `{"action":"resume","limit":"absent"}`, http.StatusUnprocessableEntity, "no limit is named")
	logged := regexp.MustCompile(`action\W+resume\W+limit\W+absent`) // as text or as JSON
	s.await("the action in the log", func() bool { return logged.MatchString(p.stderr.String()) })
	if strings.Contains(p.stdout.String()+p.stderr.String(), listenToken) {
		s.Error("the token is in the output")
	}
	return address
}

// wantAction posts as a browser would whose user typed the token as the name and as the password.
func (s *site) wantAction(address, token, action string, code int, text string) {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), http.MethodPost, address, strings.NewReader(action))
	if err != nil {
		s.Fatal(err)
	}
	request.SetBasicAuth(token, token)
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		s.Fatal(err)
	}
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != code || !strings.Contains(string(body), text) {
		s.Errorf("%s: %s %s; error %v", action, reply.Status, body, err)
	}
}

func TestWithNoTokenTheDashboardIsReadOnly(t *testing.T) {
	s := newSite(t, "", nil)
	p := s.start("demo --listen 127.0.0.1:0")
	s.get(p, "/healthz")
	address := s.find(`(http://127\.0\.0\.1:\d+)`, p.stdout.String()+p.stderr.String())
	s.wantAction(address, "", `{"action":"pause","limit":"tenant"}`, http.StatusMethodNotAllowed, "read-only")
}

func TestTheDemoTakesItsTokenFromTheEnvironment(t *testing.T) {
	s := newSite(t, "", nil)
	s.env = append(s.env, "SLUICE_TOKEN="+listenToken)
	p := s.start("demo --listen 127.0.0.1:0")
	address := s.wantsToken(p)
	s.wantAction(address, listenToken, `{"action":"list","state":"failed"}`, http.StatusOK, `"listing"`)
	s.wantAction(address, listenToken, `{"action":"pause","limit":"tenant"}`, http.StatusOK, `"operator"`)
	p.signal(os.Interrupt).exits(0, `action=pause limit=tenant key="" for="" result=done`) // though the demo logs only warnings
}

func TestABatchsDashboardNeedsTheToken(t *testing.T) {
	api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	s := newSite(t, "token: "+listenToken+"\nlog: {level: debug}\n"+limited("{rate: 1/min}"), api)
	address := s.wantsToken(s.pipe(numbered(3), "batch --task call --listen 127.0.0.1:0 -"))
	s.wantAction(address, listenToken, `{"action":"retry","state":"failed","ids":["1"]}`, http.StatusUnprocessableEntity, "run the batch again")
}
