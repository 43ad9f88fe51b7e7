package dispatch

import (
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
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
