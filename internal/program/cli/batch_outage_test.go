package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

func TestOutageTimerNeedsTenMinutesHeldWithNoSuccess(t *testing.T) {
	start := time.Date(2027, 1, 5, 3, 0, 0, 0, time.UTC)
	minute := func(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }
	downSince := func(n int) *throttle.APIState { return &throttle.APIState{DownSince: minute(n)} }
	type reading struct {
		minute int
		done   int64
		api    *throttle.APIState
	}
	// Only the last reading of each stops the batch.
	for name, readings := range map[string][]reading{
		"after a long wait for a rate":  {{0, 0, nil}, {30, 0, &throttle.APIState{LearntRate: 1}}, {49, 0, downSince(40)}, {50, 0, downSince(40)}},
		"resumed in an old outage":      {{0, 7, downSince(-60)}, {9, 7, downSince(-60)}, {10, 7, downSince(-60)}},
		"other keys succeed for a time": {{0, 0, downSince(0)}, {8, 1, downSince(0)}, {17, 1, downSince(0)}, {18, 1, downSince(0)}},
		"its only task is a probe":      {{0, 0, downSince(0)}, {9, 0, nil}, {10, 0, downSince(0)}},
	} {
		timer := outageTimer{patience: defaultOutagePatience}
		for i, r := range readings {
			err := timer.check(scheduler.BatchInfo{Done: r.done, API: r.api}, minute(r.minute))
			if (err != nil) != (i == len(readings)-1) {
				t.Errorf("%s: at minute %d: %v", name, r.minute, err)
			}
		}
	}
}

func TestRefusedCredentialsStopOnlyABatchInWhichNothingHasSucceeded(t *testing.T) {
	start := time.Date(2027, 1, 5, 3, 0, 0, 0, time.UTC)
	refused := func(at time.Duration) *throttle.APIState {
		return &throttle.APIState{Limit: "api", DownSince: start.Add(at), SaidAt: start.Add(at), Unauthorized: true, Status: 401}
	}
	for name, c := range map[string]struct {
		info scheduler.BatchInfo
		want string
	}{
		"nothing done":     {scheduler.BatchInfo{API: refused(time.Second)}, "stopped before any success: the API is refusing the credentials (limit api): HTTP 401"},
		"one done":         {scheduler.BatchInfo{API: refused(time.Second), Done: 1}, "<nil>"},
		"one in flight":    {scheduler.BatchInfo{API: refused(time.Second), Running: 1}, "<nil>"},
		"an earlier run's": {scheduler.BatchInfo{API: refused(-time.Second)}, "<nil>"},
	} {
		timer := outageTimer{patience: defaultOutagePatience}
		err := errors.Join(timer.check(scheduler.BatchInfo{Done: c.info.Done}, start), timer.check(c.info, start.Add(2*time.Second)))
		if fmt.Sprint(err) != c.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

const outageLines = 80

// outageSite makes a folder with a config and an input the working one. Its API goes down at the tenth call.
func outageSite(t *testing.T, store string) *mockapi.API {
	api := mockapi.New(mockapi.Config{})
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 10 {
			api.SetDown(true)
		}
		api.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	t.Chdir(t.TempDir())
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	config := store + "concurrency: 2\nlimits: {api: {rate: 100/s}}\ntasks: {call: {url: '" + server.URL + "/?id={{id}}', retries: 0, limits: api}}"
	var lines []byte
	for i := range outageLines {
		lines = fmt.Appendf(lines, "{\"id\":%d}\n", i)
	}
	if err := errors.Join(os.WriteFile("c.yaml", []byte(config), 0o600), os.WriteFile("my lines", lines, 0o600)); err != nil {
		t.Fatal(err)
	}
	return api
}

func batchOf(file string) *Batch {
	id := "b"
	return &Batch{InputFlags: InputFlags{ConfigFlag: ConfigFlag{Config: "c.yaml"}, Task: "call", ID: &id, File: file}}
}

// runIntoOutage returns what the command wrote to standard error.
func runIntoOutage(t *testing.T, command *Batch) string {
	t.Helper()
	file, err := os.Create("stderr")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stderr := os.Stderr
	defer func() { os.Stderr = stderr }()
	os.Stderr, command.outagePatience = file, time.Second
	if err := command.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "the API is down (limit api): HTTP 502") {
		t.Fatalf("the batch ended with: %v", err)
	}
	said, err := os.ReadFile("stderr")
	if err != nil {
		t.Fatal(err)
	}
	return string(said)
}

func acceptedEachLineOnce(t *testing.T, api *mockapi.API) {
	t.Helper()
	calls, ids := mockapi.Accepted(api.Calls()), map[string]bool{}
	for _, call := range calls {
		ids[call.ID] = true
	}
	if len(calls) != outageLines || len(ids) != outageLines {
		t.Errorf("the API accepted %d calls for %d lines, want %d", len(calls), len(ids), outageLines)
	}
}

func TestBatchStoppedByAnOutageCarriesOnFromRedis(t *testing.T) {
	api := outageSite(t, "redis: redis://"+redistest.Addr(t)+"\n")
	said := runIntoOutage(t, batchOf("my lines"))
	for _, want := range []string{"held: the API is down\n", "the service is unavailable"} {
		if !strings.Contains(said, want) {
			t.Errorf("%q is not in\n%s", want, said)
		}
	}
	api.SetDown(false)
	if err := batchOf("my lines").Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	acceptedEachLineOnce(t, api)
}

func TestBatchStoppedByAnOutageCarriesOnWithNoOutput(t *testing.T) {
	api := outageSite(t, "")
	runIntoOutage(t, batchOf("my lines"))
	api.SetDown(false)
	if err := batchOf("my lines").Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	acceptedEachLineOnce(t, api)
}

func TestBatchStoppedByAnOutageCarriesOnFromItsJournal(t *testing.T) {
	api := outageSite(t, "")
	command := batchOf("my lines")
	command.Output = "out.jsonl"
	if said := runIntoOutage(t, command); !strings.Contains(said, "the same command carries on") {
		t.Errorf("said\n%s", said)
	}
	api.SetDown(false)
	command.outagePatience = 0
	if err := command.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	acceptedEachLineOnce(t, api)
}
