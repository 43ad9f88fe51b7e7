package main

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
)

func TestALikelyMistakeStopsEveryCommandWithItsCure(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 50/s, margin: 50s}"), api)
	for _, command := range []string{"check", "run", "batch --task call -"} {
		s.pipe(numbered(1), command).exits(1, "limits.api.margin", "such as 50ms")
	}
	if calls := api.Calls(); len(calls) > 0 {
		t.Errorf("sent %v", calls)
	}
}

func TestALineThatCannotFillAHeaderIsRefusedBeforeAnyCall(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+`tasks: {call: {url: "${API}", headers: {Idempotency-Key: "{{order}}"}}}`, api)
	for _, command := range []string{"batch --task call -", "enqueue --task call -"} {
		s.pipe(`{"order":"a"}`+"\n"+`{"order":"b\nc"}`+"\n", command).exits(1, "line 2", "Idempotency-Key", "line break")
	}
	if calls := api.Calls(); len(calls) > 0 {
		t.Errorf("sent %v", calls)
	}
}

func TestOnlyACommandThatListensNeedsTheTokensVariable(t *testing.T) {
	s := newSite(t, shared+"listen: 127.0.0.1:0\ntoken: ${UNSET_TOKEN}\n"+limited("{rate: 50/s}"), mockapi.New(mockapi.Config{}))
	s.start("status").exits(0)
	s.pipe(numbered(1), "batch --task call -").exits(0, "1 done")
	s.start("run").exits(1, "token: ${UNSET_TOKEN} is not set")
	s.pipe(numbered(1), "batch --task call --listen 127.0.0.1:0 -").exits(1, "token: ${UNSET_TOKEN} is not set")
	s.start("check").exits(1, "token: ${UNSET_TOKEN} is not set")
}

func TestEachTickSendsItsOwnTime(t *testing.T) {
	api := mockapi.New(mockapi.Config{})
	s := newSite(t, shared+limited("{rate: 100/s}")+`schedules: {s: {cron: "@every 1s", timezone: Asia/Tokyo, task: call, payload: {id: "{{tick}}"}}}`, api)
	s.start("run")
	s.awaitCalls(api, 2)
	var previous time.Time
	for _, call := range api.Calls() {
		tick, err := time.Parse("2006-01-02T15:04:05+09:00", call.ID)
		if err != nil || !tick.After(previous) {
			t.Errorf("after %v, a tick sent %q", previous, call.ID)
		}
		previous = tick
	}
}

func TestEachFaultHasALineOfItsOwn(t *testing.T) {
	s := newSite(t, "concurrency: 0\nlisten: 80\nprefx: a\n", nil)
	for _, command := range []string{"check", "run", "batch --task call -"} {
		p := s.start(command)
		p.exits(1, ":1: concurrency", ":2: listen", ":3: prefx")
		if got := p.stderr.String(); strings.Count(got, "\n") != 4 {
			t.Errorf("%s: got\n%s", command, got)
		}
	}
}

func TestFlagsTakeDaysAndFractions(t *testing.T) {
	s := newSite(t, shared+limited("{rate: 1/s}"), nil)
	s.start("limit set --rate 0.5/s api").exits(0, "1/2s")
	s.start("limit pause --for 2d api").exits(0, "paused until 2")
	s.start("limit pause --for 2 api").exits(exitUsage, "--for", "7d")
}
