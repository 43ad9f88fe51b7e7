package follow

import (
	"context"
	"hash/fnv"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// This file decides whose trouble a failure or a refusal is, for pauses, learnt rates and breakers alike.
//
// Trouble goes to the narrowest scope that accounts for it: the task, then its key or its type, then a whole limit.
// A wider scope hears only of trouble that is news: that of work which was not failing already when other work last
// passed. The scope is held once it has heard that from several keys. It is then probed with the work that has least
// in common with what failed (probe.go), and one success lets it go.

// keysToWiden is on how many keys calls must fail before a scope that is wider than a key is held.
const keysToWiden = 3

// taskVouchesFor is how long after a task has passed a direct caller's failures are taken for its own.
// If the API has gone down meanwhile, the tasks' next calls show it.
const taskVouchesFor = 10 * time.Second

// blameFailure is for a call that failed. It tells whether every scope takes the failure for the task's own.
func (c Call) blameFailure(ctx context.Context, k *counter.Key, r ledger.Report) (taskAtFault bool) {
	f, lim, taskType := c.Follower, k.Limit, c.Task.typeUnder(k.Limit.Name)
	if c.Task == nil && k.Until(k.Trouble.TaskPassedAt.Load()) > -taskVouchesFor {
		return true
	}
	noteLastCall(k, false)
	seen := f.evidenceOf(lim).noteFailure(taskType, k.Name, r.Stamp)
	wide := r
	wide.KeyDigest, wide.KeysToOpen = digestOf(k.Name), seen.typeKeys
	// A denial is about the credentials, whatever the type.
	pointsAtType := seen.otherTypePassed && r.TaskDigest == 0
	state := k.Trouble.State.Load()
	keyIsCleared := seen.onlyKeyPassed || state != nil && state.Breaker == ledger.Recovering
	// Nothing else is to blame for what is known to fail, or for what another type's success on the same key has shown up.
	if f.isFailingType(lim.Name, taskType) || pointsAtType && keyIsCleared {
		return f.reportHealth(ctx, lim.Scope(taskType), wide).TaskAtFault
	}

	// The failures of a key that is held are only its probes.
	wasDown := k.Trouble.State.Load().IsDown()
	own := f.reportHealth(ctx, k, r)
	taskAtFault = own.TaskAtFault
	isNewsTo := func(scope *counter.Key, passedAt int64) bool {
		return scope.Trouble.State.Load().IsDown() || !wasDown && !failedBefore(own.FailingSince, passedAt)
	}
	switch {
	case pointsAtType:
		if scope := lim.Scope(taskType); isNewsTo(scope, seen.typePassedAt) {
			f.reportHealth(ctx, scope, wide)
		}
	case k.Name != "" && isNewsTo(lim.Whole, seen.passedAt):
		wide.KeysToOpen = keysToWiden
		taskAtFault = f.reportHealth(ctx, lim.Whole, wide).TaskAtFault && taskAtFault
	}
	return taskAtFault
}

// stampsOverlap allows for calls that were out together, whose stamps do not tell their order.
const stampsOverlap = 100 * time.Millisecond

// failedBefore tells whether work has been failing since before a success.
func failedBefore(failingSince, passedAt int64) bool {
	return failingSince > 0 && failingSince+stampsOverlap.Microseconds() < passedAt
}

// creditAnswer is for a call that the API answered. Only breakers that have counted
// failures hear of it, so a healthy key makes no call. Any of them may have let it through as a probe.
func (c Call) creditAnswer(ctx context.Context, r ledger.Report) {
	f := c.Follower
	for i, s := range c.Shares {
		k, lim := s.Key().Current(), s.Key().Limit
		taskType := c.Task.typeUnder(lim.Name)
		r.Stamp = s.Stamp()
		if r.Health == ledger.Answered && i == c.Paused {
			f.evidenceOf(lim).notePass(taskType, k.Name, r.Stamp, wasRefused(k))
			if noteLastCall(k, true); c.Task != nil {
				k.Trouble.TaskPassedAt.Store(f.env.Now().UnixMicro())
			}
		}
		for _, scope := range []*counter.Key{k, lim.Whole, lim.KnownScope(taskType)} {
			if scope != nil && isWatched(scope) {
				f.reportHealth(ctx, scope, r)
			}
		}
	}
}

func noteLastCall(k *counter.Key, passed bool) {
	k.Trouble.Passed.Store(passed)
	k.Trouble.Failed.Store(!passed)
}

// wasRefused tells whether the API has lately refused a key that has no learnt rate.
func wasRefused(k *counter.Key) bool {
	state := k.Trouble.State.Load()
	return state != nil && state.Adapting && state.LearntRate == 0 && !k.Trouble.Passed.Load()
}

// blameRefusal pauses the key of the share. Unless the caller has named that limit, what the key shares with others
// hears of it too. It gives the key's answer.
func (c Call) blameRefusal(ctx context.Context, s *counter.Share, isNamed bool, p ledger.Pushback) (ledger.Pause, error) {
	f, k := c.Follower, s.Key().Current()
	shared, position, cost := c.sharedWith(s)
	mayWiden := !isNamed && k.Name != ""
	p.SharedIsSlowed = mayWiden && shared.Trouble.State.Load().IsAdapting()
	own, err := f.pause(ctx, k, p)
	if err != nil || own.TaskAtFault {
		return own, err
	}
	noteLastCall(k, false)
	if !mayWiden {
		return own, nil
	}
	if shared.Limit != k.Limit {
		f.listPauseUnder(ctx, shared.Limit, k, own.Ends)
	}

	switch declared := shared.Limit.Declared(); {
	case own.IsUnexplained && declared.Adapt && (f.evidenceOf(k.Limit).noteRefusal(k.Name) || p.SharedIsSlowed):
		// The wait that the API named may be this key's alone, so the others only slow down.
		p.Wait, p.Position, p.Cost, p.SharedIsSlowed, p.Refusals = 0, position, cost, false, min(p.Refusals, 1)
		_, _ = f.pause(ctx, shared, p) // if this fails, the next refusal tries again
	case p.SharedIsSlowed: // or it would take the call for accepted
		_ = f.ledgers.Discount(ctx, shared.AtNow(), cost) // if this fails, the rate only falls later
	case own.IsNews && declared.Breaker:
		f.reportHealth(ctx, shared.Limit.Whole, ledger.Report{
			Health: ledger.Refused, Stamp: p.Stamp, Words: p.Words, Wait: p.Wait, KeyDigest: digestOf(k.Name), KeysToOpen: keysToWiden,
		})
	}
	return own, nil
}

// sharedWith gives what a share's key has in common with other keys: the call's limit that has no key
// or, if there is none, the key's whole limit. It also gives the call's position and cost there.
func (c Call) sharedWith(s *counter.Share) (shared *counter.Key, position, cost int64) {
	for _, other := range c.Shares {
		if k := other.Key(); k.Name == "" && k.Limit.Declared().Unit == s.Key().Limit.Declared().Unit && !k.Limit.Observes() {
			return k.Current(), other.Position(), max(other.Cost, 1)
		}
	}
	return s.Key().Limit.Whole, s.WholePosition, 1
}

func (f *Follower) isFailingType(name, taskType string) bool {
	rules := f.registry.RulesOf(name)
	return rules != nil && slices.Contains(rules.FailingTypes, taskType)
}

// digestOf is never 0.
func digestOf(name string) uint32 {
	digest := fnv.New32a()
	digest.Write([]byte(name))
	return max(digest.Sum32(), 1)
}
