package follow

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
)

// This file tells which work makes a good probe: that which has least in common with what has failed.

func isSuspect(k *counter.Key) bool { return k.Trouble.Failed.Load() || isWatched(k) }

// InTrouble tells whether a key's breaker is open, or its last call failed or was refused.
func InTrouble(k *counter.Key) bool {
	return k.Trouble.Failed.Load() || k.Trouble.State.Load().IsDown()
}

// isWitness tells whether a call's key is the one that passed last, and has not failed since. A whole limit does not
// hold it: it has given no evidence, and its next call shows whether the trouble is that wide.
func isWitness(scope *counter.Key, a Asker) bool {
	state := scope.Trouble.State.Load()
	if state == nil || state.Adapting || scope.TaskType != "" || a.Key.Name == "" {
		return false
	}
	return state.Passed.KeyDigest == digestOf(a.Key.Name) && !isSuspect(a.Key)
}

// mayProbeEarly tells whether a call is likely to pass an open scope, and no such call has probed it lately. That is a call
// whose key passed when it was last tried or, where nothing has passed yet, one that has only just come.
func mayProbeEarly(scope *counter.Key, a Asker) bool {
	state := scope.Trouble.State.Load()
	if !state.IsDown() || scope.Until(state.NextLikelyProbe) > 0 || isSuspect(a.Tenant) || scope.TaskType != "" && a.Tenant.Name == "" {
		return false
	}
	const justNow = 250 * time.Millisecond
	isNew := a.Since == 0 || scope.Until(a.Since) > -justNow
	return a.Tenant.Trouble.Passed.Load() || isNew && state.Passed.Stamp == 0
}

// Suspicion counts what a task has in common with work that fails. The lower it is, the better the task is as a probe.
func (f *Follower) Suspicion(needs []limit.Need, taskType string) (count int) {
	need := needs[limit.PausedByDefault(needs)]
	k := f.counter.Cached(need.KeyName())
	switch {
	case k != nil && isSuspect(k):
		count += 2
	case k == nil || !k.Trouble.Passed.Load():
		count++
	}
	if lim := f.counter.Limit(need.Limit); lim != nil && f.evidenceOf(lim).isFailing(taskType) {
		count++
	}
	return count
}

// ProbesMade gives how often the breaker behind a refusal has been probed since it opened.
func (f *Follower) ProbesMade(refusal limit.Refusal) (probes int64) {
	lim := f.counter.Limit(refusal.Limit)
	for _, key := range limit.Members(refusal.Key) {
		k := lim.Key(key)
		if scope := lim.Scope(refusal.Type); key == "" && scope.Trouble.State.Load().IsDown() {
			k = scope
		}
		if state := k.Trouble.State.Load(); state != nil {
			probes += state.Probes
		}
	}
	return probes
}
