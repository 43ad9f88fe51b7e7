package rules

import "time"

// SurelyOpen tells whether every task's hours are open all the way from one time to another.
func (h *Hours) SurelyOpen(from, to time.Time) bool {
	if h.zoneOf != nil {
		return false
	}
	// Windows may follow each other with no gap. If they do so for over a week, they never close.
	for at := from; at.Sub(from) < 8*24*time.Hour; {
		opens, closes := h.week.Next(at, h.zone)
		if opens.After(at) || closes.After(to) {
			return !opens.After(at)
		}
		at = closes
	}
	return true
}
