package main

import "time"

// ampleLimit never binds.
var ampleLimit = sliding(1e6, time.Second)

// farTarget is how many times bare asynq's rate Sluice should reach.
type farTarget struct{ rates, concurrency float64 }

// measureFar compares the release of parked tasks with bare asynq's pending list.
// No limit binds, so round trips alone set the pace.
func measureFar(roundTrip time.Duration, target farTarget) func(*run) {
	return func(r *run) {
		perSecond := func(spec workerSpec) (float64, time.Duration) {
			t := r.newTrial(spec)
			defer t.close()
			// No worker runs more than a task a slot in each round trip.
			t.enqueue(min(workerSlots*int(t.timedSpan()/roundTrip), 20_000), 1)
			if spec.Recipe == sluice {
				t.parkPaused(0)
			}
			measured := t.moveRedisAway(roundTrip)
			return t.timeOneWorker(), measured
		}
		peer, peerTrip := perSecond(workerSpec{Recipe: bare})
		add := func(limits string, spec workerSpec, times float64) {
			spec.Recipe = sluice
			own, ownTrip := perSecond(spec)
			r.add(textf("Parked no-op tasks on one worker, Redis %v away: %s", roundTrip, limits),
				textf("%.0f/s, %.2f× (round trip %s)", own, own/peer, exactMillis(ownTrip)),
				textf("%s %.0f/s (round trip %s)", bare, peer, exactMillis(peerTrip)), textf("at least %v×", times), own >= times*peer)
		}
		withSlots := ampleLimit
		withSlots.Concurrency = 5 * workerSlots
		add("one key", workerSpec{Limit: ampleLimit}, target.rates)
		add("two stacked limits", workerSpec{Limit: ampleLimit, Shared: &ampleLimit}, target.rates)
		add("a concurrency limit", workerSpec{Limit: withSlots}, target.concurrency)
	}
}

func (r *run) timedSpan() time.Duration {
	return time.Duration(r.scaled(2000, 1000)) * time.Millisecond
}

// timeOneWorker gives the tasks a second that a new worker runs, from its first
// start until timedSpan has passed or none is left. It finishes the trial.
func (t *trial) timeOneWorker() float64 {
	t.startWorkers(1)
	t.awaitRan(1)
	t.sleep(t.timedSpan())
	stopped := time.Now()
	starts := t.finish().Starts
	if len(starts) == t.enqueued {
		stopped = starts[len(starts)-1].At
	}
	return float64(len(startsBetween(starts, starts[0].At, stopped))) / stopped.Sub(starts[0].At).Seconds()
}

// measureCalls counts every command of a large fleet, idle polls included, from
// a backlog's arrival to its last start.
func measureCalls(r *run) {
	const workers = 20
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: sliding(fleetRate, time.Second)})
	defer t.close()
	t.startWorkers(workers)
	t.sleep(time.Second) // for them to connect and load their scripts
	before := t.ask(orderReport).RedisCalls
	t.enqueue(fleetRate*r.scaled(8, 3)+1, 1)
	t.awaitRan(t.enqueued)
	each := float64(t.ask(orderReport).RedisCalls-before) / float64(t.enqueued)
	used := use(t.finish().Starts, fleetRate)
	r.add("Redis calls a task with 20 workers on one key of 200/1s, parking and idle polls included",
		textf("%.1f, %s used", each, percent(used)), "", "at most 6", each <= 6)
}
