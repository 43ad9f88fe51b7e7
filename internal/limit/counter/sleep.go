package counter

import (
	"context"
	"time"
)

// sleepPrecisely is for short waits, where the lateness of a timer would count.
func sleepPrecisely(ctx context.Context, d time.Duration) error {
	start := time.Now()
	end, byTimer := start.Add(d), max(d-timerLateness, 0)
	select {
	case <-time.After(byTimer):
	case <-ctx.Done():
		return ctx.Err()
	}
	// A timer that was exact to the nanosecond needs no help. Its clock is simulated, and stands still in the kernel.
	if time.Since(start) != byTimer {
		sleepInKernel(time.Until(end))
	}
	time.Sleep(time.Until(end)) // the kernel's sleep can be interrupted
	return nil
}
