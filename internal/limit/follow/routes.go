package follow

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/hint"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Some of a key's requests can have a quota of their own that runs out while the rest go on. Such a route is
// held in the key's ledger, and each process hears of that with its next take.

// holdRoute gives the refusal that the route's requests now meet. If Redis is away, the next of them tries again.
func (f *Follower) holdRoute(ctx context.Context, k *counter.Key, route string, wait time.Duration) limit.Refusal {
	wait = min(wait, k.Limit.Declared().MaxPause)
	if state, err := f.ledgers.HoldRoute(context.WithoutCancel(ctx), k.AtNow(), digestOf(route), wait); err == nil {
		f.publish(ctx, k, state, ledger.NoEvent, ledger.Words{})
	}
	return k.Refusal(limit.ReasonPushback, 0, wait)
}

// SpentRoute gives the refusal of the first need whose key has no room for requests like req, by what this process has heard.
func (f *Follower) SpentRoute(needs []limit.Need, req *http.Request) limit.Refusal {
	for _, need := range needs {
		k := f.counter.Cached(need.KeyName())
		if k == nil {
			continue
		}
		if state := k.Trouble.State.Load(); state.HasSpentRoutes() && !k.Limit.Observes() {
			if opensAt := state.RouteOpensAt(digestOf(hint.Route(req))); opensAt > 0 && k.Until(opensAt) > 0 {
				return k.Refusal(limit.ReasonPushback, 0, k.Until(opensAt))
			}
		}
	}
	return limit.Refusal{}
}

// AwaitRoute waits while the API has no room for requests like req, until giveUp unless that
// is zero. If it gives a refusal and ctx's task then fails, that task alone waits.
func (f *Follower) AwaitRoute(ctx context.Context, needs []limit.Need, req *http.Request, giveUp time.Time) (limit.Refusal, error) {
	refusal := f.SpentRoute(needs, req)
	if !refusal.Refused() {
		return refusal, nil
	}
	deadline, bounded := ctx.Deadline()
	if (giveUp.IsZero() || refusal.RetryAfter <= time.Until(giveUp)) && (!bounded || refusal.RetryAfter < time.Until(deadline)) {
		select {
		case <-time.After(refusal.RetryAfter):
			return limit.Refusal{}, nil
		case <-ctx.Done():
		}
	}
	replyLogOf(ctx).noteHeld(refusal)
	return refusal, ctx.Err()
}

// noteClientRefusal records that the API's client may fail calls for a time without sending
// them. It is noted under the task's key, whose other tasks are likely to share the client.
func (t *Task) noteClientRefusal(ctx context.Context, length time.Duration) {
	if t == nil || length == 0 {
		return
	}
	// The grace covers the time from a client's refusal until the handler returns.
	const grace = time.Second
	t.key().Trouble.ClientRefusesUntil.Store(int64(t.follower.env.Local() + length + grace))
	replyLogOf(ctx).noteSawNoRoom()
}

// clientRefusal gives the wait until the API's client sends the task's calls again, if it may be refusing them.
func (t *Task) clientRefusal() limit.Refusal {
	k := t.key()
	wait := time.Duration(k.Trouble.ClientRefusesUntil.Load()) - t.follower.env.Local()
	if wait <= 0 || k.Limit.Observes() {
		return limit.Refusal{}
	}
	return k.Refusal(limit.ReasonPushback, 0, min(wait, k.Limit.Declared().MaxPause))
}

func (t *Task) key() *counter.Key {
	return t.follower.counter.Key(t.needs[limit.PausedByDefault(t.needs)].KeyName())
}

// HeldRoute is [Follower.AwaitRoute] with no wait, for a request that the task sends by itself.
func (t *Task) HeldRoute(ctx context.Context, req *http.Request) (refusal limit.Refusal) {
	if t != nil {
		refusal, _ = t.follower.AwaitRoute(ctx, t.needs, req, time.Now())
	}
	return refusal
}
