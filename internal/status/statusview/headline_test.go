package statusview_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/status/report"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/throttle"
)

func TestStatusSaysWhatIsSoAndWhatToDoNext(t *testing.T) {
	noWorkers := &report.Holder{Reason: "no workers", Waiting: 3}
	outage := &report.Holder{Reason: "outage", Limit: "llm", Key: "acme", Waiting: 1}
	for name, tt := range map[string]struct {
		status      report.Status
		says, never string
	}{
		"before the first task": {says: "Try `worker enqueue --task TYPE FILE`", never: "Nothing is waiting"},
		"idle":                  {report.Status{Queues: []report.QueueStatus{{}}}, "Nothing is waiting.", "enqueue"},
		"no worker":             {report.Status{Holder: noWorkers}, "3 tasks wait for a worker to be started.", "silent"},
		"a silent worker": {
			report.Status{Holder: noWorkers, SilentSince: now.Add(-15 * time.Second)}, "silent for 15s. Redis is full or was away", "No worker",
		},
		"one key out of credit": {
			report.Status{Holder: outage, APIs: []throttle.APIState{{Limit: "llm", Key: "acme", DownSince: now, OutOfCredit: true}}},
			"1 task waits for the API behind limit llm, key acme, which is out of credit.", "down",
		},
		"all keys refused": {
			report.Status{Holder: outage, APIs: []throttle.APIState{{Limit: "llm", AllKeys: true, DownSince: now, Unauthorized: true}}},
			"which is refusing the credentials.", "down",
		},
		"a pushback by a handler": {report.Status{APIs: []throttle.APIState{{SaidAt: now}}}, "no details were given", "no reply"},
		"more waiting than the holder's": {
			report.Status{Holder: noWorkers, WaitingForLimits: 20, WaitingForSlots: 3}, "In all, 20 tasks wait for limits and 3 for slots.", "+",
		},
		"more pauses than are listed": {report.Status{Pauses: make([]throttle.Pause, 100), PauseCount: 300}, "100 of 300 pauses", "unknown"},
		"calls that may have been made": {
			report.Status{Failures: []report.Failure{{Failed: 3, Unknown: 2}}}, "The outcome of 2 of these is unknown", "recent failures",
		},
		"plain failures": {report.Status{Failures: []report.Failure{{Failed: 3, Cause: "HTTP 404"}}}, "HTTP 404", "--state unknown"},
		"keys that look alike": {
			report.Status{Limits: []report.LimitStatus{{Keys: []report.KeyStatus{{Key: "acme"}, {Key: "acme "}}}}}, `"acme "`, `"acme"`,
		},
	} {
		var out strings.Builder
		tt.status.Now = now
		if err := statusview.Print(&out, tt.status); err != nil {
			t.Fatal(err)
		}
		if got := out.String(); !strings.Contains(got, tt.says) || strings.Contains(got, tt.never) {
			t.Errorf("%s: want %q and no %q in\n%s", name, tt.says, tt.never, got)
		}
	}
}
