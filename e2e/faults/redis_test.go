//go:build unix

package faults

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/e2e/faults/stamp"
	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/throttle"
)

const space = keys.Space(keys.DefaultPrefix)

func TestScriptsFlushed(t *testing.T) {
	r := newRig(t, mixed(2))
	r.survive(func() { r.flushScripts(30) })
	r.requireNoErrorLogged()
}

// mostLogged gives the most times that one worker logged text.
func (tr *trial) mostLogged(text string) (most int) {
	for _, p := range tr.started {
		most = max(most, strings.Count(strings.Join(p.log(), ""), text))
	}
	return most
}

func (tr *trial) requireNoErrorLogged() {
	tr.Helper()
	for _, p := range tr.started {
		for _, line := range p.log() {
			// To a worker, a stall of the machine looks like a silent Redis.
			stalled := strings.Contains(line, "the node does not answer")
			if strings.Contains(line, "level=ERROR") || strings.Contains(line, "error=") && !stalled {
				tr.Errorf("a worker logged an error: %s", line)
				return
			}
		}
	}
}

func TestLinkCut(t *testing.T) { cutAndSilence(newRig(t, mixed(1))) }

func TestLinkToTheLimitsCut(t *testing.T) { cutAndSilence(newSplitRig(t, mixed(1))) }

func cutAndSilence(r *rig) {
	r.warmUp()
	for _, c := range []condition{{cut: true}, {silent: true}} {
		r.disconnect(c, 5*time.Second)
		r.awaitFullRate()
	}
	r.finish()
}

func TestDirectCallersFailWithinTheirDeadline(t *testing.T) {
	// The slack is for a busy machine, and well under go-redis's read timeout.
	const deadline, slack = 200 * time.Millisecond, 1500 * time.Millisecond
	r := newSplitRig(t, workload{config: mixed(1).config})
	limiter := r.limiter()
	need := throttle.Need{Limit: "tenant", Key: "a"}
	for _, c := range []condition{{cut: true}, {silent: true}} {
		for name, ask := range map[string]func(context.Context, ...throttle.Need) (throttle.Permit, error){"Take": limiter.Take, "Wait": limiter.Wait} {
			if !eventually(patience, func() bool { permit, _ := limiter.Take(t.Context(), need); return permit.OK }) {
				t.Fatal("no permit over a sound link")
			}
			r.link.set(c)
			time.Sleep(500 * time.Millisecond) // prefetched tokens run out
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			start := time.Now()
			permit, err := ask(ctx, need)
			cancel()
			if took := time.Since(start); permit.OK || !errors.Is(err, throttle.ErrUnavailable) || took > deadline+slack {
				t.Errorf("%s over a link that is %+v: OK is %v after %v, with the error %v", name, c, permit.OK, took, err)
			}
			r.link.set(condition{})
		}
	}
}

func TestBucketEvicted(t *testing.T) {
	r := newRig(t, mixed(1), "--maxmemory-policy", "volatile-lru", "--maxmemory", "1gb")
	r.warmUp()
	r.losingCounts(func() {
		if deleted, err := r.admin.Del(t.Context(), space.Ledger("tenant", "a"), space.Ledger("provider", "")).Result(); deleted != 2 {
			t.Fatalf("deleted %d buckets, want 2: %v", deleted, err)
		}
	})
	r.awaitFullRate()
	r.finish()
	if warnings := r.mostLogged("volatile-lru"); warnings != 1 {
		t.Errorf("a worker named the policy at most %d times, want 1", warnings)
	}
	r.requireNoErrorLogged()
}

func TestRestartWithData(t *testing.T) {
	r := newRig(t, mixed(1), durable...)
	r.survive(func() { r.crash(3 * time.Second) })
}

func TestDailyQuotaOutlivesAnEmptyRestart(t *testing.T) {
	const quota, perSecond = 40, 8
	r := newSplitRig(t, workload{
		config:  tenantLimitAlone("[8/s, 40/day]"),
		tenants: []tenant{{"a", "single", 2 * perSecond}},
	})
	r.start(3)
	awaitCalls := func(n int) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		must(t, r.api.Await(ctx, n))
	}
	awaitCalls(quota / 2)
	r.wipe()
	awaitCalls(quota - perSecond)
	time.Sleep(recoveryTime)
	// Each worker knows the count as of its last call, so the first to return may be a second's worth behind.
	spent := len(r.calls())
	if spent > quota+perSecond {
		t.Errorf("%d calls against a quota of %d", spent, quota)
	}
	r.wipe()
	time.Sleep(recoveryTime)
	if more := len(r.calls()) - spent; more > 0 {
		t.Errorf("a spent quota admitted %d more", more)
	}
	t.Logf("%d calls against a quota of %d", spent, quota)
}

func TestLatency(t *testing.T) {
	r := newRig(t, mixed(1))
	r.warmUp()
	r.link.set(condition{latency: 200 * time.Millisecond})
	from := stamp.Now()
	time.Sleep(5 * time.Second)
	for _, b := range r.workload.bounds {
		if !eventually(patience, func() bool { return len(b.pick(within(r.calls(), span{from + time.Second, stamp.Now()}))) > 0 }) {
			t.Errorf("latency stopped %s %q", b.name, b.keys)
		}
	}
	t.Logf("%d tasks ran in %v", len(within(r.calls(), span{from, stamp.Now()})), stamp.Now()-from)
	r.link.set(condition{})
	r.awaitFullRate()
	r.finish()
}

func TestOutOfMemory(t *testing.T) {
	r := newRig(t, mixed(1))
	r.survive(func() { r.exhaustMemory(4 * time.Second) })
}

// The shared clock reads its record's age from the TTL that is left, so changing
// that TTL is what a step in the wall clock of Redis's host does to it.
func TestRedisClockSteps(t *testing.T) {
	r := newRig(t, mixed(1))
	r.warmUp()
	step := func(by time.Duration) {
		const shift = `return redis.call('PEXPIRE', KEYS[1], redis.call('PTTL', KEYS[1]) - ARGV[1])`
		if shifted, err := r.admin.Eval(t.Context(), shift, []string{space.Global("{clock}:record")}, by.Milliseconds()).Bool(); !shifted {
			t.Fatalf("the clock's record was not changed: %v", err)
		}
	}
	step(-time.Hour)
	r.awaitFullRate()
	// Each worker takes the step at its next reading, and every window has then passed.
	r.losingCounts(func() {
		step(time.Hour)
		time.Sleep(time.Second)
	})
	r.awaitFullRate()
	r.finish()
}
