package schedule

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

var noteScript = queue.NewScript(luaFiles, "note")

// A RunState is how the task or batch of a tick stands.
type RunState string

// The states of a run.
const (
	RunWaiting   RunState = "waiting"
	RunRunning   RunState = "running"
	RunRetrying  RunState = "retrying"
	RunDone      RunState = "done"
	RunFailed    RunState = "failed"
	RunCancelled RunState = "cancelled"
	RunSkipped   RunState = "skipped"
)

// A Report is a run's state, and the error that explains it if there is one.
type Report struct {
	State RunState
	Error string
	// Skipped is how many tasks of its batch were left out. Note does not keep it.
	Skipped int64
}

// RunID names the task or batch of a tick.
func RunID(name string, tick time.Time) string {
	return name + "@" + tick.UTC().Format(time.RFC3339Nano)
}

// ParseRunID is the inverse of RunID.
func ParseRunID(id string) (name string, tick time.Time, isRun bool) {
	at := strings.LastIndexByte(id, '@')
	if at < 0 {
		return "", time.Time{}, false
	}
	tick, err := time.Parse(time.RFC3339Nano, id[at+1:])
	return id[:at], tick, err == nil
}

// Note keeps a report with the schedule, if id is that of a schedule's latest run. For other tasks it makes no Redis call.
func Note(ctx context.Context, q *queue.Queue, id string, r Report) error {
	name, _, isRun := ParseRunID(id)
	if !isRun {
		return nil
	}
	return q.Run(ctx, noteScript, queue.Named("schedule", name, "run", id, "state", string(r.State), "reason", queue.ShortReason(r.Error))).Err()
}
