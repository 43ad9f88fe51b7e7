package main

import (
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
)

const (
	fleetSize = 3
	fleetRate = 200
)

// noopCosts has an element for each backlog of no-op tasks that one recipe has run.
type noopCosts struct {
	perSecond, workerMicros, redisMicros []float64
}

func (costs *noopCosts) measure(r *run, c recipe) {
	t := r.newTrial(workerSpec{Recipe: c, Limit: ampleLimit})
	defer t.close()
	t.enqueue(r.scaled(30_000, 3000), 1)
	t.spawnWorkers(1)
	workerCPU, redisCPU := t.fleet[0].cpu(), t.redis.cpu(t.ctx)
	t.ask(orderStart)
	t.awaitRan(t.enqueued)
	microsEach := func(spent time.Duration) float64 { return float64(spent.Microseconds()) / float64(t.enqueued) }
	costs.workerMicros = append(costs.workerMicros, microsEach(t.fleet[0].cpu()-workerCPU))
	costs.redisMicros = append(costs.redisMicros, microsEach(t.redis.cpu(t.ctx)-redisCPU))
	starts := t.finish().Starts
	costs.perSecond = append(costs.perSecond, float64(len(starts)-1)/starts[len(starts)-1].At.Sub(starts[0].At).Seconds())
}

func (costs *noopCosts) cpu() string {
	return textf("worker %.0f µs, Redis %.0f µs", median(costs.workerMicros), median(costs.redisMicros))
}

func measureNoop(r *run) {
	var own, peer noopCosts
	for range r.scaled(rounds, 1) {
		own.measure(r, sluice)
		peer.measure(r, bare)
	}
	rate, peerRate := median(own.perSecond), median(peer.perSecond)
	r.add("No-op tasks under a limit that never binds", textf("%.0f/s, %.2f×", rate, rate/peerRate),
		textf("%s %.0f/s", bare, peerRate), "at least 1.3×", rate >= 1.3*peerRate)
	r.note("Their CPU a task", own.cpu(), textf("%s: %s", bare, peer.cpu()))
}

func (r *run) fleetTrial(c recipe) *trial {
	t := r.newTrial(workerSpec{Recipe: c, Limit: sliding(fleetRate, time.Second)})
	t.serveAPI(mockapi.Config{Count: fleetRate, Per: time.Second})
	return t
}

func (r *run) fleetTasks() int { return r.scaled(4000, 3*fleetRate) }

// fleetBacklog works off 4,000 tasks at 200/1s, once in a run for each recipe.
func (r *run) fleetBacklog(c recipe) outcome {
	if _, done := r.backlogs[c]; !done {
		t := r.fleetTrial(c)
		defer t.close()
		t.enqueue(r.fleetTasks(), 1)
		r.backlogs[c] = t.drain(fleetSize)
	}
	return r.backlogs[c]
}

func (o outcome) pickupsEach() float64 { return float64(o.Pickups) / float64(o.Ran) }

func (o outcome) redisCPUEach() time.Duration { return o.redisCPU / time.Duration(o.Ran) }

func measureFleet(r *run) {
	o, tasks := r.fleetBacklog(sluice), r.fleetTasks()
	most, used := busiest(o.Starts, time.Second), use(o.Starts, fleetRate)
	r.add(textf("%d tasks at 200/1s on 3 workers: calls that reached the API", tasks), textf("%d", o.api.Calls), "", "one a task", o.api.Calls == tasks)
	r.add("Their busiest second, as handlers started", textf("%d", most), "", "at most 200", most <= fleetRate)
	r.add("Their busiest second, as calls arrived, with no margin", textf("%d", o.api.Busiest), "", "at most 200", o.api.Busiest <= fleetRate)
	r.add("Their share of the limit", percent(used), "", "at least 97%", used >= 0.97)
	r.add("Their pickups a task", textf("%.2f", o.pickupsEach()), "", "at most 2.1", o.pickupsEach() <= 2.1)
}

