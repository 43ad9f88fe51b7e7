//go:build !linux

package counter

import "time"

// Go's timers are precise enough on other systems.
const timerLateness = 0

func sleepInKernel(time.Duration) {}
