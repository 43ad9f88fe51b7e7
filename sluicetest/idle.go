package sluicetest

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue"
)

// longestStall is how long workers may be busy without starting a task before their handlers count as blocked.
const longestStall = 2 * time.Second

// longestWake is how long a worker may take to act on room that has opened early. The store shows nothing of it until then.
const longestWake = 150 * time.Millisecond

// What lua/next_work.lua finds under way in a queue.
const (
	nothingUnderWay = iota
	tasksPending
	_ // active
	tasksBeingDecided
)

// expectRoom keeps the clock from jumping until workers have had time to wake.
func (e *Env) expectRoom() { e.roomOpenedAt.Store(new(time.Now())) }

func (e *Env) watchForRoom() {
	e.roomOpenedAt.Store(new(time.Time))
	e.t.Cleanup(admit.Of(e.Limiter).Watch(func(c limit.Change) {
		if !c.AllKeys {
			e.expectRoom()
		}
	}))
}

// awaitIdle waits until the workers have done all that they can for now, and tells false if it
// gives up. next is when they will have more to do, on the limiter's clock, or zero for never.
func (e *Env) awaitIdle() (next time.Time, idle bool) {
	e.t.Helper()
	began, progressed, started := time.Now(), time.Now(), e.history.started()
	for wasIdle := false; time.Since(progressed) < longestStall && time.Since(began) < e.patience; time.Sleep(pollInterval) {
		var deciding bool
		_, ticking := e.checkSchedules() // first, so that the tasks of a tick that has ended are seen
		next, deciding = e.nextWork()
		idle = !ticking && (next.IsZero() || next.After(e.Limiter.Now()))
		if admit.Of(e.Limiter).HoldsTokens() { // they are about to go back
			e.expectRoom()
		}
		// One look is not enough: a refund or a freed slot takes a moment to be announced.
		if idle && wasIdle && (next.IsZero() || time.Since(*e.roomOpenedAt.Load()) > longestWake) {
			return next, true
		}
		wasIdle = idle
		if now := e.history.started(); now > started || deciding {
			progressed, started = time.Now(), now
		}
	}
	return next, idle
}

// nextWork gives the first time at which any served queue has work, or zero for never.
// deciding means that workers are trying waiting tasks, which takes long if there are many keys.
func (e *Env) nextWork() (next time.Time, deciding bool) {
	e.t.Helper()
	var times []time.Time
	for _, q := range e.queues {
		ofQueue, claimed := e.workTimes(q)
		times, deciding = append(times, ofQueue...), deciding || claimed
	}
	if len(times) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(times, time.Time.Compare), deciding
}

func (e *Env) workTimes(q *queue.Queue) (times []time.Time, claimed bool) {
	e.t.Helper()
	keys := []string{q.Key("due"), q.Key("claimed"), q.Key("recheck"), q.Key("sweep"), q.Key("expiries"), q.Key("sequences")}
	reply, err := nextWorkScript.Run(e.t.Context(), e.Redis, keys, q.AsynqKey(""), e.Limiter.Now().UnixMicro()).Int64Slice()
	e.check(err)
	now, underWay, gate, asynqTimes := e.Limiter.Now(), reply[0] != nothingUnderWay, reply[1], reply[2:]
	if underWay {
		times = append(times, now)
	}
	if gate != 0 {
		times = append(times, time.UnixMicro(gate))
	}
	for _, seconds := range asynqTimes {
		if seconds != 0 {
			times = append(times, now.Add(e.untilAsynqTime(seconds)))
		}
	}
	if reply[0] == tasksPending { // rounds that race for new tasks give back tokens after their commits
		e.expectRoom()
	}
	return times, reply[0] == tasksBeingDecided
}

// untilAsynqTime gives the jump that makes one of asynq's times come. Those move only by whole seconds.
func (e *Env) untilAsynqTime(unixSeconds int64) time.Duration {
	seconds := unixSeconds - time.Now().Unix()
	return time.Duration(seconds)*time.Second - e.skipped%time.Second
}
