// Package pipe runs Lua scripts on Redis for many goroutines at once. Calls
// made together share a round trip, and each returns by its deadline, which
// go-redis does not promise by default. Each node of a cluster has a link of
// its own, so one that is slow or dead delays only its own calls.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"
)

// Timeout bounds a call whose context allows longer.
const Timeout = 3 * time.Second

var (
	errTimeout = fmt.Errorf("no reply within %s: %w", Timeout, os.ErrDeadlineExceeded)
	errClosed  = errors.New("closed")
)

// Call is one run of a script. Its first key decides which node it goes to.
type Call struct {
	Script *redis.Script
	// SHA takes the place of Script for a script whose text the caller does not have.
	// If Redis does not have it either, the reply is NOSCRIPT.
	SHA  string
	Keys []string
	Args []any
	// Late, if set, is given a reply that came after the caller left. It must not block.
	Late func(*redis.Cmd)
}

type request struct {
	Call
	ended   atomic.Bool // by the reply or by the caller's leaving, whichever is first
	reply   chan *redis.Cmd
	timeout *time.Timer
}

func newRequest() *request {
	return &request{reply: make(chan *redis.Cmd, 1), timeout: time.NewTimer(Timeout)}
}

// cluster is the part of [redis.ClusterClient] that tells nodes apart.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
}

// Pipe is safe for concurrent use.
type Pipe struct {
	rdb     redis.UniversalClient
	cluster cluster // nil for a single server
	// links are by the node's address. The link "" serves a single
	// server, and a cluster until a call has shown that its nodes are known.
	links      *xsync.Map[string, *link]
	nodesKnown atomic.Bool

	calls, failures atomic.Int64
	// answered has requests that no link refers to any more, for their channels and timers to be used again.
	answered sync.Pool

	ctx        context.Context // ends when the pipe closes
	cancel     context.CancelFunc
	closing    sync.RWMutex
	goroutines sync.WaitGroup
}

// New starts nothing until the first call.
func New(rdb redis.UniversalClient) *Pipe {
	p := &Pipe{rdb: rdb, links: xsync.NewMap[string, *link]()}
	p.answered.New = func() any { return newRequest() }
	p.cluster, _ = rdb.(cluster)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

func (p *Pipe) linkFor(key string) *link {
	var address string
	// MasterForKey would wait for a cluster that has never answered.
	if p.cluster != nil && p.nodesKnown.Load() {
		if node, err := p.cluster.MasterForKey(p.ctx, key); err == nil {
			address = node.Options().Addr
		}
	}
	if l, known := p.links.Load(address); known {
		return l
	}
	l, _ := p.links.LoadOrStore(address, &link{pipe: p})
	return l
}

// Run sends the call and waits for its reply.
func (p *Pipe) Run(ctx context.Context, call Call) *redis.Cmd {
	err := ctx.Err()
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	r := p.answered.Get().(*request)
	r.Call = call
	if err := p.linkFor(call.Keys[0]).submit(r); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	r.timeout.Reset(Timeout)
	select {
	case cmd := <-r.reply:
		r.timeout.Stop()
		r.Call = Call{}
		r.ended.Store(false)
		p.answered.Put(r)
		return cmd
	case <-ctx.Done():
		err = ctx.Err()
	case <-r.timeout.C:
		err = errTimeout
	}
	if !r.ended.CompareAndSwap(false, true) {
		return <-r.reply
	}
	return redis.NewCmdResult(nil, err)
}

// Time asks Redis for its TIME, which no script may do on a strict host.
func (p *Pipe) Time(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	reply := make(chan *redis.TimeCmd, 1)
	if !p.spawn(func() { reply <- p.rdb.Time(ctx) }) {
		return time.Time{}, errClosed
	}
	select {
	case cmd := <-reply:
		return cmd.Result()
	case <-ctx.Done():
		return time.Time{}, ctx.Err()
	case <-p.ctx.Done():
		return time.Time{}, errClosed
	}
}

// RoundTrip is the time that recent calls to a key's node took, ignoring a lone slow one.
func (p *Pipe) RoundTrip(key string) time.Duration { return p.linkFor(key).roundTrip() }

// Down gives an error while a key's node does not answer, for callers who have better
// things to do than wait for it. Asking has the node probed, so it is seen to return.
func (p *Pipe) Down(key string) error { return p.linkFor(key).down(key) }

// Sharded tells whether keys can lie on different nodes.
func (p *Pipe) Sharded() bool { return p.cluster != nil }

// Counts gives the scripts sent so far, and how many of them failed.
func (p *Pipe) Counts() (calls, failures int64) { return p.calls.Load(), p.failures.Load() }

// Close refuses further calls and waits for those in flight.
func (p *Pipe) Close() {
	p.closing.Lock()
	p.cancel()
	p.closing.Unlock()
	p.goroutines.Wait()
}

// spawn starts f, and tells false if the pipe is closed.
func (p *Pipe) spawn(f func()) bool {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.goroutines.Go(f)
	return true
}
