package sim

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
)

func brokenChecks(h *History) (names []checkName) {
	e := newEvidence(h)
	for _, c := range checks {
		if len(c.find(e)) > 0 {
			names = append(names, c.name)
		}
	}
	return names
}

// copyOf shares nothing that a test below changes.
func copyOf(h *History) *History {
	s := *h.Scenario
	s.Limits = maps.Clone(s.Limits)
	c := &History{Scenario: &s, Pickups: h.Pickups}
	for _, job := range h.Jobs {
		copied, stored := *job, *job.Stored
		copied.Calls, copied.Stored = nil, &stored
		c.Jobs = append(c.Jobs, &copied)
	}
	for _, call := range h.Calls {
		copied := *call
		copied.Job = c.Jobs[call.Job.Number]
		copied.Job.Calls = append(copied.Job.Calls, &copied)
		c.Calls = append(c.Calls, &copied)
	}
	return c
}

func TestEachCheckNoticesAHistoryThatBreaksIt(t *testing.T) {
	t.Parallel()
	s := backlog(perSecond(20))
	s.Workers = 1
	sound := Run(t, s)
	if broken := brokenChecks(copyOf(sound)); broken != nil {
		t.Fatalf("the untouched history breaks %q", broken)
	}
	last := len(sound.Jobs) - 1
	for want, spoil := range map[checkName]func(*History){
		"windows":         func(h *History) { h.Scenario.Limits["api"] = perSecond(19) },
		"concurrency":     func(h *History) { h.Scenario.Limits["api"] = throttle.Limit{Concurrency: 1} },
		"pauses":          func(h *History) { h.Scenario.Changes = []Change{{Kind: Pause, At: time.Second, Limit: "api"}} },
		"tasks kept":      func(h *History) { h.Jobs[last].Stored = nil },
		"waiting is free": func(h *History) { h.Jobs[last].Errors = []error{errors.New("limited")} },
		limitsUsed:        func(h *History) { h.Scenario.Limits["api"] = perSecond(21) },
		"stalls":          func(h *History) { h.Scenario.Length += 4 * time.Second },
		order:             func(h *History) { h.Jobs[last].Arrival, h.Jobs[last].Sightings = 0, nil },
		pickups:           func(h *History) { h.Pickups++ },
		"named waits":     func(h *History) { h.Calls[0].Wait = 2 * time.Second },
		"outcomes":        func(h *History) { h.Jobs[last].Stored.State = asynq.TaskStateCompleted },
	} {
		h := copyOf(sound)
		spoil(h)
		if broken := brokenChecks(h); !slices.Contains(broken, want) {
			t.Errorf("the check %q noticed nothing; those that did are %q", want, broken)
		}
	}
}

func TestAnExceptionCoversNothingBelowItsFloorOrOutsideItsMix(t *testing.T) {
	near, far := backlog(perSecond(20)), backlog(perSecond(20))
	far.RoundTrip = 20 * ms
	if exceptionFor(&near, limitsUsed, finding{share: 0.96}) != nil {
		t.Error("an exception covers a plain backlog beside Redis")
	}
	if exceptionFor(&far, limitsUsed, finding{share: 0.5}) != nil {
		t.Error("an exception covers a backlog that uses half of its limit")
	}
}
