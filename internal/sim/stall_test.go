package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestSpacedCallsGoOnEvenlyAfterABriefStall(t *testing.T) {
	t.Parallel()
	const gap, stall = 20 * ms, 80 * ms
	s := backlog(throttle.Limit{Rates: []throttle.Rate{{Count: 50, Per: time.Second, Window: throttle.Bucket, Burst: 1}}})
	s.Length, s.Workers, s.Slots, s.RoundTrip = 5*time.Second, 3, 20, 4*ms
	s.addTenants(10, 25)
	for _, at := range []time.Duration{2003 * ms, 3511 * ms} {
		for worker := range s.Workers {
			s.Faults = append(s.Faults, Fault{Kind: Freeze, At: at, For: stall, Worker: worker})
		}
	}
	h := Run(t, s)
	Verify(t, h)
	if len(h.Calls) < 220 {
		t.Errorf("%d calls were made, want at least 220", len(h.Calls))
	}
	for i := 1; i < len(h.Calls); i++ {
		between := span{h.Calls[i-1].Start, h.Calls[i].Start}
		if between.to-between.from > 4*gap && !slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.span().overlaps(between) }) {
			t.Errorf("no call started from %s to %s, though no worker was stalled", between.from, between.to)
		}
	}
}
