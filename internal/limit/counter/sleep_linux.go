package counter

import (
	"time"

	"golang.org/x/sys/unix"
)

// timerLateness is about a millisecond on Linux, where Go's timers wait in epoll.
const timerLateness = 1500 * time.Microsecond

func sleepInKernel(d time.Duration) {
	if d > 0 {
		span := unix.NsecToTimespec(d.Nanoseconds())
		_ = unix.Nanosleep(&span, nil)
	}
}
