package limit

import (
	"context"
	"slices"
	"time"
)

// A limit in observe mode counts each call as it would if it were enforced, and admits it
// whatever the answer. If Redis is slow or away, the call goes uncounted.

const (
	// ObservePatience, plus two round trips, is the longest that an observed call waits for Redis.
	ObservePatience = 200 * time.Millisecond
	// firstPatience allows for connecting, since a live change may say that the limit is enforced.
	firstPatience = time.Second
)

// UnknownKey is where an observed limit counts the tasks whose rule has failed.
const UnknownKey = "(unknown)"

// Observes tells whether a limit is in observe mode, by the live changes last seen.
func (r *Registry) Observes(limit string) bool {
	rules := r.RulesOf(limit)
	return rules != nil && rules.Observe
}

// Observes tells whether the limit is in observe mode.
func (lim *Limit) Observes() bool { return lim.rules.Load().Observe }

// ObservesAll tells whether nothing can hold a call with these needs.
func (r *Registry) ObservesAll(needs []Need) bool {
	return !slices.ContainsFunc(needs, func(n Need) bool { return !r.Observes(n.Limit) })
}

// WarnOfRule logs, once a minute, that a task would fail if its limit were enforced.
func (r *Registry) WarnOfRule(limit, taskType string, err error) {
	r.ruleWarning.Do(func() {
		r.env.Log.Warn("a rule fails for a task, which runs only because its limit is in observe mode", "limit", limit, "type", taskType, "error", err)
	})
}

// RefreshBriefly is Refresh for calls that go ahead if it fails.
func (r *Registry) RefreshBriefly(ctx context.Context) {
	liveKey, patience := r.env.Space.Global("live"), ObservePatience
	if r.env.Pipe.Down(liveKey) != nil {
		return
	}
	if r.env.Local() < firstPatience || !r.triedLive.Swap(true) {
		patience = firstPatience
	}
	ctx, cancel := context.WithTimeout(ctx, patience+2*r.env.Pipe.RoundTrip(liveKey))
	defer cancel()
	_ = r.Refresh(ctx)
}
