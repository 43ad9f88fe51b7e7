package forecast

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/limit/ledger"
)

// A supply says how fast a resource gets work done.
type supply struct {
	// rate is the work that it does in a second in the long run, and burst the most that it takes at once.
	rate, burst float64
	// secondsFor gives when it takes the last of some work, which comes in pieces no smaller than least and is ready at from.
	secondsFor func(work, least, from float64) float64
}

// steady is a supply that has some room now, and gains more evenly.
func steady(rate, burst, room float64) supply {
	return supply{rate, burst, func(work, _, from float64) float64 {
		return from + max(work-min(room+from*rate, burst), 0)/rate
	}}
}

// slots is a supply of seconds. Each task holds its slot for about so long.
func slots(count, busy int64, seconds float64) supply {
	s := steady(float64(count), float64(count)*seconds, float64(max(count-busy, 0))*seconds)
	fromScratch := s.secondsFor
	// The tasks that run now are taken to be half done.
	s.secondsFor = func(work, least, from float64) float64 {
		wait := fromScratch(work, least, from) - from
		return from + wait - min(wait, seconds)/2
	}
	return s
}

// window is the supply of one rate of a key, of which some is spent now.
func window(o ledger.Outlook, now time.Time) supply {
	size, cycle := float64(o.Size), o.Cycle/1e6
	if o.Kind == ledger.Drains {
		return steady(1/cycle, size, size-o.Level)
	}
	return supply{size / cycle, size, func(work, least, from float64) float64 {
		// What is left of a window may be too little for the next task.
		usable := max(math.Floor(size/least), 1) * least
		tokens := max(math.Ceil(work*size/usable-1e-6), 1)
		return float64(o.LastOf(int64(tokens), now.UnixMicro(), now.UnixMicro()+int64(from*1e6))-now.UnixMicro()) / 1e6
	}}
}

// learnt is the supply of a learnt rate. That rises until the API refuses, and then falls back, so it
// swings about the rate that the API has been seen to keep up.
func learnt(state ledger.State) supply {
	rate := state.API.LearntRate
	if state.ProvenRate > 0 {
		rate = (rate + state.ProvenRate) / 2
	}
	return steady(rate, 1, 0)
}
