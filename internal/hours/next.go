package hours

import "time"

// Next gives the window that holds now, in which case opens is not after now, or else the next one.
// The window includes opens and not closes. Another may open at the moment when it closes.
func (w Week) Next(now time.Time, zone *time.Location) (opens, closes time.Time) {
	for at := now.In(zone); ; {
		from, to := w.onWall(wall(at))
		shows := func(t time.Time) bool { return !wall(t).Before(from) && wall(t).Before(to) }
		// when gives the moment of a time on the wall, if the clocks are set as they are at t.
		when := func(shown, t time.Time) time.Time { return t.Add(shown.Sub(wall(t))) }

		opens, closes = when(from, at), when(to, at)
		start, end := steady(at)
		if !opens.Before(end) {
			at = end
			continue
		}
		if !opens.After(start) {
			opens = start
			if before := start.Add(-time.Nanosecond); shows(before) {
				opens = when(from, before)
			}
		}
		if !closes.Before(end) {
			closes = end
			if shows(end) {
				closes = when(to, end)
			}
		}
		return opens, closes
	}
}

// onWall is Next where the clocks never change.
func (w Week) onWall(now time.Time) (opens, closes time.Time) {
	for midnight := now.Truncate(day).Add(-day); ; midnight = midnight.Add(day) {
		opens = midnight.Add(w.from)
		closes = opens.Add(day - w.shut)
		if !w.closed[midnight.Weekday()] && closes.After(now) {
			return opens, closes
		}
	}
}

// wall gives the time in UTC that reads as t does in its own zone.
func wall(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// steady gives a span around t in which the clocks of its zone do not change.
func steady(t time.Time) (start, end time.Time) {
	start, end = t.ZoneBounds()
	// A zone may have no next change. And on the last day of a leap year, ZoneBounds can name an end that has passed.
	if !end.After(t) {
		end = t.Add(10 * day)
	}
	return start, end
}
