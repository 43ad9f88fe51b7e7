package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/throttle"
)

// shortWait is how long a call waits before its wait is looked into. Most are admitted sooner, and cost no more.
const shortWait = 25 * time.Millisecond

// lookIntoWait turns the call away if it cannot be admitted in time, and else watches for a reason to.
func (c *call) lookIntoWait() {
	if !c.body.isWhole {
		go c.body.readAhead()
	}
	forget := context.AfterFunc(c.stopping, func() { c.turnAway(unavailable("Sluice is stopping")) })
	context.AfterFunc(c.ctx, func() { forget() })
	for backlog := c.backlog(); c.ctx.Err() == nil; {
		limit, wait, err := c.forecast(backlog)
		if err != nil {
			c.turnAway(c.cannotCount(err))
			return
		}
		if wait <= c.timeLeft() {
			return
		}
		// Those that were admitted meanwhile may have been counted twice.
		before := backlog
		if backlog = c.backlog(); backlog == before {
			c.turnAway(c.tooLong(limit, "", wait))
			return
		}
	}
}

// forecast gives the limit that takes longest over a backlog. One with no forecast is passed over.
func (c *call) forecast(b backlog) (slowest string, longest time.Duration, err error) {
	for i, need := range c.needs {
		need.Cost = b[i]
		wait, err := c.Limiter.Forecast(c.ctx, need)
		if errors.Is(err, throttle.ErrUnavailable) && c.ctx.Err() == nil {
			return "", 0, err
		}
		if wait > longest {
			slowest, longest = need.Limit, wait
		}
	}
	return slowest, longest, nil
}

// gaveUp answers a call that the limiter has refused.
func (c *call) gaveUp(r throttle.Refusal) *problem.Problem {
	// The refusal may date from the start of the wait, and knows nothing of the calls that are still in line.
	wait := r.RetryAfter
	if waited := time.Since(c.wait.since); waited >= c.route.MaxWait {
		wait -= waited
	}
	slowest, forecast, err := c.forecast(c.backlog())
	if err != nil {
		return c.cannotCount(err)
	}
	return c.tooLong(cmp.Or(r.Limit, slowest), r.Reason, max(wait, forecast))
}

// tooLong takes "" for a limit or a reason that is not known.
func (c *call) tooLong(limit string, reason throttle.Reason, wait time.Duration) *problem.Problem {
	detail := fmt.Sprintf("the call was not made, since there is no room within the proxy's max_wait of %v", c.route.MaxWait)
	if limit != "" {
		detail += fmt.Sprintf(" under limit %q", limit)
	}
	if reason != "" {
		detail += fmt.Sprintf(" (%s)", reason)
	}
	// A backlog takes a window's room as it opens, so a client that came back just after that would never get any.
	if (reason == "" || reason == throttle.ReasonRate) && c.route.MaxWait >= time.Second {
		wait = wait.Truncate(time.Second)
	}
	return &problem.Problem{Status: http.StatusTooManyRequests, Detail: detail, RetryAfter: max(wait, time.Second)}
}
