package main

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
)

const (
	bindingRate  = 50
	bindingSlots = 5
	callTime     = 200 * time.Millisecond
)

var useRoundTrips = [2]time.Duration{4 * time.Millisecond, 20 * time.Millisecond}

// bindingLimit is a limit that holds back a backlog on three workers, and allows count starts in each period.
type bindingLimit struct {
	about   string
	spec    workerSpec
	tenants int
	count   int
	period  time.Duration
	peer    recipe
	// targets are the shares to reach at useRoundTrips.
	targets [2]float64
}

var (
	oneSlidingKey = bindingLimit{
		about: "50/1s on one sliding key", spec: workerSpec{Limit: sliding(bindingRate, time.Second)}, tenants: 1,
		count: bindingRate, period: time.Second, peer: sleeping, targets: [2]float64{0.98, 0.97},
	}
	defaultBucket = bindingLimit{
		about: "a bucket of 50/1s with a burst of 1", spec: workerSpec{Limit: bucket(bindingRate, 1)}, tenants: 1,
		count: bindingRate, period: time.Second, peer: sleeping, targets: [2]float64{0.97, 0.95},
	}
	fiveSlots = bindingLimit{
		about: "a concurrency of 5 with calls of 200 ms", spec: workerSpec{Limit: throttle.Limit{Concurrency: bindingSlots}}, tenants: 1,
		count: bindingSlots, period: callTime, peer: semaphore, targets: [2]float64{0.95, 0.85},
	}
)

func sharedByTenants(tenants int) bindingLimit {
	return bindingLimit{
		about: textf("50/1s shared by %d tenants with 20/1s each", tenants), tenants: tenants,
		spec:  workerSpec{Limit: sliding(20, time.Second), Shared: new(sliding(bindingRate, time.Second))},
		count: bindingRate, period: time.Second, peer: sleeping, targets: [2]float64{0.97, 0.95},
	}
}

// measureUse shows what distance from Redis costs the limit.
func (b bindingLimit) measureUse(r *run) {
	for i, roundTrip := range useRoundTrips {
		own, ownText := b.try(r, sluice, roundTrip)
		_, peerText := b.try(r, b.peer, roundTrip)
		r.add(textf("Share used of %s, Redis %v away", b.about, roundTrip), ownText, textf("%s: %s", b.peer, peerText),
			textf("at least %.0f%%", 100*b.targets[i]), own >= b.targets[i])
	}
}

// try gives the share that a recipe used, and that again in words, with how close it came to the limit.
func (b bindingLimit) try(r *run, c recipe, roundTrip time.Duration) (float64, string) {
	spec := b.spec
	spec.Recipe = c
	t := r.newTrial(spec)
	defer t.close()
	if spec.Limit.Concurrency > 0 {
		t.serveAPI(mockapi.Config{Latency: callTime})
	}
	if c == semaphore {
		fillSemaphore(t.ctx, t.redis.Client, spec.Limit.Concurrency)
	}
	timed := b.count * (int(time.Duration(r.scaled(10, 3))*time.Second/b.period) + 1)
	// Twice as many, so that the backlog is still deep when the timing ends.
	t.enqueue(2*timed, b.tenants)
	measured := t.moveRedisAway(roundTrip)
	t.startWorkers(fleetSize)
	t.awaitRan(timed + b.count)
	o := t.finish()

	used := steadyUse(o.Starts[:timed], b.count, b.period)
	return used, textf("%s (%s, round trip %s)", percent(used), b.closest(o), millis(measured))
}

func (b bindingLimit) closest(o outcome) string {
	switch limit := b.spec.Limit; {
	case limit.Concurrency > 0:
		return textf("%d at once at most", o.api.PeakConcurrency)
	case limit.Rates[0].Window == throttle.Bucket:
		return "shortest gap " + exactMillis(slices.Min(gaps(o.Starts)))
	default:
		return textf("%d in the busiest second", busiest(withoutKeys(o.Starts), b.period))
	}
}
