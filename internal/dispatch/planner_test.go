package dispatch

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/queue/lanes"
)

var epoch = time.Unix(1_800_000_000, 0)

func seededPlanner(slots int, priorities map[string]int, strict bool) *planner {
	return newPlanner(slots, priorities, strict, 0)
}

// runOne tells the planner of a round that starts one task, which ends at once.
func runOne(p *planner, r *round, c lanes.Claim, after view, now time.Time) {
	p.claimed(r, c, after, now)
	p.committed(r, lanes.Commit{}, after, p.confirmForCommit(r, 1, 1, now), 1, now)
	p.ended(r, now)
	p.slotFreed()
}

func TestQueuesShareASlotByTheirPriorities(t *testing.T) {
	const rounds = 3000
	for name, c := range map[string]struct {
		strict bool
		want   map[string]float64
	}{
		"weighted": {false, map[string]float64{"high": 0.6, "middle": 0.3, "low": 0.1}},
		"strict":   {true, map[string]float64{"high": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			p := seededPlanner(1, map[string]int{"high": 6, "middle": 3, "low": 1}, c.strict)
			backlog := view{View: lanes.View{Pending: 1000}}
			for _, q := range p.queues {
				q.saw(backlog, epoch)
			}
			shares := map[string]float64{}
			for range rounds {
				begun, _ := p.plan(epoch)
				if len(begun) != 1 {
					t.Fatalf("%d rounds began for one slot", len(begun))
				}
				shares[begun[0].queue.name] += 1.0 / rounds
				runOne(p, begun[0], lanes.Claim{Pending: make([]lanes.Task, 1), PendingQuota: 1}, backlog, epoch)
			}
			for _, q := range p.queues {
				if got, want := shares[q.name], c.want[q.name]; math.Abs(got-want) > want/10 {
					t.Errorf("queue %s got %.3f of the starts, want %.1f", q.name, got, want)
				}
			}
		})
	}
}

func TestEachCommitOfALateRoundKeepsItsSlot(t *testing.T) {
	p, backlog := seededPlanner(4, map[string]int{"q": 1}, false), view{View: lanes.View{Pending: 100}}
	p.queues[0].saw(backlog, epoch)
	begun, _ := p.plan(epoch)
	r, late := begun[0], epoch.Add(2*basePatience)
	p.claimed(r, lanes.Claim{Pending: make([]lanes.Task, 4), PendingQuota: 4}, backlog, epoch)
	first, second := p.confirmForCommit(r, 1, 1, late), p.confirmForCommit(r, 3, 1, late)
	p.pendingDecided(r)
	running := p.committed(r, lanes.Commit{}, backlog, first, 1, late)
	p.plan(late) // which books every free slot
	if running += p.committed(r, lanes.Commit{}, backlog, second, 1, late); running != 2 {
		t.Errorf("%d of the 2 tasks that were started have a slot", running)
	}
}

func TestSlotsThatAQueueCannotFillGoToTheNextInTheSamePlan(t *testing.T) {
	p := seededPlanner(10, map[string]int{"a": 2, "b": 1}, true)
	p.queues[0].saw(view{View: lanes.View{Pending: 3}}, epoch)
	p.queues[1].saw(view{View: lanes.View{Pending: 100}}, epoch)
	begun, _ := p.plan(epoch)
	var slots []int
	for _, r := range begun {
		slots = append(slots, r.request.Slots)
	}
	if !slices.Equal(slots, []int{3, 7}) {
		t.Errorf("the rounds have %v slots, want 3 and 7", slots)
	}
}

func TestAWorkerThatLosesRacesAsksLessOftenUntilItWins(t *testing.T) {
	const tokenEvery = 5 * time.Millisecond
	p, now := seededPlanner(4, map[string]int{"q": 1}, false), epoch
	nextToken := func() view {
		return view{View: lanes.View{Scheduled: 100, FirstGate: gateFor("a"), FirstWidth: lanes.DefaultWidth}, firstDue: now.Add(tokenEvery)}
	}
	nextRound := func() (r *round, waited time.Duration) {
		for from := now; ; {
			begun, again := p.plan(now)
			if len(begun) > 0 {
				return begun[0], now.Sub(from)
			}
			now = again
		}
	}
	p.queues[0].saw(nextToken(), now)

	var waits []time.Duration
	for range 8 {
		r, waited := nextRound()
		waits = append(waits, waited)
		p.claimed(r, lanes.Claim{}, nextToken(), now)
		p.ended(r, now)
	}
	if last := waits[len(waits)-1]; waits[0] != tokenEvery || !slices.IsSorted(waits) || last < 10*tokenEvery || last > tokenEvery+maxLag {
		t.Errorf("after each lost race it waited %v, want a rise from %s to about %s", waits, tokenEvery, maxLag)
	}

	r, _ := nextRound()
	runOne(p, r, lanes.Claim{Gates: []lanes.GateClaim{{Gate: gateFor("a"), Quota: 1}}}, nextToken(), now)
	if wait := p.nextGateClaimAt(p.queues[0]).Sub(now); wait != tokenEvery {
		t.Errorf("after a win it comes for the gate in %s, want %s", wait, tokenEvery)
	}
}
