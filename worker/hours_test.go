package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/worker"
)

// Simulated time begins at midnight UTC on a Monday.

func TestTasksWaitForTheirHoursAndHoldUpNoOthers(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(100, time.Hour), worker.Policy{Hours: worker.Hours{From: "00:01", To: "08:00"}})
		opens := time.Now().Truncate(time.Hour).Add(time.Minute)
		limiter := f.limiter()
		f.startWith(limiter)
		f.add("a 1", "a 2", "a 3")
		f.enqueue(1, "plain", "a plain")
		time.Sleep(time.Until(opens) - time.Second)
		f.wantStarts("", "a plain")
		if used := f.used(limiter, "api", "a"); used != 1 {
			t.Errorf("%d tokens are used, want only that of the other type", used)
		}
		time.Sleep(2 * time.Second)
		f.drained(4)
		if last := f.api.Calls()[3].At; last.Sub(opens) > time.Second || f.pickups.Load() != 4 {
			t.Errorf("the last began %s after the opening, with %d pickups; want at once, with 4", last.Sub(opens), f.pickups.Load())
		}
		f.settle()
	})
}

func TestABacklogStopsWhenItsHoursClose(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(1, 2*time.Second), worker.Policy{Hours: worker.Hours{From: "22:00", To: "00:01"}})
		closes := time.Now().Truncate(time.Hour).Add(time.Minute)
		f.start()
		f.enqueue(60, "call", "a")
		f.enqueue(1, "plain", "a plain")
		time.Sleep(time.Until(closes) + 10*time.Second)
		calls, ran := f.api.Calls(), f.startsWith("")
		if last := len(ran) - 1; len(ran) < 28 || ran[last] != "a plain" || !calls[last-1].At.Before(closes) {
			t.Errorf("ran %q, the last but one at %s; want the backlog until it closes, and then the other type", ran, calls[last-1].At)
		}
	})
}

func TestEachTaskHasTheHoursOfItsOwnZone(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Hours: worker.Hours{From: "09:00", To: "17:00", TimezoneOf: word(1)}})
		f.start()
		ids := f.add("a Europe/Berlin", "a Mars/Olympus", "a Asia/Tokyo")
		time.Sleep(5 * time.Second)
		f.wantStarts("", "a Asia/Tokyo")
		if q := f.queue(); q.Scheduled != 1 || f.task(ids[1]).LastErr == "" {
			t.Errorf("the queue is %+v, want Berlin to wait and the unknown zone to fail", q)
		}
	})
}

func TestOnlyOpenHoursCountTowardThePushbackTimeout(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Hours: worker.Hours{From: "00:02", To: "00:01"}})
		f.timeout = 25 * time.Second
		f.work = func(ctx context.Context, _ string, _ int) error { return worker.Pushback(ctx, "", 10*time.Second) }
		time.Sleep(time.Until(time.Now().Truncate(time.Hour).Add(55 * time.Second)))
		f.start()
		f.add("a")
		f.settle()
		f.wantStarts("", "a", "a", "a", "a") // after about 0, 10, 20 and 30 s that count
	})
}
