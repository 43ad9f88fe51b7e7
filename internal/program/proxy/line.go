package proxy

import (
	"cmp"
	"container/list"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/throttle"
)

// front is how many calls of a line wait in the limiter. Those behind them wait here, which takes half the memory.
const front = 128

// lines has the calls that wait, in order. The limiter tells only the first in line how long its wait is.
// Calls with the same limits and keys go first in, first out, so those ahead give the least that a call must wait.
type lines struct {
	mu     sync.Mutex
	byName map[string]*line
}

type line struct {
	calls       list.List     // of *call
	firstBehind *list.Element // the first that is not at the front; nil if all are
}

// A wait is a call's stay in its line. The lines' lock guards place and isBehind.
type wait struct {
	line     string
	since    time.Time
	timer    *time.Timer
	place    *list.Element // nil when it has ended
	isBehind bool
	atFront  chan struct{} // nil if it began there
}

func lineOf(name string, needs []throttle.Need) string {
	line := []byte(name)
	for _, need := range needs {
		line = strconv.AppendQuote(strconv.AppendQuote(line, need.Limit), need.Key)
	}
	return string(line)
}

func (c *call) startWaiting() {
	if c.wait.since = time.Now(); len(c.needs) == 0 {
		return
	}
	c.wait.line = lineOf(c.name, c.needs)
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	l := c.lines.byName[c.wait.line]
	if l == nil {
		l = new(line)
		c.lines.byName[c.wait.line] = l
	}
	c.wait.place, c.wait.timer = l.calls.PushBack(c), time.AfterFunc(shortWait, c.lookIntoWait)
	if l.calls.Len() > front {
		c.wait.isBehind, c.wait.atFront = true, make(chan struct{})
		l.firstBehind = cmp.Or(l.firstBehind, c.wait.place)
	}
}

func (c *call) timeLeft() time.Duration { return c.route.MaxWait - time.Since(c.wait.since) }

var errNeverAtFront = errors.New("the wait ended behind others")

func (c *call) awaitFront() error {
	if c.wait.atFront == nil {
		return nil
	}
	select {
	case <-c.wait.atFront:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	case <-time.After(c.timeLeft()):
		return errNeverAtFront
	}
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
	l := c.lines.byName[c.wait.line]
	if next := l.firstBehind; next == c.wait.place {
		l.firstBehind = next.Next()
	} else if next != nil && !c.wait.isBehind {
		promoted := &next.Value.(*call).wait
		promoted.isBehind, l.firstBehind = false, next.Next()
		close(promoted.atFront)
	}
	if l.calls.Remove(c.wait.place); l.calls.Len() == 0 {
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
	if l := c.lines.byName[c.wait.line]; l != nil {
		for e := l.calls.Front(); e != nil && e != c.wait.place; e = e.Next() {
			add(e.Value.(*call))
		}
	}
	return sum
}