func besideRecipe(c recipe) func(*run) {
	return func(r *run) {
		own, peer := r.fleetBacklog(sluice), r.fleetBacklog(c)
		share := float64(own.redisCPUEach()) / float64(peer.redisCPUEach())
		measure := textf("%d tasks at 200/1s: Redis CPU a task", r.fleetTasks())
		ours := millis(own.redisCPUEach()) + ", " + percent(share)
		theirs := textf("%s: %s (%.0f pickups a task, %s used, busiest second %d)",
			c, millis(peer.redisCPUEach()), peer.pickupsEach(), percent(use(peer.Starts, fleetRate)), busiest(peer.Starts, time.Second))
		if c == polling {
			r.add(measure, ours, theirs, "at most 20%", share <= 0.2)
		} else {
			r.note(measure, ours, theirs)
		}
	}
}

func measureBacklog(r *run) {
	const perSecond = 2000
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: sliding(perSecond, time.Second)})
	defer t.close()
	t.enqueue(perSecond*r.scaled(15, 2)+1, 1)
	used := use(t.drain(fleetSize).Starts, perSecond)
	r.add("A backlog under 2,000/1s on 3 workers: share of the limit", percent(used), "", "at least 97%", used >= 0.97)
}

func measureNoRetry(r *run) {
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: sliding(100, time.Second)})
	defer t.close()
	t.serveAPI(mockapi.Config{Count: 100, Per: time.Second})
	t.enqueue(r.scaled(14_000, 300), 1, asynq.MaxRetry(0))
	o := t.drain(fleetSize)
	missing := t.enqueued - o.api.Calls
	r.add(textf("%d `MaxRetry(0)` tasks at 100/1s: archived, failed, missing", t.enqueued),
		textf("%d, %d, %d", o.queue.Archived, o.queue.FailedTotal, missing), "", "none", o.queue.Archived+o.queue.FailedTotal == 0 && missing == 0)
}

func measureSlots(r *run) {
	const slots = 5
	t := r.newTrial(workerSpec{Recipe: sluice, Limit: throttle.Limit{Concurrency: slots}})
	defer t.close()
	t.serveAPI(mockapi.Config{Latency: 200 * time.Millisecond})
	turns := r.scaled(40, 5)
	t.enqueue(slots*turns+1, 1)
	o := t.drain(fleetSize)
	if o.api.PeakConcurrency > slots {
		r.failf("%d calls ran at once in %d slots", o.api.PeakConcurrency, slots)
	}
	perSecond := float64(slots*turns) / o.Starts[slots*turns].At.Sub(o.Starts[0].At).Seconds()
	r.add("5 slots of 200 ms calls on 3 workers", textf("%.1f calls/s", perSecond), "", "at least 22", perSecond >= 22)
}

func measureWindows(r *run) {
	const perSecond, burst, margin = 100, 20, 25 * time.Millisecond
	against := func(window throttle.Window, burst int, api mockapi.Window) {
		rate := throttle.Rate{Count: perSecond, Per: time.Second, Window: window, Burst: int64(burst)}
		t := r.newTrial(workerSpec{Recipe: sluice, Limit: throttle.Limit{Rates: []throttle.Rate{rate}, Margin: margin}})
		defer t.close()
		t.serveAPI(mockapi.Config{Window: api, Count: perSecond, Per: time.Second, Burst: burst})
		t.enqueue(perSecond*r.scaled(10, 3)+1, 1)
		seen := t.drain(fleetSize).api
		r.add(textf("3 workers against a %s API of 100/1s, margin %s: 429s, share used", window, millis(margin)),
			textf("%d, %s", seen.Refused, percent(seen.Use)), "", "none, at least 95%", seen.Refused == 0 && seen.Use >= 0.95)
	}
	against(throttle.Sliding, 0, mockapi.Sliding)
	against(throttle.Fixed, 0, mockapi.Fixed)
	against(throttle.Bucket, burst, mockapi.Bucket)
}

// measureSpacing uses a bucket that cannot save up, so every late start is lost for good.
func measureSpacing(r *run) {
	against := func(perSecond int) {
		t := r.newTrial(workerSpec{Recipe: sluice, Limit: bucket(perSecond, 1)})
		defer t.close()
		t.enqueue(perSecond*r.scaled(4, 2)+1, 1)
		starts := t.drain(1).Starts
		used := use(starts, perSecond)
		r.add(textf("A bucket of %d/1s with a burst of 1 and no margin: share used, shortest gap", perSecond),
			percent(used)+", "+exactMillis(slices.Min(gaps(starts))), "even spacing "+millis(time.Second/time.Duration(perSecond)), "at least 90%", used >= 0.9)
	}
	against(50)
	against(100)
}
