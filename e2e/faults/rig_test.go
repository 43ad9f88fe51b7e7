//go:build unix

package faults

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

const (
	// An outage is quiet if each worker stays under these, a second.
	mostAttempts = 100
	mostLogLines = 4
)

// durable makes a server's data survive SIGKILL.
var durable = []string{"--appendonly", "yes", "--appendfsync", "no"}

// A rig is a trial with the means to break the Redis that holds the limits.
type rig struct {
	*trial
	server     *redistest.Server
	admin      *redis.Client
	link       *link
	holdsQueue bool
}

// newRig puts queue and limits on one server, behind a link.
func newRig(t *testing.T, load workload, serverArgs ...string) *rig {
	t.Helper()
	binary := parallel(t, plainWorker)
	r := linkedServer(t, serverArgs)
	r.holdsQueue = true
	r.trial = newTrial(t, binary, deployment{workers: redisAt(r.link.addr).workers, producer: redisAt(r.server.Addr).workers}, load)
	return r
}

// newSplitRig keeps the queue on a second server, which no fault touches.
func newSplitRig(t *testing.T, load workload) *rig {
	t.Helper()
	binary := parallel(t, plainWorker)
	r := linkedServer(t, nil)
	d := redisAt(redistest.Real(t).Addr)
	d.workers += "\nlimits_redis: redis://" + r.link.addr
	r.trial = newTrial(t, binary, d, load)
	return r
}

func linkedServer(t *testing.T, serverArgs []string) *rig {
	t.Helper()
	server := redistest.Real(t, serverArgs...)
	return &rig{server: server, admin: server.Client(t), link: newLink(t, server.Addr)}
}

// survive is a whole trial of one fault, with the full rate before it and after it.
func (r *rig) survive(fault func()) {
	r.Helper()
	r.warmUp()
	fault()
	r.awaitFullRate()
	r.finish()
}

func (tr *trial) replace(p *process) {
	tr.Helper()
	tr.kill(p)
	tr.start(1)
}

func (tr *trial) restartInTurn() {
	tr.Helper()
	for range len(tr.workers) {
		tr.terminate(tr.workers[0])
		tr.start(1)
		tr.pause(time.Second)
	}
}

// freeze stops a worker for a time, in which the others must carry on.
func (tr *trial) freeze(p *process, length time.Duration) {
	tr.Helper()
	p.signal(syscall.SIGSTOP)
	// A slow recovery must not lengthen the freeze: from 25 s on, asynq's leases end.
	thawed := make(chan error, 1)
	time.AfterFunc(length, func() { thawed <- p.cmd.Process.Signal(syscall.SIGCONT) })
	tr.awaitFullRate()
	must(tr.T, <-thawed)
}

func (tr *trial) signalAll(signal syscall.Signal) {
	tr.Helper()
	for _, p := range tr.workers {
		p.signal(signal)
	}
}

// clockHolder finds the worker that has the lease on the shared clock.
func (tr *trial) clockHolder() (holder *process) {
	tr.Helper()
	limiter := tr.limiter()
	found := eventually(patience, func() bool {
		lease, err := admit.Of(limiter).ReadClock(tr.Context())
		for _, holder = range tr.workers {
			if err == nil && strings.Contains(lease.Holder, fmt.Sprintf(":%d:", holder.cmd.Process.Pid)) {
				return true
			}
		}
		return false
	})
	if !found {
		tr.Fatal("no living worker holds the clock")
	}
	return holder
}

// runFarAway is a whole trial in which every link adds the delay of a distant data centre.
func (tr *trial) runFarAway(links ...*link) {
	tr.Helper()
	for _, l := range links {
		l.set(condition{latency: 20 * time.Millisecond})
	}
	tr.warmUp()
	tr.finish()
	for _, l := range links {
		if attempts := l.attempts.Load(); attempts < int64(len(tr.started)) {
			tr.Errorf("the workers went round a link: it carried %d requests", attempts)
		}
	}
}

// degrade keeps the link in a condition for a time, and returns the calls that surely began in it.
func (r *rig) degrade(c condition, length time.Duration) []call {
	r.link.set(c)
	from := stamp.Now()
	time.Sleep(length)
	to := stamp.Now()
	r.link.set(condition{})
	return within(r.calls(), span{from, to})
}

func within(calls []call, s span) (inside []call) {
	for _, c := range calls {
		if c.Earliest >= s.from && c.Latest <= s.to {
			inside = append(inside, c)
		}
	}
	return inside
}

// disconnect takes Redis away, and requires that the workers hold their tasks quietly.
func (r *rig) disconnect(c condition, length time.Duration) {
	r.Helper()
	// Tokens in hand, and those on their way, may still be spent.
	const tokenLife = 500 * time.Millisecond
	r.link.set(c)
	time.Sleep(tokenLife)
	r.quietly(func() {
		if calls := r.degrade(c, length-tokenLife); len(calls) > 0 {
			r.Errorf("%d tasks started while Redis was away", len(calls))
		}
	})
}

// quietly requires that the workers neither spin nor flood the log during an outage.
func (r *rig) quietly(outage func()) {
	r.Helper()
	logLines := func() (n int) {
		for _, p := range r.workers {
			n += len(p.log())
		}
		return n
	}
	start, attempts, lines := time.Now(), r.link.attempts.Load(), logLines()
	outage()
	workerSeconds := time.Since(start).Seconds() * float64(len(r.workers))
	attemptRate, lineRate := float64(r.link.attempts.Load()-attempts)/workerSeconds, float64(logLines()-lines)/workerSeconds
	r.Logf("in the outage each worker made %.0f attempts and logged %.1f lines a second", attemptRate, lineRate)
	if attemptRate > mostAttempts || lineRate > mostLogLines {
		r.Errorf("want at most %d attempts and %d lines a second", mostAttempts, mostLogLines)
	}
}

func (r *rig) flushScripts(times int) {
	r.Helper()
	for range times {
		must(r.T, r.admin.ScriptFlush(r.Context()).Err())
		r.pause(200 * time.Millisecond)
	}
}

// crash kills a durable server and brings it back with its data.
func (r *rig) crash(length time.Duration) {
	r.Helper()
	r.server.Kill()
	r.quietly(func() { time.Sleep(length) })
	r.server.Restart(true)
}

// wipe kills the server and brings it back empty.
func (r *rig) wipe() {
	r.Helper()
	restart := func() { r.losingCounts(func() { r.server.Restart(false) }) }
	if r.holdsQueue {
		r.backlog.restartAfter(restart)
	} else {
		restart()
	}
}

func (tr *trial) losingCounts(fault func()) {
	from := stamp.Now()
	fault()
	tr.known.countsLost = append(tr.known.countsLost, span{from, stamp.Now()})
}

// exhaustMemory makes Redis refuse writes for a time.
func (r *rig) exhaustMemory(length time.Duration) {
	r.Helper()
	must(r.T, r.admin.ConfigSet(r.Context(), "maxmemory", "1").Err())
	r.quietly(func() { time.Sleep(length) })
	must(r.T, r.admin.ConfigSet(r.Context(), "maxmemory", "0").Err())
}
