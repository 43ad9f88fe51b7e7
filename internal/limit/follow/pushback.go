package follow

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Pushback pauses the call's key of a limit, for wait or, if that is 0, for a backoff.
// It gives the refusal even if Redis is away, and notes it as the deferral of the call's task.
func (c Call) Pushback(ctx context.Context, name string, wait time.Duration) (limit.Refusal, error) {
	i, err := c.Shares.IndexOfLimit(name, c.Paused)
	if err != nil {
		return limit.Refusal{}, err
	}
	return c.pause(ctx, &c.Shares[i], wait, ledger.Words{}), nil
}

func (c Call) pause(ctx context.Context, s *counter.Share, wait time.Duration, words ledger.Words) limit.Refusal {
	f, k, lim := c.Follower, s.Key().Current(), s.Key().Limit
	// The others must hear of the pause even if this call's time is up.
	ctx = context.WithoutCancel(ctx)
	wait = min(max(wait, 0), lim.Declared().MaxPause)
	f.stateOf(lim).lastStatus.Store(&words.Status)
	// This process stops at once, without waiting for Redis to say for how long.
	k.HoldLocally(k.Refusal(limit.ReasonPushback, 0, cmp.Or(wait, 2*k.RoundTrip()+time.Millisecond)))
	k.DropPrefetched()
	ends, state, event, err := f.ledgers.Pause(ctx, k.AtNow(), ledger.Pushback{
		Wait: wait, MaxLength: lim.Declared().MaxPause, Words: words, Adapts: lim.Declared().Adapt, IsRepeat: c.Task.past().Refused,
		Stamp: s.Stamp(), Position: s.Position(), Cost: max(s.Cost, 1),
	})
	refusal := k.Refusal(limit.ReasonPushback, 0, k.Until(ends))
	if err != nil {
		refusal.RetryAfter = cmp.Or(wait, min(time.Second, lim.Declared().MaxPause))
	}
	refusal.Bare = wait == 0
	k.HoldLocally(refusal)
	c.Task.NoteDeferral(refusal)
	if err != nil {
		return refusal
	}
	f.publish(ctx, k, state, event, words)
	f.env.Metrics.Paused(ctx, lim.Name, k.Name, string(limit.ReasonPushback))
	const worthListing = 100 * time.Millisecond
	if refusal.RetryAfter > worthListing {
		f.listPause(ctx, k, ends)
	}
	return refusal
}

// listPause only serves status, so it may fail.
func (f *Follower) listPause(ctx context.Context, k *counter.Key, ends int64) {
	// The list may lie on another node than the key, and a task must not wait for that one.
	if !f.env.Pipe.Sharded() || f.env.Pipe.Down(f.env.Space.Global("pauses")) == nil {
		_ = f.ledgers.NotePause(ctx, k.AtNow().Now, ledger.PausedKey{Limit: k.Limit.Name, Key: k.Name, Ends: ends})
	}
}

// LiftPause ends a pause that the API asked for, and its caps, on a key of a declared limit.
func (f *Follower) LiftPause(ctx context.Context, name, key string) error {
	if err := f.registry.Refresh(ctx); err != nil {
		return err
	}
	k := f.counter.Limit(name).Key(key)
	at := k.AtNow()
	defer k.ForgetRefusal()
	if err := f.ledgers.Resume(ctx, at); err != nil {
		return limit.Unavailable(err)
	}
	return limit.Unavailable(f.ledgers.NotePause(ctx, at.Now, ledger.PausedKey{Limit: name, Key: key, Ends: at.Now}))
}

// Pauses lists the pauses in force: all those of operators, and up to 100 that APIs asked for.
func (f *Follower) Pauses(ctx context.Context) (byOperators, byAPIs []ledger.PausedKey, err error) {
	if err := f.registry.Refresh(ctx); err != nil {
		return nil, nil, err
	}
	byAPIs, err = f.ledgers.ListPauses(ctx, f.env.Now().UnixMicro())
	return f.registry.OperatorPauses(), byAPIs, limit.Unavailable(err)
}
