package ledger

import (
	"math"
	"strconv"
	"time"
	_ "time/tzdata" // zones must work on a machine without zone files
)

// Kind is the letter that starts a window's field in Redis.
type Kind string

// The kinds of window.
const (
	Sliding Kind = "s"
	Fixed   Kind = "f"
	Drains  Kind = "b" // a token bucket
)

// Day is the period from which fixed windows follow the calendar.
const Day = 24 * time.Hour

// Window is one rate of a limit. Build it with NewWindow.
type Window struct {
	Kind   Kind
	Count  int64
	Size   int64         // the most that it holds: the count, or a token bucket's burst
	Period time.Duration // for months, the longest that they can be
	Months int
	Zone   *time.Location
	// Timezone is the name of Zone as it was declared, which may be empty.
	Timezone string

	name string
}

// NewWindow completes w.
func NewWindow(w Window) Window {
	if w.Months > 0 {
		w.Period = time.Duration(w.Months) * (31*Day + time.Hour)
	}
	w.name = string(w.Kind) + strconv.FormatInt(w.Period.Microseconds(), 10)
	if w.Kind == Fixed {
		w.name += "@" + w.Zone.String()
	}
	return w
}

// Name identifies the window within a ledger, whatever its count.
func (w Window) Name() string { return w.name }

// ends is when a token last usable at stamp stops counting, or starts to drain.
func (w Window) ends(stamp int64) int64 {
	switch w.Kind {
	case Fixed:
		return w.boundaryAfter(stamp)
	case Drains:
		return stamp
	default:
		epoch := w.epoch().Microseconds()
		return (stamp + w.Period.Microseconds() + epoch - 1) / epoch * epoch
	}
}

// epoch keeps a sliding window's log to about 200 entries. A small count does that by itself.
func (w Window) epoch() time.Duration {
	if w.Count <= 200 {
		return min(w.Period/200, time.Millisecond)
	}
	return w.Period / 200
}

func (w Window) boundaryAfter(stamp int64) int64 {
	if w.Months == 0 && w.Period%Day != 0 {
		period := w.Period.Microseconds()
		return (stamp/period + 1) * period
	}
	year, month, day := time.UnixMicro(stamp).In(w.Zone).Date()
	if w.Months > 0 {
		month, day = month+time.Month(w.Months-(year*12+int(month)-1)%w.Months), 1
	} else {
		// Days count from a Monday, so that weeks start on one.
		const daysFromMondayToUnixEpoch = 3
		days := int(w.Period / Day)
		today := int(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()/86400) + daysFromMondayToUnixEpoch
		day += days - today%days
	}
	midnight := time.Date(year, month, day, 0, 0, 0, 0, w.Zone)
	if midnight.Hour() > 12 { // daylight saving skipped midnight itself
		_, midnight = midnight.ZoneBounds()
	}
	return midnight.UnixMicro()
}

// span is the time in which the window's whole size opens again.
func (w Window) span() float64 {
	return float64(w.Period) * float64(w.Size) / float64(w.Count)
}

// Spec is all that bounds one key. It is not changed once made.
type Spec struct {
	Windows []Window
	Margin  time.Duration
	Slots   int
	// Reserve is the share of each that only urgent calls may use. Set it with WithReserve.
	Reserve float64

	withOrdinary []Window
}

// MaxCost is the largest cost that can ever be admitted.
func (s *Spec) MaxCost(urgent bool) int64 {
	most := int64(math.MaxInt64)
	for _, w := range s.WindowsFor(urgent) {
		most = min(most, w.Size)
	}
	return most
}

// Life is how long a grant stays usable, apart from the round trip. A token
// counts that much longer, so it is a small share of the shortest window.
func (s *Spec) Life(prefetch bool) time.Duration {
	life := float64(50 * time.Millisecond)
	for _, w := range s.Windows {
		life = min(life, w.span()/100)
	}
	if !prefetch {
		life /= 3
	}
	return max(time.Duration(life), time.Millisecond)
}

// longestSpacedGap is the gap from which the doubt in the shared clock costs little.
const longestSpacedGap = time.Second

// spacedIndex gives the window for which a process spaces calls on its own
// clock, or -1: a token bucket with a burst of 1 and a short gap.
func (s *Spec) spacedIndex() int {
	index := -1
	for i, w := range s.Windows {
		if w.Kind == Drains && w.Size == 1 && w.span() < float64(longestSpacedGap) && (index < 0 || w.span() > s.Windows[index].span()) {
			index = i
		}
	}
	return index
}

// Gap is the time that a process must leave between its calls, or 0 if Redis sees to every bound.
func (s *Spec) Gap() time.Duration {
	if i := s.spacedIndex(); i >= 0 {
		return time.Duration(math.Ceil(s.Windows[i].span())) + s.Margin
	}
	return 0
}

// SteadyRate is the pace of the shortest window, in tokens a microsecond.
// With no window it is each slot turning over ten times a second.
func (s *Spec) SteadyRate() float64 {
	rate, shortest := float64(s.Slots)/1e5, time.Duration(math.MaxInt64)
	for _, w := range s.Windows {
		if w.Period < shortest {
			rate, shortest = float64(w.Count)/float64(w.Period.Microseconds()), w.Period
		}
	}
	return rate
}

// MostWithin bounds what can be admitted in a span of time.
func (s *Spec) MostWithin(span time.Duration) float64 {
	most := math.Inf(1)
	for _, w := range s.Windows {
		most = min(most, float64(w.Size)+float64(w.Count)*math.Ceil(float64(span)/float64(w.Period)))
	}
	return most
}
