package clock

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestConnectingAddsNothingToTheDoubtOfTheFirstReading(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const trip = 20 * time.Millisecond
		store := redistest.Simulated(t)
		syncAll(t, false, newClock(t, store))
		c := newClock(t, redistest.Delayed(t, store, trip))
		syncAll(t, false, c)
		earliest, latest := c.Bounds(time.Since(c.start))
		if doubt := Micros(latest - earliest); doubt > trip+2*time.Millisecond {
			t.Errorf("the clock is in doubt by %s, with Redis %s away", doubt, trip)
		}
	})
}
