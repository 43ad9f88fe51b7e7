package main

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

func measureIdle(r *run) {
	worker := workerSpec{Urgent: true, Limit: sliding(1, 24*time.Hour)}
	alone, peer := r.idleCost(sluice, worker, 1, 0), r.idleCost(bare, worker, 1, 0)
	r.add("An idle worker with an urgent type", alone.String(), textf("%s %s", bare, peer),
		"2× the commands", alone.commands <= 2*peer.commands)

	tasks := r.scaled(10_000, 500)
	parked := r.idleCost(sluice, worker, 1, tasks)
	r.add(textf("A worker whose %d tasks wait for tomorrow", tasks), parked.String(), textf("%s, idle, %s", bare, peer),
		"3× the commands", parked.commands <= 3*peer.commands)

	worker.Queues = 20
	fleet, peer := r.idleCost(sluice, worker, 3, 0), r.idleCost(bare, worker, 3, 0)
	r.add("Three idle workers on 20 queues", fleet.String(), textf("%s %s", bare, peer), "no more calls", fleet.calls <= peer.calls)

	for _, away := range []time.Duration{0, 4 * time.Millisecond, 20 * time.Millisecond} {
		delay, trip := r.idleStart(sluice, away, r.scaled(21, 5))
		peerDelay, _ := r.idleStart(bare, away, r.scaled(7, 3))
		r.add(textf("A limited task's start on an idle worker, with round trips of %s: median", millis(trip)),
			millis(delay), textf("%s %s", bare, millis(peerDelay)), "20 ms and two round trips", delay <= 20*time.Millisecond+2*trip)
	}
}

// idleCost is for each second. Calls are what workers send, and commands are those and the ones inside scripts.
type idleCost struct{ core, calls, commands float64 }

func (c idleCost) String() string {
	return textf("%.1f Redis commands/s in %.1f calls/s, %s of a core", c.commands, c.calls, percent(c.core))
}

// idleCost counts at the server, since workers have connections that their client's hooks do not see.
func (r *run) idleCost(c recipe, spec workerSpec, workers, tasks int) idleCost {
	span := time.Duration(r.scaled(20, 4)) * time.Second // a multiple of most of the workers' intervals
	spec.Recipe = c
	t := r.newTrial(spec)
	defer t.close()
	t.enqueue(tasks, 100)
	t.startWorkers(workers)
	t.awaitParked()
	t.sleep(2 * time.Second)
	cpu := func() (sum time.Duration) {
		for _, w := range t.fleet {
			sum += w.cpu()
		}
		return sum
	}
	cpuBefore, commandsBefore := cpu(), t.commandsRun()
	calls := t.callsWithin(span)
	spent, commands := cpu()-cpuBefore, t.commandsRun()-commandsBefore
	t.finish()
	return idleCost{spent.Seconds() / span.Seconds(), float64(calls) / span.Seconds(), float64(commands) / span.Seconds()}
}

// commandsRun leaves out the commands by which the benchmark counts.
func (t *trial) commandsRun() (sum int) {
	for name, stats := range must(t.redis.InfoMap(t.ctx, "commandstats").Result())["Commandstats"] {
		if name != "cmdstat_info" && name != "cmdstat_monitor" {
			calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
			sum += must(strconv.Atoi(calls))
		}
	}
	return sum
}

// callsWithin counts the commands that MONITOR shows to come from a client.
func (t *trial) callsWithin(span time.Duration) (calls int) {
	conn := must(net.Dial("tcp", t.redis.addr))
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(span)))
	must(fmt.Fprint(conn, "MONITOR\r\n"))
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if strings.Contains(lines.Text(), " [0 127.0.0.1:") {
			calls++
		}
	}
	return calls
}

// idleStart gives the median time from a stock client's enqueue, beside Redis, to the start of the handler.
func (r *run) idleStart(c recipe, away time.Duration, tasks int) (delay, trip time.Duration) {
	// The pause is long enough for a worker to give back its tokens, and keeps step with none of its intervals.
	const pause = 1370 * time.Millisecond
	t := r.newTrial(workerSpec{Recipe: c, Urgent: true, Limit: sliding(50, time.Second)})
	defer t.close()
	t.placeRedis(away)
	trip = t.roundTripTo(t.spec.Redis)
	t.startWorkers(1)
	sentAt := map[string]time.Time{}
	for id := range tasks {
		t.sleep(pause)
		sentAt[strconv.Itoa(id)] = time.Now()
		t.enqueue(1, 1)
	}
	t.awaitRan(tasks)
	var delays []float64
	for _, s := range t.finish().Starts {
		delays = append(delays, float64(s.At.Sub(sentAt[s.ID])))
	}
	return time.Duration(median(delays)), trip
}
