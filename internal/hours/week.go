// Package hours says when a window that repeats each week is open.
package hours

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Week is a window that opens at the same time on some days of the week. It is open whenever a clock
// on the wall shows a time inside it. So what daylight saving skips is left out, and what it repeats
// counts twice. The zero value is always open.
type Week struct {
	from   time.Duration // since midnight
	shut   time.Duration // how much shorter than a day the window is
	closed [7]bool       // by time.Weekday, the days on which it does not open
}

// A FieldError says which argument of Parse is wrong. Parse gives no other error.
type FieldError struct {
	Field string // "from", "to" or "days"
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }

// Parse reads times such as "08:00" and "24:00", and days such as "mon-fri" or "sat,sun". An empty
// from is the day's start, an empty to is its end, and empty days are all. If to is before from,
// the window runs across midnight, and belongs to the day on which it opens.
func Parse(from, to, days string) (Week, error) {
	opens, err := timeOfDay(from, 0)
	if err != nil {
		return Week{}, &FieldError{"from", err}
	}
	closes, err := timeOfDay(to, day)
	if err != nil {
		return Week{}, &FieldError{"to", err}
	}
	switch {
	case opens == day:
		return Week{}, &FieldError{"from", errors.New(`a day starts at "00:00", not at "24:00"`)}
	case opens == closes:
		return Week{}, &FieldError{"to", errors.New("is the same time as from; leave both out for the whole day")}
	case closes < opens:
		closes += day
	}
	closed, err := closedDays(days)
	if err != nil {
		return Week{}, &FieldError{"days", err}
	}
	return Week{from: opens, shut: day - (closes - opens), closed: closed}, nil
}

func timeOfDay(text string, ifEmpty time.Duration) (time.Duration, error) {
	switch text {
	case "":
		return ifEmpty, nil
	case "24:00":
		return day, nil
	}
	t, err := time.Parse("15:04", text)
	if err != nil {
		return 0, fmt.Errorf(`%.40q is not a time of day from "00:00" to "24:00"`, text)
	}
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute, nil
}

func closedDays(text string) (closed [7]bool, err error) {
	if text == "" {
		return closed, nil
	}
	closed = [7]bool{true, true, true, true, true, true, true}
	for span := range strings.SplitSeq(text, ",") {
		firstName, lastName, isRange := strings.Cut(span, "-")
		if !isRange {
			lastName = firstName
		}
		first, knownFirst := weekday(firstName)
		last, knownLast := weekday(lastName)
		if !knownFirst || !knownLast {
			return closed, fmt.Errorf(`%.40q is not a day or a range of days, such as "sat" or "mon-fri"`, strings.TrimSpace(span))
		}
		for d := first; d != last; d = (d + 1) % 7 {
			closed[d] = false
		}
		closed[last] = false
	}
	return closed, nil
}

func weekday(name string) (time.Weekday, bool) {
	name = strings.TrimSpace(name)
	for d := time.Sunday; d <= time.Saturday; d++ {
		if strings.EqualFold(name, d.String()) || strings.EqualFold(name, d.String()[:3]) {
			return d, true
		}
	}
	return 0, false
}
