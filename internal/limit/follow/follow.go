// Package follow owns all that is done about an API's replies: pauses, caps, learnt rates, breakers,
// denials and spent routes. blame.go decides whether trouble belongs to a task, a key, a task type or a whole limit.
//
// What it decides goes into the key's ledger, where the take that admits a call also enforces it.
// It may hold a key and drop its prefetched tokens, and it never changes what an admission holds.
package follow

import (
	"context"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Follower is safe for concurrent use.
type Follower struct {
	env      *env.Env
	registry *limit.Registry
	counter  *counter.Counter
	ledgers  *ledger.Store

	byLimit *xsync.Map[string, *evidence]
}

// New makes no Redis call.
func New(e *env.Env, registry *limit.Registry, c *counter.Counter, ledgers *ledger.Store) *Follower {
	f := &Follower{env: e, registry: registry, counter: c, ledgers: ledgers, byLimit: xsync.NewMap[string, *evidence]()}
	c.OnAPIState = func(ctx context.Context, k *counter.Key, state ledger.APIState, event ledger.Event) {
		f.publish(ctx, k, state, event, ledger.Words{})
	}
	return f
}

func (f *Follower) evidenceOf(lim *counter.Limit) *evidence {
	e, _ := f.byLimit.LoadOrCompute(lim.Name, func() (*evidence, bool) { return &evidence{types: map[uint32]*typeEvidence{}}, false })
	return e
}

func (f *Follower) noteStatus(lim *counter.Limit, words ledger.Words) {
	f.evidenceOf(lim).lastStatus.Store(&words.Status)
}

// Call is a call that was made, whose result is to be reported. One with no shares was under no limit.
type Call struct {
	Follower *Follower
	Shares   counter.Shares
	// Paused is the place of the share that a pushback pauses by default. IsNamed means that the user has chosen it.
	Paused  int
	IsNamed bool
	// Task is the limited task that made the call, or nil.
	Task *Task
}

// pausedKey gives nil for a call under no limit.
func (c Call) pausedKey() *counter.Key {
	if len(c.Shares) == 0 {
		return nil
	}
	return c.Shares[c.Paused].Key()
}
