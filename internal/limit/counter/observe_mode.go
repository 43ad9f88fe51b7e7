package counter

import (
	"context"

	"github.com/sluice/sluice/internal/limit"
)

// withPatience bounds a call to Redis about an observed key. It has ended already if that Redis is known to be away.
func (k *Key) withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	c := k.Limit.counter
	if _, synced := c.env.Clock.Age(); !synced || c.env.Pipe.Down(k.RedisKey) != nil {
		return context.WithTimeout(ctx, 0)
	}
	return context.WithTimeout(ctx, limit.ObservePatience+2*k.RoundTrip())
}

// CountOnly gives a share for every call of the order.
func (k *Key) CountOnly(ctx context.Context, o Order) []Share {
	k.Limit.startTally()
	ctx, cancel := k.withPatience(ctx)
	defer cancel()
	o.observing = true
	shares, _, _ := k.Acquire(ctx, o)
	for _, cost := range o.Costs[len(shares):] {
		// With no stamp, Redis takes none of these tokens back.
		shares = append(shares, Share{grant: &grant{key: k, party: o.Party, observed: true}, Cost: cost})
	}
	return shares
}
