package sim

import (
	"slices"

	"github.com/sluice/sluice/throttle"
)

// An exception is a mix for which a promise is known not to hold yet. The list is meant to become empty.
type exception struct {
	name, reason string
	checks       []checkName
	applies      func(*Scenario) bool
	// floor is the share that the work must still get, so that an exception hides no worse fault.
	floor float64
}

var exceptions = []exception{
	{
		name:   "a token bucket's task is picked up twice",
		reason: "A token that has expired in the slot cannot always be exchanged, and its task is parked again. The next task may then pass it.",
		checks: []checkName{pickups, order}, floor: 0.97,
		applies: func(s *Scenario) bool { return s.anyLimit(hasTokenBucket) },
	},
	{
		name:   "a token bucket reorders a round with Redis far away",
		reason: "Now and then a worker that has just started runs the later tasks of a round, and leaves the first to another worker.",
		checks: []checkName{order}, floor: 0.95,
		applies: func(s *Scenario) bool { return s.RoundTrip >= 10*ms && s.anyLimit(hasTokenBucket) },
	},
}

func hasTokenBucket(l throttle.Limit) bool {
	return slices.ContainsFunc(l.Rates, func(r throttle.Rate) bool { return r.Window == throttle.Bucket })
}

func (s *Scenario) anyLimit(matches func(throttle.Limit) bool) bool {
	return s.anyNeed(func(n Need) bool { return matches(s.Limits[n.Limit]) })
}

func (s *Scenario) anyNeed(matches func(Need) bool) bool {
	return slices.ContainsFunc(s.Types, func(t TaskType) bool { return slices.ContainsFunc(t.Needs, matches) })
}

func exceptionFor(s *Scenario, check checkName, f finding) *exception {
	for i, x := range exceptions {
		if slices.Contains(x.checks, check) && f.share >= x.floor && x.applies(s) {
			return &exceptions[i]
		}
	}
	return nil
}
