// Package clock keeps the time that all workers share.
//
// Redis holds a record of the shared time at the moment its TTL was set, so
// the TTL that is left tells its age without TIME inside Lua. Each process
// anchors its own monotonic clock to that, as an interval that is sure to
// hold the shared time. Wall clocks matter only to start a new record on a
// Redis that denies TIME.
package clock

import (
	"crypto/rand"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
)

// driftPerMillion is the most that local and shared time drift apart. It allows for
// poor hardware, and for the lease holder's corrections to the record.
const driftPerMillion = 350

// An anchor ties the local clock to the shared one. At the local time at, shared
// time minus local time was between low and high microseconds.
type anchor struct {
	low, high int64
	at        time.Duration
}

// widenedTo gives the anchor at another local time, allowing for drift in between.
func (a anchor) widenedTo(local time.Duration) anchor {
	drift := (local - a.at).Abs().Microseconds() * driftPerMillion / 1e6
	return anchor{a.low - drift, a.high + drift, local}
}

func (a anchor) middle() int64 { return a.low + (a.high-a.low)/2 }

// Clock is safe for concurrent use.
type Clock struct {
	pipe  *pipe.Pipe
	keys  []string
	name  string
	start time.Time

	anchor  atomic.Pointer[anchor]
	lease   atomic.Pointer[Lease]
	latest  atomic.Int64  // the latest time that Now has given
	syncing chan struct{} // a lock around Sync that a context can give up on
}

// Lease says who keeps the clock's record.
type Lease struct {
	Holder string        // empty if nobody does
	Age    time.Duration // since the holder renewed it
}

// RecordKey names the record of the shared time, which is in Unix microseconds.
func RecordKey(space keys.Space) string { return space.Global("{clock}:record") }

// New makes no Redis call. Local times count from start.
func New(p *pipe.Pipe, space keys.Space, start time.Time) *Clock {
	host, _ := os.Hostname() // only a label
	return &Clock{
		pipe:    p,
		keys:    []string{RecordKey(space), space.Global("{clock}:lease")},
		name:    fmt.Sprintf("%s:%d:%s", host, os.Getpid(), rand.Text()[:6]),
		start:   start,
		syncing: make(chan struct{}, 1),
	}
}

// Bounds gives the earliest and latest that shared time can be, in Unix
// microseconds, at a local time. Before the first Sync it gives the wall clock.
func (c *Clock) Bounds(local time.Duration) (earliest, latest int64) {
	a := c.anchor.Load()
	if a == nil {
		wall := c.start.Add(local).UnixMicro()
		return wall, wall
	}
	offset := a.widenedTo(local)
	return local.Microseconds() + offset.low, local.Microseconds() + offset.high
}

// Now is the best guess at shared time. From the first Sync on it never steps back.
func (c *Clock) Now() time.Time {
	a := c.anchor.Load()
	if a == nil {
		return time.Now().Round(0)
	}
	now := time.Since(c.start).Microseconds() + a.middle()
	for {
		latest := c.latest.Load()
		if now <= latest || c.latest.CompareAndSwap(latest, now) {
			return time.UnixMicro(max(now, latest))
		}
	}
}

// Age is the time since the last Sync, and false before the first.
func (c *Clock) Age() (time.Duration, bool) {
	a := c.anchor.Load()
	if a == nil {
		return 0, false
	}
	return time.Since(c.start) - a.at, true
}

// Lease is the lease as of the last Sync.
func (c *Clock) Lease() Lease {
	if lease := c.lease.Load(); lease != nil {
		return *lease
	}
	return Lease{}
}

// Micros gives the span of so many microseconds.
func Micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
