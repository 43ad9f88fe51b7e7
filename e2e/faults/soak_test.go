//go:build unix

package faults

import (
	"os"
	"testing"
	"time"
)

// asynqRecovery is the longest that asynq takes to rerun a dead worker's task:
// a 30 s lease, 30 s of grace, a check each minute, and some slack.
const asynqRecovery = 150 * time.Second

var soakFaults = []struct {
	name   string
	strike func(*rig)
}{
	{"kill a worker", func(r *rig) { r.replace(r.anyWorker()) }},
	{"kill the clock's holder", func(r *rig) { r.replace(r.clockHolder()) }},
	{"kill every worker", func(r *rig) { r.kill(r.workers...); r.start(3) }},
	{"freeze a worker", func(r *rig) { r.freeze(r.anyWorker(), 10*time.Second) }},
	{"rolling restart", func(r *rig) { r.restartInTurn() }},
	{"flush scripts", func(r *rig) { r.flushScripts(20) }},
	{"cut the link", func(r *rig) { r.disconnect(condition{cut: true}, 5*time.Second) }},
	{"silence the link", func(r *rig) { r.disconnect(condition{silent: true}, 5*time.Second) }},
	{"add latency", func(r *rig) { r.degrade(condition{latency: 200 * time.Millisecond}, 5*time.Second) }},
	{"lose replies", func(r *rig) { r.degrade(condition{lostReply: 0.1}, 5*time.Second) }},
	{"crash Redis", func(r *rig) { r.crash(3 * time.Second) }},
	{"exhaust memory", func(r *rig) { r.exhaustMemory(3 * time.Second) }},
}

func soakLength(t *testing.T) time.Duration {
	if os.Getenv("SLUICE_SOAK") == "" {
		t.Skip("make trial runs this")
	}
	length, err := time.ParseDuration(os.Getenv("SLUICE_SOAK"))
	if err != nil {
		t.Fatalf("SLUICE_SOAK: %v", err)
	}
	return length
}

func TestSoak(t *testing.T) {
	length := soakLength(t)
	r := newRig(t, mixed(10), durable...)
	r.warmUp()
	for end := time.Now().Add(length); time.Now().Before(end); {
		fault := soakFaults[r.random.IntN(len(soakFaults))]
		t.Log(fault.name)
		fault.strike(r)
		r.awaitFullRate()
	}
	r.runOut()
	if !eventually(asynqRecovery, func() bool { return len(r.tasksLeft()) == 0 }) {
		t.Errorf("asynq did not recover %v", r.tasksLeft())
	}
	t.Logf("%d faults; %d tasks were active as one struck", len(r.known.faultEnds)-1, len(r.known.held))
	r.finish()
}
