package sim

import "slices"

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
		name:   "Redis is far",
		reason: "A worker asks for room only once it has opened, so each period loses a few round trips.",
		checks: []checkName{limitsUsed}, floor: 0.8,
		applies: func(s *Scenario) bool { return s.RoundTrip >= 4*ms },
	},
	{
		name:    "trouble spreads",
		reason:  "A pause or a breaker holds the whole key or limit, whatever the calls that failed have in common.",
		checks:  []checkName{bystanders},
		applies: func(s *Scenario) bool { return len(s.API.Troubles) > 0 },
	},
	{
		name:   "each try at a higher rate costs a pause",
		reason: "The API names a whole second for one call too many.",
		checks: []checkName{hiddenLimitUsed}, floor: 0.6,
		applies: func(s *Scenario) bool { return s.API.NamesWait },
	},
}

func exceptionFor(s *Scenario, check checkName, f finding) *exception {
	for i, x := range exceptions {
		if slices.Contains(x.checks, check) && f.share >= x.floor && x.applies(s) {
			return &exceptions[i]
		}
	}
	return nil
}
