package worker_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// newUrgentFleet has the types "call" and "reset" share a limit, and the second is urgent. It runs inside [simulate].
func newUrgentFleet(t *testing.T, limit throttle.Limit) *fleet {
	f := newSimulatedFleet(t, limit)
	f.limits["own"] = every(10_000, time.Hour)
	f.rules["call"] = []worker.Rule{{Limit: "own", Key: payloadKey}, {Limit: "api"}}
	f.rules["reset"] = []worker.Rule{{Limit: "own", Key: payloadKey}, {Limit: "api", Urgent: true}}
	return f
}

// Room is kept for an urgent task only briefly, so in real time a starved worker can miss its turn.
func TestUrgentTasksGetTheNextRoomInOrderWhateverTheirQueue(t *testing.T) {
	simulate(t, urgentTasksGetTheNextRoomInOrder)
}

func urgentTasksGetTheNextRoomInOrder(t *testing.T) {
	f := newUrgentFleet(t, every(1, time.Hour))
	f.asynq.Queues, f.asynq.StrictPriority = map[string]int{"default": 2, "low": 1}, true
	f.start()
	f.start()
	f.enqueue(30, "call", "a")
	f.started(1)
	var urgent []string
	waiting := map[string]int{"default": 29}
	for _, task := range [][2]string{{"low", "a"}, {"low", "b"}, {"default", "c"}, {"low", "a"}, {"default", "a"}, {"default", "c"}} {
		urgent = append(urgent, f.enqueue(1, "reset", task[1], asynq.Queue(task[0]))...)
		waiting[task[0]]++
		f.parkedIn(task[0], waiting[task[0]])
	}
	f.check(f.limiter().Set(t.Context(), "api", "", throttle.Override{Rates: []throttle.Rate{{Count: 1, Per: 300 * time.Millisecond}}}))
	got := idsOf(f.started(9))
	// The changed limit may find its first room before the urgent gates are rechecked.
	if first := slices.Index(got, urgent[0]); first < 1 || first > 2 || !slices.Equal(got[first:][:6], urgent) {
		for i, id := range got {
			t.Errorf("start %d was urgent task %d (-1 for none)", i, slices.Index(urgent, id))
		}
	}
	f.costNothing()
}

func TestAnUrgentTaskUsesTheReserveBehindABacklog(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := every(10, time.Hour)
		limit.Reserve = 0.2
		f := newUrgentFleet(t, limit)
		f.start()
		f.enqueue(30, "call", "a")
		f.started(8)
		f.parked(22)
		urgent := f.enqueue(3, "reset", "a")
		f.started(10)
		f.parked(23)
		if got := idsOf(f.api.Calls())[8:]; len(got) != 2 || !slices.Contains(got, urgent[0]) || !slices.Contains(got, urgent[1]) {
			t.Errorf("after the ordinary tasks came %v, want the first two of %v", got, urgent)
		}
	})
}

func TestAnUrgentTaskGetsTheNextSlotFromTheMiddleOfThePendingList(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newUrgentFleet(t, every(10_000, time.Hour))
		f.asynq.Concurrency = 1
		release := make(chan struct{})
		f.handle = func(context.Context, *asynq.Task) error { <-release; return nil }
		f.start()
		f.enqueue(1, "call", "a")
		f.started(1)
		f.enqueue(700, "call", "a")
		urgent := f.enqueue(2, "reset", "b")
		f.enqueue(50, "call", "a")
		f.until("the urgent tasks have left the list", func() bool { return f.queue().Scheduled == 2 })
		close(release)
		if got := idsOf(f.started(3))[1:3]; !slices.Equal(got, urgent) {
			t.Errorf("next came %v, want %v", got, urgent)
		}
	})
}

func TestAnUrgentCallerGoesAheadOfTasksInAnotherProcess(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newUrgentFleet(t, throttle.Limit{Concurrency: 1})
		f.handle = func(context.Context, *asynq.Task) error { time.Sleep(50 * time.Millisecond); return nil }
		f.enqueue(200, "call", "a")
		f.start()
		web := f.limiter()
		for range 3 {
			before := len(f.started(len(f.api.Calls()) + 2))
			permit, err := web.Wait(t.Context(), throttle.Need{Limit: "api", Urgent: true})
			f.check(err)
			if passed := len(f.api.Calls()) - before; passed > 2 { // those that start while it is on its way to Redis
				t.Errorf("%d tasks went ahead of the urgent caller", passed)
			}
			permit.Done()
		}
	})
}
