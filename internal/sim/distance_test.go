package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

// These count the starts themselves, so they make no allowance for round trips or for the shared clock.
func TestABacklogUsesItsLimitAtAnyDistance(t *testing.T) {
	bucket := throttle.Limit{Rates: []throttle.Rate{{Count: 50, Per: time.Second, Window: throttle.Bucket, Burst: 1}}}
	reserved := perSecond(50)
	reserved.Reserve = 0.2
	for name, c := range map[string]struct {
		limit     throttle.Limit
		change    func(*Scenario)
		each      int // calls a second
		near, far float64
	}{
		"one sliding key":             {limit: perSecond(50), each: 50, near: 0.98, far: 0.97},
		"ten tenants":                 {limit: perSecond(50), each: 50, near: 0.97, far: 0.95, change: func(s *Scenario) { s.addTenants(10, 40) }},
		"200 tenants":                 {limit: perSecond(50), each: 50, near: 0.97, far: 0.95, change: func(s *Scenario) { s.addTenants(200, 3) }},
		"direct callers":              {limit: perSecond(50), each: 50, near: 0.98, far: 0.97, change: func(s *Scenario) { s.Loads[0].Via = Direct }},
		"a reserve":                   {limit: reserved, each: 40, near: 0.98, far: 0.97},
		"spaced calls":                {limit: bucket, each: 50, near: 0.97, far: 0.95},
		"spaced calls of ten tenants": {limit: bucket, each: 50, near: 0.97, far: 0.95, change: func(s *Scenario) { s.addTenants(10, 45) }},
		"five slots": {limit: throttle.Limit{Concurrency: 5}, each: 25, near: 0.95, far: 0.85, change: func(s *Scenario) {
			s.Types[0].Takes, s.Loads[0].Each = 200*ms, 200
		}},
		"five slots, and tasks that come one by one": {limit: throttle.Limit{Concurrency: 5}, each: 25, near: 0.95, far: 0.85, change: func(s *Scenario) {
			s.Types[0].Takes, s.Loads[0].Each, s.Loads[0].Every = 200*ms, 200, 25*ms
		}},
	} {
		for trip, want := range map[time.Duration]float64{4 * ms: c.near, 20 * ms: c.far} {
			if trip < 20*ms && !*full {
				continue
			}
			t.Run(fmt.Sprintf("%s, %s away", name, trip), func(t *testing.T) {
				t.Parallel()
				s := backlog(c.limit)
				s.Length, s.Workers, s.Slots, s.RoundTrip, s.Loads[0].Each = 8*time.Second, 3, 20, trip, 400
				if c.change != nil {
					c.change(&s)
				}
				h := Run(t, s)
				Verify(t, h)
				// From the second period on, each call follows the one that had its token or slot before.
				first, last := 2*c.each, 6*c.each
				if len(h.Calls) < last+c.each/2 {
					t.Fatalf("only %d calls were made", len(h.Calls))
				}
				var took time.Duration
				for i := range c.each / 2 {
					took += h.Calls[last+i].Start - h.Calls[first+i].Start
				}
				used := float64(4*time.Second) * float64(c.each/2) / float64(took)
				if t.Logf("%.1f%% used", 100*used); used < want {
					t.Errorf("want %.0f%%", 100*want)
				}
			})
		}
	}
}
