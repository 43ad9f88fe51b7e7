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
	c.ReportHealth(ctx, ledger.Refused, ledger.Words{})
	return c.pushBack(ctx, &c.Shares[i], name != "" || c.IsNamed, wait, ledger.Words{}), nil
}

// pushBack is told whether the share's limit was named as the one to pause.
func (c Call) pushBack(ctx context.Context, s *counter.Share, isNamed bool, wait time.Duration, words ledger.Words) limit.Refusal {
	k := s.Key().Current()
	wait = min(max(wait, 0), k.Limit.Declared().MaxPause)
	// The others must hear of the pause even if this call's time is up.
	pause, err := c.blameRefusal(context.WithoutCancel(ctx), s, isNamed, ledger.Pushback{
		Wait: wait, Words: words, Refusals: c.Task.past().Refusals, WasAtFault: c.Task.past().WasAtFault,
		Stamp: s.Stamp(), Position: s.Position(), Cost: max(s.Cost, 1),
	})
	refusal := k.Refusal(limit.ReasonPushback, 0, k.Until(pause.Ends))
	switch refusal.Strike = limit.KeyWasTold; {
	case pause.TaskAtFault:
		refusal.Strike, refusal.RetryAfter = limit.TaskAtFault, waitWithoutLedger(k, wait)
	case wait == 0:
		refusal.Strike = limit.InDoubt
	}
	if err != nil {
		refusal.RetryAfter = waitWithoutLedger(k, wait)
		k.HoldLocally(refusal)
	}
	c.Task.NoteDeferral(refusal)
	return refusal
}

// waitWithoutLedger gives a refused call's wait where no pause in the ledger says how long that is.
func waitWithoutLedger(k *counter.Key, named time.Duration) time.Duration {
	return min(cmp.Or(named, time.Second), k.Limit.Declared().MaxPause)
}

// waitAlone is for a refusal that the API says is about this call alone.
func (c Call) waitAlone(wait time.Duration) limit.Refusal {
	k := c.pausedKey()
	refusal := k.Refusal(limit.ReasonPushback, 0, waitWithoutLedger(k, wait))
	refusal.Strike = limit.TaskAtFault
	c.Task.NoteDeferral(refusal)
	return refusal
}

// pause fills in what p needs of the key's limit.
func (f *Follower) pause(ctx context.Context, k *counter.Key, p ledger.Pushback) (ledger.Pause, error) {
	lim, at := k.Limit, k.AtNow()
	p.MaxLength, p.Adapts, p.SteadyRate = lim.Declared().MaxPause, lim.Declared().Adapt, at.Spec.SteadyRate()
	if k.IsScope() { // no more can be asked of the API than all the keys allow
		p.SteadyRate = lim.Rules().Base.Spec.SteadyRate() * float64(max(lim.ActiveKeys(), 1))
	}
	f.noteStatus(lim, p.Words)
	// This process stops at once, without waiting for Redis to say for how long.
	k.HoldLocally(k.Refusal(limit.ReasonPushback, 0, cmp.Or(p.Wait, 2*k.RoundTrip()+time.Millisecond)))
	k.DropPrefetched()
	pause, err := f.ledgers.Pause(ctx, at, p)
	if err != nil {
		return pause, err
	}
	if pause.TaskAtFault {
		f.counter.Release(k)
	} else {
		k.HoldLocally(k.Refusal(limit.ReasonPushback, 0, k.Until(pause.Ends)))
	}
	if f.publish(ctx, k, pause.APIState, pause.Event, p.Words); pause.TaskAtFault {
		return pause, nil
	}
	f.env.Metrics.Paused(ctx, lim.Name, k.Name, string(limit.ReasonPushback))
	const worthListing = 100 * time.Millisecond
	if k.Until(pause.Ends) > worthListing {
		f.listPause(ctx, k, pause.Ends)
	}
	return pause, nil
}

// listPause only serves status, so it may fail.
func (f *Follower) listPause(ctx context.Context, k *counter.Key, ends int64) {
	// The list may lie on another node than the key, and a task must not wait for that one.
	if !f.env.Pipe.Sharded() || f.env.Pipe.Down(f.env.Space.Global("pauses")) == nil {
		_ = f.ledgers.NotePause(ctx, k.AtNow().Now, ledger.PausedKey{Limit: k.Limit.Name, Key: k.Name, Ends: ends})
	}
}

// listPauseUnder lets a resume of a shared limit end a key's pause too. Short ones are not worth that.
func (f *Follower) listPauseUnder(ctx context.Context, shared *counter.Limit, k *counter.Key, ends int64) {
	const worthListing = 5 * time.Second
	if k.Until(ends) > worthListing {
		// The list may lie on another node than the key, and a task must not wait for that one.
		f.env.Go(func() {
			_ = f.ledgers.NotePauseUnder(f.env.Context(), f.env.Now().UnixMicro(), shared.Name, ledger.PausedKey{Limit: k.Limit.Name, Key: k.Name, Ends: ends})
		})
	}
}

// LiftPause ends what the API has asked of one key of a declared limit. If key is empty, it does
// so for all its keys, and for those of other limits that were refused while they shared this one.
func (f *Follower) LiftPause(ctx context.Context, name, key string) error {
	if err := f.registry.Refresh(ctx); err != nil {
		return err
	}
	paused := func(ctx context.Context, now int64) ([]ledger.PausedKey, error) {
		all, err := f.ledgers.ListPauses(ctx, now, 0)
		if err != nil {
			return nil, err
		}
		sharing, err := f.ledgers.ListPausesUnder(ctx, now, name)
		return append(ofLimit(all, name), sharing...), err
	}
	return f.forKeys(ctx, name, key, paused, func(k *counter.Key) error {
		at := k.AtNow()
		if err := f.ledgers.Resume(ctx, at); err != nil {
			return err
		}
		return f.ledgers.NotePause(ctx, at.Now, ledger.PausedKey{Limit: k.Limit.Name, Key: k.Name, Ends: at.Now})
	})
}

// Pauses lists the pauses in force: all those of operators, and up to 100 that APIs asked for.
func (f *Follower) Pauses(ctx context.Context) (byOperators, byAPIs []ledger.PausedKey, err error) {
	if err := f.registry.Refresh(ctx); err != nil {
		return nil, nil, err
	}
	byAPIs, err = f.ledgers.ListPauses(ctx, f.env.Now().UnixMicro(), 100)
	return f.registry.OperatorPauses(), byAPIs, limit.Unavailable(err)
}
