package throttle

import (
	"testing"
	"time"
)

// refuseAnUrgentCall fills a window of 120 at the start of the timeline, and has an urgent call find it full.
func (tl timeline) refuseAnUrgentCall(l *Limiter) {
	tl.offer(l, 1, 1, Need{Limit: "api", Cost: 120, Urgent: true})
	tl.offer(l, 1, 0, urgent)
}

func TestOnlyAWindowThatRefusedAnUrgentCallIsSpread(t *testing.T) {
	for name, c := range map[string]struct {
		limit Limit
		want  int
	}{
		"with no reserve":       {Limit{Rates: rates("120/min")}, 1},
		"beside a longer one":   {Limit{Rates: rates("120/min", "1000/day")}, 1},
		"but not with reserves": {Limit{Rates: rates("120/min"), Reserve: 0.1}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				l := tl.limiter(c.limit)
				tl.refuseAnUrgentCall(l)
				tl.at(61 * time.Second)
				tl.offer(l, 10, c.want, costing(10))
				tl.offer(l, 1, 1, urgent)
				tl.at(67 * time.Second) // eleven tokens take 5.5 s at the even pace
				tl.offer(l, 1, 1, costing(5))
			})
		})
	}
}

func TestUrgentCallsThatFindRoomSpreadNothing(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("120/min")})
		tl.offer(l, 8, 8, costing(10))
		tl.offer(l, 10, 10, urgent)
		tl.offer(l, 4, 3, costing(10))
	})
}

func TestARefundLetsASpreadBacklogGoOn(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("120/min")})
		tl.refuseAnUrgentCall(l)
		tl.at(61 * time.Second)
		estimate := tl.take(l, costing(60))
		tl.at(64 * time.Second)
		tl.offer(l, 1, 0, costing(10))
		tl.must(estimate.Settle(tl.Context(), "api", 4))
		tl.offer(l, 2, 1, costing(10))
	})
}

func TestSpreadingEndsWhenUrgentCallsDo(t *testing.T) {
	onTimeline(t, func(tl timeline) {
		l := tl.limiter(Limit{Rates: rates("120/min", "10000/day")}) // the day keeps the ledger alive
		tl.refuseAnUrgentCall(l)
		tl.at(9 * time.Minute)
		tl.offer(l, 12, 1, costing(10))
		tl.at(12 * time.Minute)
		tl.offer(l, 12, 12, costing(10))
	})
}
