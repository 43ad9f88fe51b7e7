package dispatch

import (
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/queue/lanes"
)

func TestSlotsArePassedOnAfterARoundThatTookJustTheLastOne(t *testing.T) {
	for name, tt := range map[string]struct {
		slotsLeft         int64
		hasMore, wantPass bool
	}{
		"others wait":     {0, true, true},
		"nobody waits":    {0, false, false},
		"a slot is spare": {1, true, false},
	} {
		last := &candidate{needs: []limit.Need{{Limit: "api", Key: "a"}}, verdict: admit.Verdict{Room: tt.slotsLeft, RoomInRates: limit.MaxCost}}
		g := &group{gate: gateFor("a"), tasks: []*candidate{last}, hasMore: tt.hasMore}
		if passes := g.lastSlotTaker() == last; passes != tt.wantPass {
			t.Errorf("%s: slots are passed on: %v, want %v", name, passes, tt.wantPass)
		}
	}
}

func TestAPassThatBorrowsASlotLeavesAnEarlierPassItsOwn(t *testing.T) {
	p := seededPlanner(3, map[string]int{"q": 1}, false)
	q := p.queues[0]
	earlier := p.newRound(q, 1, epoch)
	p.begin(q, 2, epoch) // a poll books the rest
	if !p.freeOneSlot() {
		t.Fatal("the poll gave up no slot")
	}
	p.newRound(q, 1, epoch)
	if running := p.committed(earlier, lanes.Commit{}, view{}, 1, 1, epoch); running != 1 {
		t.Error("the earlier pass has no slot for its task")
	}
}
