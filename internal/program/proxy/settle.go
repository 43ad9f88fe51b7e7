package proxy

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/program/httptask"
)

const settleTimeout = 5 * time.Second

func (r *Route) settles() bool {
	return slices.ContainsFunc(r.Limits, func(l httptask.Limit) bool { return l.Settle != "" })
}

// A settlingBody shows a reply to usage as it passes.
type settlingBody struct {
	io.ReadCloser
	usage  *usage
	settle func(*usage) // nil once it has been called
}

func (b *settlingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.usage.write(p[:n]); errors.Is(err, io.EOF) {
		b.usage.end()
	}
	return n, err
}

func (b *settlingBody) Close() error {
	if b.settle != nil {
		b.settle(b.usage)
		b.settle = nil
	}
	return b.ReadCloser.Close()
}

// settleLater does not keep the end of the reply waiting for Redis.
func (c *call) settleLater(u *usage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed { // a server that cuts its requests does not wait for their handlers
		return
	}
	c.settling.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
		defer cancel()
		for i, limit := range c.route.Limits {
			if limit.Settle == "" {
				continue
			}
			if err := c.settleOne(ctx, i, u); err != nil {
				c.unsettledLog.Do(func() { c.Log.Warn("the estimated cost stands", "proxy", c.name, "limit", limit.Name, "error", err) })
			}
		}
	})
}

func (c *call) settleOne(ctx context.Context, i int, u *usage) error {
	need, found := c.needs[i], u.costs[i]
	switch {
	case found.isFinal, found.cost > need.Cost: // a reply that was cut short can only add to the cost
	case u.isWhole:
		return errors.New("the reply has no final count at " + c.route.Limits[i].Settle)
	default:
		return nil
	}
	if err := c.settle(ctx, need.Limit, found.cost); err != nil || c.OnSpend == nil || found.cost == need.Cost {
		return err
	}
	at := c.admittedAt
	if need.Cost = found.cost - need.Cost; need.Cost > 0 { // a charge counts from now, and a refund goes back to where it came from
		at = c.Limiter.Now()
	}
	return c.OnSpend(at, c.atMember(need))
}
