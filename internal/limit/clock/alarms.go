package clock

import (
	"context"
	"sync"
	"time"
)

// longestSleep bounds how far a timer can drift from the shared clock.
const longestSleep = 10 * time.Second

// Alarms knows the jobs that sleep until a time on the shared clock, so that whoever moves that
// clock can stop for each. The zero value has none. It is safe for concurrent use.
type Alarms struct {
	mu    sync.Mutex
	byJob map[*Alarm]alarmState
}

type alarmState struct {
	asleep bool
	until  time.Time // zero for no end
	woken  bool      // since the last sleep ended
}

// An Alarm is for one job. Only that job's goroutine may sleep on it.
type Alarm struct {
	all  *Alarms
	now  func() time.Time
	look chan struct{} // has the job look at its state and the clock again
}

// Add gives the alarm of a job, which counts as at work until it sleeps or is removed.
func (all *Alarms) Add(now func() time.Time) *Alarm {
	a := &Alarm{all: all, now: now, look: make(chan struct{}, 1)}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byJob == nil {
		all.byJob = map[*Alarm]alarmState{}
	}
	all.byJob[a] = alarmState{}
	return a
}

// Check wakes the jobs whose time has come. It gives the first time that is still
// ahead, or zero for none, and tells whether any job is at work.
func (all *Alarms) Check(now time.Time) (next time.Time, busy bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for a, s := range all.byJob {
		switch {
		case !s.asleep || s.isOver(now):
			busy = true
			a.nudge()
		case !s.until.IsZero() && (next.IsZero() || s.until.Before(next)):
			next = s.until
		}
	}
	return next, busy
}

func (s alarmState) isOver(now time.Time) bool {
	return s.woken || !s.until.IsZero() && !s.until.After(now)
}

// Remove is for a job that has ended.
func (a *Alarm) Remove() {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	delete(a.all.byJob, a)
}

// Wake ends the job's present or next sleep.
func (a *Alarm) Wake() {
	a.update(func(s *alarmState) { s.woken = true })
	a.nudge()
}

// Sleep returns at a time on the shared clock, or at Wake. With the zero time it waits for Wake. It tells false if ctx ended first.
func (a *Alarm) Sleep(ctx context.Context, until time.Time) bool {
	for ctx.Err() == nil {
		now, over := a.now(), false
		a.update(func(s *alarmState) {
			s.asleep, s.until = true, until
			if over = s.isOver(now); over {
				*s = alarmState{}
			}
		})
		if over {
			return true
		}
		var due <-chan time.Time
		if !until.IsZero() {
			due = time.After(min(until.Sub(now), longestSleep))
		}
		select {
		case <-ctx.Done():
		case <-a.look:
		case <-due:
		}
	}
	return false
}

func (a *Alarm) update(change func(*alarmState)) {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	if s, listed := a.all.byJob[a]; listed {
		change(&s)
		a.all.byJob[a] = s
	}
}

func (a *Alarm) nudge() {
	select {
	case a.look <- struct{}{}:
	default:
	}
}
