package proxy

import (
	"container/list"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/throttle"
)

const (
	// shortWait is how long a call waits before its wait is looked into. Most are admitted sooner, and cost no more.
	shortWait       = 25 * time.Millisecond
	forecastTimeout = time.Second
)

// lines has the calls that wait, in order. The limiter tells only the first in line how long its wait is.
// Calls with the same limits and keys go first in, first out, so those ahead give the least that a call must wait.
type lines struct {
	mu     sync.Mutex
	byName map[string]*list.List // of *call
}

// A wait is a call's stay in its line. The lines' lock guards place.
type wait struct {
	line  string
	since time.Time
	timer *time.Timer
	place *list.Element // nil when it has ended
}

func lineOf(name string, needs []throttle.Need) string {
	line := []byte(name)
	for _, need := range needs {
		line = strconv.AppendQuote(strconv.AppendQuote(line, need.Limit), need.Key)
	}
	return string(line)
}

func (c *call) startWaiting() {
	if len(c.needs) == 0 {
		return
	}
	c.wait = wait{line: lineOf(c.name, c.needs), since: time.Now()}
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	line := c.lines.byName[c.wait.line]
	if line == nil {
		line = list.New()
		c.lines.byName[c.wait.line] = line
	}
	c.wait.place, c.wait.timer = line.PushBack(c), time.AfterFunc(shortWait, c.lookIntoWait)
}

// stopWaiting may be called again. After it, nothing turns the call away.
func (c *call) stopWaiting() {
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	c.leaveLine()
}

// leaveLine needs the lines' lock.
func (c *call) leaveLine() {
	if c.wait.place == nil {
		return
	}
	line := c.lines.byName[c.wait.line]
	if line.Remove(c.wait.place); line.Len() == 0 {
		delete(c.lines.byName, c.wait.line)
	}
	c.wait.place = nil
	c.wait.timer.Stop()
}

// turnAway ends a call if it still waits.
func (c *call) turnAway(p *problem.Problem) {
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	if c.wait.place != nil {
		c.leaveLine()
		c.cancel(p)
	}
}

// lookIntoWait turns the call away if it cannot be admitted in time, and else watches for a reason to.
func (c *call) lookIntoWait() {
	if !c.body.isWhole {
		go c.body.readAhead()
	}
	forget := context.AfterFunc(c.stopping, func() { c.turnAway(unavailable("Sluice is stopping")) })
	context.AfterFunc(c.ctx, func() { forget() })
	for backlog := c.backlog(); c.ctx.Err() == nil; {
		limit, wait := c.forecast(backlog)
		if wait <= c.route.MaxWait-time.Since(c.wait.since) {
			return
		}
		// Those that were admitted meanwhile may have been counted twice.
		before := backlog
		if backlog = c.backlog(); backlog == before {
			c.turnAway(c.tooLong(limit, throttle.ReasonRate, wait))
			return
		}
	}
}

// A backlog is a cost for each of a call's needs.
type backlog [throttle.MaxNeeds]int64

// backlog adds up the call and those ahead of it. One that has left its line would come back at the end.
func (c *call) backlog() (sum backlog) {
	add := func(other *call) {
		for i, need := range other.needs {
			sum[i] += need.Cost
		}
	}
	add(c)
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	if line := c.lines.byName[c.wait.line]; line != nil {
		for e := line.Front(); e != nil && e != c.wait.place; e = e.Next() {
			add(e.Value.(*call))
		}
	}
	return sum
}

// forecast gives the limit that takes longest over a backlog. One with no forecast is passed over.
func (c *call) forecast(b backlog) (slowest string, longest time.Duration) {
	ctx, cancel := context.WithTimeout(c.ctx, forecastTimeout)
	defer cancel()
	for i, need := range c.needs {
		need.Cost = b[i]
		if wait, err := c.Limiter.Forecast(ctx, need); err == nil && wait > longest {
			slowest, longest = need.Limit, wait
		}
	}
	return slowest, longest
}

// gaveUp answers a call that the limiter has refused.
func (c *call) gaveUp(r throttle.Refusal) *problem.Problem {
	// The refusal may date from the start of the wait, and knows nothing of the calls that are still in line.
	wait := r.RetryAfter
	if waited := time.Since(c.wait.since); waited >= c.route.MaxWait {
		wait -= waited
	}
	_, forecast := c.forecast(c.backlog())
	return c.tooLong(r.Limit, r.Reason, max(wait, forecast))
}

func (c *call) tooLong(limit string, reason throttle.Reason, wait time.Duration) *problem.Problem {
	return &problem.Problem{
		Status:     http.StatusTooManyRequests,
		Detail:     fmt.Sprintf("limit %q (%s) has no room within the proxy's max_wait of %v, so the call was not made", limit, reason, c.route.MaxWait),
		RetryAfter: max(wait, time.Second),
	}
}
