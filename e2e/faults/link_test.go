//go:build unix

package faults

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// A condition is the state of a link. The zero value is a sound one.
type condition struct {
	cut       bool          // connections are closed, and new ones too
	silent    bool          // connections stay open and carry nothing
	latency   time.Duration // added to each round trip
	lostReply float64       // the chance that a connection closes in place of a reply
}

// A link is a toxiproxy in front of one Redis.
type link struct {
	addr     string
	attempts atomic.Int64 // connections opened and requests sent

	mu        sync.Mutex
	condition condition
	changed   chan struct{}
	random    *rand.Rand
}

func init() { toxics.Register("link", new(linkToxic)) }

func newLink(t *testing.T, upstream string) *link {
	t.Helper()
	l := &link{changed: make(chan struct{}), random: newRandom(t)}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, "redis", "127.0.0.1:0", upstream)
	for _, direction := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "link", "stream": "` + direction + `"}`))
		must(t, err)
		added.Toxic = &linkToxic{link: l, replies: added.Direction == stream.Downstream}
	}
	must(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	l.addr = proxy.Listen
	return l
}

func (l *link) set(c condition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.condition = c
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *link) current() (condition, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.condition, l.changed
}

func (l *link) losesReply() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.random.Float64() < l.condition.lostReply
}

// linkToxic applies a link's condition to one direction of each connection. The
// stock toxics cannot lose single replies or count attempts, and stopping the
// proxy would free its port for another test's server.
type linkToxic struct {
	link    *link
	replies bool
}

func (*linkToxic) GetBufferSize() int { return 1024 }

func (x *linkToxic) Pipe(stub *toxics.ToxicStub) {
	x.carry(stub)
	stub.Close()
	for range stub.Input { // lets the proxy's reader finish
	}
}

// carry returns when the connection is to close.
func (x *linkToxic) carry(stub *toxics.ToxicStub) {
	x.countAttempt()
	swallowed := false
	for {
		now, changed := x.link.current()
		// A stream with a hole in it cannot carry on.
		if now.cut || swallowed && !now.silent {
			return
		}
		select {
		case <-changed:
		case chunk := <-stub.Input:
			if chunk == nil {
				return
			}
			x.countAttempt()
			if x.replies && x.link.losesReply() {
				return
			}
			if swallowed = swallowed || now.silent; !swallowed {
				time.Sleep(now.latency/2 - time.Since(chunk.Timestamp))
				stub.Output <- chunk
			}
		}
	}
}

func (x *linkToxic) countAttempt() {
	if !x.replies {
		x.link.attempts.Add(1)
	}
}
