package worker

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/throttle"
)

func breakerOpen(api *throttle.APIState) bool { return api != nil && !api.DownSince.IsZero() }

// apiKeys lists a limit's keys that have an open breaker, and those that have only a learnt rate.
func (s *snapshot) apiKeys(limit string) (down, slowed []string) {
	for _, api := range s.apis {
		switch {
		case api.Limit != limit || api.AllKeys:
		case breakerOpen(&api):
			down = append(down, api.Key)
		default:
			slowed = append(slowed, api.Key)
		}
	}
	return down, slowed
}

// learntRate gives a key's learnt tokens a second, or zero.
func (s *snapshot) learntRate(limit, key string) float64 {
	for _, api := range s.apis {
		if api.Limit == limit && api.Key == key && !api.AllKeys {
			return api.LearntRate
		}
	}
	return 0
}

// widerAPI gives the state of a task type under a limit or, with no type, of the whole limit. It may be nil.
func (s *snapshot) widerAPI(limit, taskType string) *throttle.APIState {
	for _, api := range s.apis {
		if api.Limit == limit && api.AllKeys && api.Type == taskType {
			return &api
		}
	}
	return nil
}

// apiStates adds the states of the listed keys and batches to the limiter's list, which
// is short and leaves out an API that has only spoken. Open breakers come first.
func (s *snapshot) apiStates(status Status) []throttle.APIState {
	states := append([]throttle.APIState{}, s.apis...)
	add := func(state *throttle.APIState) {
		if state != nil && !slices.ContainsFunc(states, func(api throttle.APIState) bool { return sameSubject(api, *state) }) {
			states = append(states, *state)
		}
	}
	for _, limit := range status.Limits {
		for _, key := range limit.Keys {
			add(key.API)
		}
	}
	for _, batch := range status.Batches {
		add(batch.API)
	}
	rank := func(api throttle.APIState) int {
		switch {
		case breakerOpen(&api) && api.AllKeys:
			return 0
		case breakerOpen(&api):
			return 1
		case api.AllKeys:
			return 2
		default:
			return 3
		}
	}
	slices.SortStableFunc(states, func(a, b throttle.APIState) int { return cmp.Compare(rank(a), rank(b)) })
	return states
}

func sameSubject(a, b throttle.APIState) bool {
	return a.Limit == b.Limit && a.AllKeys == b.AllKeys && a.Type == b.Type && (a.AllKeys || a.Key == b.Key)
}
