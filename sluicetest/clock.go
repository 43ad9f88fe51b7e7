package sluicetest

import (
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/clock"
)

// Limits, lanes and schedules all go by the shared clock, which is a record in the store.
// So time is passed by moving that record, and the limiter follows it as it always does.
//
// A testing/synctest bubble would move time.Now too. But a worker would have to live through every
// second, which costs many seconds for each hour, and a handler that used a socket would stop the clock.

// startTime is a second into the day, so that the clock's uncertainty does not reach into the day before.
var startTime = time.Date(2024, time.January, 1, 0, 0, 1, 0, time.UTC)

func (e *Env) startClock() {
	e.t.Helper()
	e.check(e.Redis.Set(e.t.Context(), clock.RecordKey(e.space()), startTime.UnixMicro(), clock.RecordTTL).Err())
	e.readClock()
}

func (e *Env) readClock() {
	e.t.Helper()
	_, err := admit.Of(e.Limiter).ReadClock(e.t.Context())
	e.check(err)
}

// Advance passes d on the limiter's clock without waiting for it. It stops at each moment when
// a task is due, be it for a limit, a retry, a ProcessIn or a schedule's tick, and lets the workers run it.
// Callers of [throttle.Limiter.Wait] ask again at each stop and at the end, and are not waited for.
//
// The clock also runs by itself, at the usual pace. [time.Now], timers and the deadlines of
// contexts do not move. If a handler is still running after a second or two, time passes around it.
func (e *Env) Advance(d time.Duration) {
	e.t.Helper()
	if d < 0 {
		e.t.Fatalf("sluicetest: Advance(%s): the clock cannot go back", d)
	}
	next, idle := e.awaitIdle()
	end := e.Limiter.Now().Add(d)
	// Some tasks are tried every second in vain, such as those that wait for a
	// concurrency slot. So the shortest step doubles for as long as no task starts.
	var shortestStep time.Duration
	for left := d; left > 0; left = end.Sub(e.Limiter.Now()) {
		step, started := left, e.history.started()
		if idle && !next.IsZero() {
			step = min(left, max(next.Sub(e.Limiter.Now()), shortestStep))
		}
		if tick, _ := e.checkSchedules(); !tick.IsZero() {
			step = min(step, max(tick.Sub(e.Limiter.Now()), 0))
		}
		e.jump(step)
		next, idle = e.awaitIdle()
		if shortestStep = max(2*shortestStep, time.Millisecond); e.history.started() > started {
			shortestStep = 0
		}
	}
}

// checkSchedules wakes the schedules that are due. It gives when the next one is, and tells whether any is at work.
func (e *Env) checkSchedules() (next time.Time, busy bool) {
	return admit.Of(e.Limiter).Alarms().Check(e.Limiter.Now())
}

func (e *Env) jump(d time.Duration) {
	e.t.Helper()
	before := e.skipped
	e.skipped += d
	// What one jump loses by rounding, a later one makes up.
	in := func(unit time.Duration) int64 { return int64(e.skipped/unit - before/unit) }
	e.check(jumpScript.Run(e.t.Context(), e.Redis, []string{clock.RecordKey(e.space())},
		in(time.Microsecond), in(time.Millisecond), in(time.Second), e.space().Global("")).Err())
	e.readClock()
}
