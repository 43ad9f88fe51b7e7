package admit

import "github.com/sluice/sluice/internal/limit/clock"

// Alarms gives the jobs that sleep by this limiter's clock.
func (l *Limiter) Alarms() *clock.Alarms { return &l.env.Alarms }
