package main

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const (
	rounds    = 5
	warmUpKey = "warm-up"
)

var hotKey = []string{"hot"}

// admitCosts holds each round's cost of one admission.
type admitCosts struct{ nanos, allocations, redisCalls, ownCPU, redisCPU []float64 }

// time adds a round in which every call should be admitted.
func (c *admitCosts) time(r *run, l openLimiter, keys []string, calls int) {
	var before, after runtime.MemStats
	runtime.GC()
	redisBefore, ownBefore := l.server.cpu(r.ctx), ownCPU()
	runtime.ReadMemStats(&before)
	sent, began := l.rdb.calls.Load(), time.Now()
	admitted := must(hammer(r.ctx, l.admit, keys, calls))
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	c.ownCPU = append(c.ownCPU, float64(ownCPU()-ownBefore)/float64(calls))
	c.redisCPU = append(c.redisCPU, float64(l.server.cpu(r.ctx)-redisBefore)/float64(calls))
	if admitted != calls {
		r.failf("only %d of %d calls within the limit were admitted", admitted, calls)
	}
	c.nanos = append(c.nanos, float64(took)/float64(calls))
	c.allocations = append(c.allocations, float64(after.Mallocs-before.Mallocs)/float64(calls))
	c.redisCalls = append(c.redisCalls, float64(l.rdb.calls.Load()-sent)/float64(calls))
}

func (c *admitCosts) cpuText() string {
	return textf("%.0f ns in the caller, %.0f ns in Redis", median(c.ownCPU), median(c.redisCPU))
}

func ownCPU() time.Duration {
	times := must(must(process.NewProcess(int32(os.Getpid()))).Times())
	return time.Duration((times.User + times.System) * float64(time.Second))
}

// openLimiter is a contender on a Redis of its own.
type openLimiter struct {
	admit  admitFunc
	rdb    *countingClient
	server *redisServer
}

// withLimiter gives use a limiter on an empty Redis, with its connections open and its scripts loaded.
func (r *run) withLimiter(c contender, count int, per time.Duration, use func(openLimiter)) {
	server := r.startRedis()
	defer server.stop()
	rdb := newCountingClient(server.addr)
	defer rdb.Close()
	admit, stop := c.open(rdb.Client, count, per)
	defer stop()
	must(hammer(r.ctx, admit, []string{warmUpKey}, 1000))
	use(openLimiter{admit, rdb, server})
}

func measureAdmit(r *run) {
	costs := make([]admitCosts, len(contenders))
	for range r.scaled(rounds, 1) {
		for i, c := range contenders {
			r.withLimiter(c, c.ample, time.Second, func(l openLimiter) {
				costs[i].time(r, l, hotKey, r.scaled(c.calls, c.calls/4))
			})
		}
	}
	// That limit never binds, so the same load also meets one that does.
	const count = 1_000_000
	r.withLimiter(sluiceLimiter, count, time.Hour, func(l openLimiter) {
		if admitted := must(hammer(r.ctx, l.admit, hotKey, 2*count)); admitted > count {
			r.failf("%d calls were admitted under a limit of %d", admitted, count)
		}
	})

	own, remote, pipelined, local := costs[0], costs[1], costs[2], costs[3]
	nanos, localNanos := median(own.nanos), median(local.nanos)
	beside := func(measure, peer string, peerNanos float64) {
		r.add(measure, textf("%.1f ns, %.0f× as fast", nanos, peerNanos/nanos), textf("%s %.0f ns", peer, peerNanos), "at least 200×", peerNanos >= 200*nanos)
	}
	beside("One hot key, 32 goroutines: time an admission", redisRate.name, median(remote.nanos))
	beside("The same, with the peer on go-redis's experimental pipelining", pipelinedRate.name, median(pipelined.nanos))
	r.add("The same, beside a limiter that is not distributed", textf("%.1f ns", nanos),
		textf("x/time/rate %.1f ns", localNanos), "no slower", nanos <= localNanos)
	// Refills allocate, which this spreads over the admissions.
	r.add("Allocations an admission", textf("%.3f", median(own.allocations)),
		textf("redis_rate %.0f", median(remote.allocations)), "none", median(own.allocations) < 0.005)
	r.add("Redis calls an admission", oneIn(median(own.redisCalls)),
		textf("redis_rate %.0f", median(remote.redisCalls)), "at most 1 in 1,000", median(own.redisCalls) <= 1.0/1000)
}

func oneIn(share float64) string { return textf("1 in %.0f", 1/share) }

func measureCold(r *run) {
	const eachKey = 5
	keys := make([]string, r.scaled(10_000, 2000))
	for i := range keys {
		keys[i] = "tenant-" + strconv.Itoa(i)
	}
	shared := []contender{sluiceLimiter, redisRate, pipelinedRate}
	costs := make([]admitCosts, len(shared))
	for range r.scaled(rounds, 1) {
		for i, c := range shared {
			r.withLimiter(c, eachKey, time.Hour, func(l openLimiter) {
				costs[i].time(r, l, keys, eachKey*len(keys))
				if over := must(hammer(r.ctx, l.admit, keys, len(keys))); over > 0 {
					r.failf("%s admitted %d calls over the limit", c.name, over)
				}
			})
		}
	}
	own := median(costs[0].nanos)
	beside := func(measure string, i int, least float64) {
		peer := median(costs[i].nanos)
		r.add(measure, textf("%.0f ns, %.2f× as fast, %.2f Redis calls", own, peer/own, median(costs[0].redisCalls)),
			textf("%s %.0f ns", shared[i].name, peer), textf("at least %g×", least), peer >= least*own)
		r.note("CPU an admission, there", costs[0].cpuText(), shared[i].name+" "+costs[i].cpuText())
	}
	beside(textf("%d cold keys: time an admission", len(keys)), 1, 1.1)
	beside("The same, with the peer on go-redis's experimental pipelining", 2, 1)
}
