package throttle

import (
	"time"
)

// Now gives the time that all processes share. Until the limiter has reached
// Redis it gives the wall clock; from then on it never steps back.
func (l *Limiter) Now() time.Time { return l.core().Now() }
