package counter

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

func TestALargeGrantIsSpentThroughStripesAndTheRestGoesBack(t *testing.T) {
	inSimulatedTime(t, 100_000_000, time.Hour, func(t *testing.T, c *Counter) {
		const callers, each = 8, 12 * largeGrant / 8
		var admitted atomic.Int64
		call := func() {
			if admits(t, c, "") {
				admitted.Add(1)
			}
		}
		var group sync.WaitGroup
		for range callers {
			group.Go(func() {
				for range each {
					call()
				}
			})
		}
		group.Wait()
		if admitted.Load() != callers*each {
			t.Fatalf("%d calls were admitted, want %d", admitted.Load(), callers*each)
		}
		// A stripe is empty just after a new grant, and whenever its last token has been spent.
		inStripes := func() bool {
			g := c.Limit("api").Key("").prefetched.Load()
			return g.stripes != nil && g.stripes.sum() > 0
		}
		for tries := 0; !inStripes(); tries++ {
			if tries == 2*stripeTokens {
				t.Fatal("no stripe holds tokens")
			}
			call()
		}
		time.Sleep(time.Second)
		reading, err := c.ReadKey(t.Context(), limit.Need{Limit: "api"})
		if err != nil {
			t.Fatal(err)
		}
		if used, counted := reading.Used[0], c.Limit("api").Stats().Admitted; used != admitted.Load() || counted != used {
			t.Errorf("Redis counts %d and the metric %d, want %d", used, counted, admitted.Load())
		}
	})
}
