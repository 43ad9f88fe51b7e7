package lanes

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

var scriptTime = regexp.MustCompile(`cmdstat_evalsha:calls=\d+,usec=(\d+)`)

// scriptMicros gives the time that Redis has spent in scripts since the last call.
func (f *fixture) scriptMicros() float64 {
	stats, err := f.rdb.Info(f.t.Context(), "commandstats").Result()
	f.check(err)
	f.check(f.rdb.ConfigResetStat(f.t.Context()).Err())
	match := scriptTime.FindStringSubmatch(stats)
	if match == nil {
		return 0
	}
	micros, err := strconv.ParseFloat(match[1], 64)
	f.check(err)
	return micros
}

// BenchmarkRound reports Redis's own time for a claim and its commit. It takes the
// quickest of many short runs, since the others were interrupted on a busy machine.
func BenchmarkRound(b *testing.B) {
	redistest.Require(b)
	for _, kind := range []string{"pending", "park", "parked"} {
		for _, slots := range []int{1, 16} {
			b.Run(kind+"/"+strconv.Itoa(slots), func(b *testing.B) {
				f, rounds := newFixture(b), max(20/slots, 4)
				var quickest float64
				for run := 0; b.Loop(); run++ {
					f.check(f.rdb.FlushAll(b.Context()).Err())
					if ids := numbered("task", rounds*slots+1); kind == "parked" {
						f.park("a", Width{Tasks: slots}, ids...)
					} else {
						f.enqueue(ids...)
					}
					f.scriptMicros()
					for range rounds {
						f.round(slots, kind == "park")
					}
					if micros := f.scriptMicros(); run <= 1 || micros < quickest { // the first run sends the scripts
						quickest = micros
					}
				}
				b.ReportMetric(quickest/float64(rounds), "redis-µs/round")
			})
		}
	}
}

// round starts all that one claim brings, or parks it.
func (f *fixture) round(slots int, park bool) {
	var c Commit
	claim := f.claim(slots)
	for _, task := range claim.Pending {
		move := startMove(queue.Gate{}, task, 1)
		if move.Lane = laneFor("a"); park {
			move = f.parkMove(task.ID, laneFor("a"), gateFor("a"), f.now+hour)
			move.Asks = move.Asks.With(queue.Ask{Limit: "api", Cost: 1})
		}
		c.Moves = append(c.Moves, move)
	}
	for _, g := range claim.Gates {
		for _, task := range tasksAt(g) {
			c.Moves = append(c.Moves, startMove(g.Gate, task, 1))
		}
		c.Gates = append(c.Gates, GateUpdate{Gate: g.Gate, Due: f.now, Width: Width{Tasks: slots}})
	}
	if len(c.Moves) != slots {
		f.t.Fatalf("claimed %d tasks for %d slots", len(c.Moves), slots)
	}
	f.commit(c)
}
