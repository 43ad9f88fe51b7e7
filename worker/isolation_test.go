package worker_test

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
)

// offerBehindHeavy parks a task that cannot fit the shared limit and a light
// one behind it, and offers four tasks of two other tenants. Only those four may start.
func (f *fleet) offerBehindHeavy(heavyCost, lightCost string, parkedTogether bool) {
	f.t.Helper()
	f.enqueue(1, "call", "heavy "+heavyCost)
	f.enqueue(1, "call", "heavy 1")
	offer := func() {
		f.enqueue(2, "call", "b "+lightCost)
		f.enqueue(2, "call", "c "+lightCost)
	}
	if parkedTogether {
		offer()
		f.parkAll("shared", func() { f.parked(6) })
	} else {
		f.start()
		f.parked(2)
		offer()
	}
	f.started(4)
	f.parked(2)
	if starts := f.startsOf("heavy"); starts != 0 {
		f.t.Errorf("%d tasks of the heavy lane started", starts)
	}
}

var arrivals = map[string]bool{"others arrive later": false, "all are parked together": true}

func TestATaskThatALiveChangeRulesOutHoldsOnlyItsLane(t *testing.T) {
	for name, together := range arrivals {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(10_000))
			f.stack(perSecond(100))
			operator := f.limiter()
			f.check(operator.Set(t.Context(), "shared", "", throttle.Override{Rates: perSecond(40).Rates}))
			f.offerBehindHeavy("50", "15", together)
			f.check(operator.Reset(t.Context(), "shared", ""))
			f.drained(6)
		})
	}
}

func TestOthersUseTheRestOfAQuotaThatAHeavyTaskCannot(t *testing.T) {
	zone := "UTC"
	if time.Now().UTC().Hour() == 23 { // the day must not end during the test
		zone = "Asia/Tokyo"
	}
	for name, together := range arrivals {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, perSecond(10_000))
			f.stack(throttle.Limit{Rates: []throttle.Rate{{Count: 10_000, Per: 24 * time.Hour}}, Window: throttle.Fixed, Timezone: zone})
			_, err := f.limiter().Wait(t.Context(), throttle.Need{Limit: "shared", Cost: 6000})
			f.check(err)
			f.offerBehindHeavy("5000", "1000", together)
			f.costNothing()
		})
	}
}

func TestABrokenCountHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	const count = "sluice:v1:b:{api=broken}"
	for name, c := range map[string]struct {
		key     string
		command []any
	}{
		"a count of the wrong type": {count, []any{"SET", count, "text"}},
		"slots of the wrong type":   {count + ":slots", []any{"SET", count + ":slots", "text"}},
		"a count with a bad field":  {count, []any{"HSET", count, "m", "text"}},
	} {
		runSimulated(t, name, func(t *testing.T) {
			const broken, healthy = 3, 30
			f := newSimulatedFleet(t, throttle.Limit{Rates: every(10_000, time.Hour).Rates, Concurrency: 100})
			f.check(f.rdb.Do(t.Context(), c.command...).Err())
			f.enqueue(broken, "call", "broken", asynq.MaxRetry(0))
			f.start()
			f.parked(broken)
			// The healthy tasks are spread out, so that they span several tries of the broken key.
			for range healthy {
				f.enqueue(1, "call", "healthy")
				time.Sleep(50 * time.Millisecond)
				if held := f.queue().Scheduled - broken; held > 0 {
					t.Fatalf("%d tasks of a healthy key are parked", held)
				}
			}
			f.started(healthy)

			f.check(f.rdb.Del(t.Context(), c.key).Err())
			f.parked(0)
			if q := f.queue(); f.startsOf("broken") != broken || q.FailedTotal != 0 {
				t.Errorf("%d tasks of the mended key started and %d failed, want %d and none", f.startsOf("broken"), q.FailedTotal, broken)
			}
		})
	}
}
