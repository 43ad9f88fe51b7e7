package follow

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/hint"
)

const (
	// maxSpentRoutes bounds memory. A route that does not fit costs one refused call for each task.
	maxSpentRoutes = 10_000
	// clientRoute stands for the calls that an API's own client refuses to send.
	clientRoute = "client"
	// clientGrace covers the time from a client's refusal until the handler returns.
	clientGrace = time.Second
)

// spentRoutes remembers which of a key's requests have a quota of their own that has run out,
// while the key's other requests go on. Each process finds that out for itself, with one call.
type spentRoutes struct {
	// lastEnd spares requests the lock while nothing is spent.
	lastEnd atomic.Int64
	mu      sync.Mutex
	ends    map[keyRoute]time.Duration // local times
}

type keyRoute struct{ limit, key, route string }

func (s *spentRoutes) add(route keyRoute, now, end time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ends == nil || int64(now) > s.lastEnd.Load() {
		s.ends = map[keyRoute]time.Duration{}
	}
	if len(s.ends) >= maxSpentRoutes {
		maps.DeleteFunc(s.ends, func(_ keyRoute, end time.Duration) bool { return end <= now })
	}
	if len(s.ends) < maxSpentRoutes {
		s.ends[route] = max(s.ends[route], end)
		s.lastEnd.Store(max(s.lastEnd.Load(), int64(end)))
	}
}

// holdRoute gives the refusal that the route's requests now meet.
func (f *Follower) holdRoute(k *counter.Key, route string, wait time.Duration) limit.Refusal {
	now, wait := f.env.Local(), min(wait, k.Limit.Declared().MaxPause)
	f.spentRoutes.add(keyRoute{k.Limit.Name, k.Name, route}, now, now+wait)
	return k.Refusal(limit.ReasonPushback, 0, wait)
}

func (f *Follower) anyRouteSpent() bool { return int64(f.env.Local()) < f.spentRoutes.lastEnd.Load() }

// spentRoute gives the refusal of the first need whose key has no room on the route.
func (f *Follower) spentRoute(needs []limit.Need, route string) limit.Refusal {
	f.spentRoutes.mu.Lock()
	defer f.spentRoutes.mu.Unlock()
	for _, need := range needs {
		if wait := f.spentRoutes.ends[keyRoute{need.Limit, need.Key, route}] - f.env.Local(); wait > 0 && !f.registry.Observes(need.Limit) {
			return limit.Refusal{Limit: need.Limit, Key: need.Key, Reason: limit.ReasonPushback, RetryAfter: min(wait, f.counter.Limit(need.Limit).Declared().MaxPause)}
		}
	}
	return limit.Refusal{}
}

// AwaitRoute waits while the API has no room for requests like req, until giveUp unless that
// is zero. If it gives a refusal and ctx's task then fails, that task alone waits.
func (f *Follower) AwaitRoute(ctx context.Context, needs []limit.Need, req *http.Request, giveUp time.Time) (limit.Refusal, error) {
	if !f.anyRouteSpent() {
		return limit.Refusal{}, nil
	}
	refusal := f.spentRoute(needs, hint.Route(req))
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
	now, need := t.follower.env.Local(), t.needs[limit.PausedByDefault(t.needs)]
	t.follower.spentRoutes.add(keyRoute{need.Limit, need.Key, clientRoute}, now, now+length+clientGrace)
	replyLogOf(ctx).noteSawNoRoom()
}

// clientRefusal gives the wait until the API's client sends the task's calls again, if it may be refusing them.
func (t *Task) clientRefusal() limit.Refusal {
	if !t.follower.anyRouteSpent() {
		return limit.Refusal{}
	}
	return t.follower.spentRoute(t.needs, clientRoute)
}

// HeldRoute is [Follower.AwaitRoute] with no wait, for a request that the task sends by itself.
func (t *Task) HeldRoute(ctx context.Context, req *http.Request) (refusal limit.Refusal) {
	if t != nil {
		refusal, _ = t.follower.AwaitRoute(ctx, t.needs, req, time.Now())
	}
	return refusal
}
