package worker_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit/admit"
)

func TestAnIdleFleetKeepsTheClockThroughItsHoldersEnd(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		reader := admit.Of(f.limiter())
		holder := func() string {
			lease, err := reader.ReadClock(t.Context())
			f.check(err)
			return lease.Holder
		}
		first := f.start()
		time.Sleep(2 * time.Second)
		f.start()
		firstName := holder()
		for range 40 {
			if time.Sleep(300 * time.Millisecond); holder() != firstName || firstName == "" {
				t.Fatalf("the lease went from %q to %q while its holder ran", firstName, holder())
			}
		}
		first.Shutdown()
		f.until("the lease lapses", func() bool { return holder() != firstName })
		if time.Sleep(1100 * time.Millisecond); holder() == "" {
			t.Error("nobody took the lease within a second of its end")
		}
	})
}
