package sim

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
)

// loopback is the shortest round trip. With none, a loop that polls Redis would stop the clock.
const loopback = 100 * time.Microsecond

// poolSize is never reached. go-redis shares the timers of full pools, and a timer cannot leave its bubble.
const poolSize = 1000

// A link is one process's way to Redis.
type link struct {
	store  *embedded.Store
	oneWay time.Duration

	mu          sync.Mutex
	conns       map[net.Conn]bool
	down, dead  bool
	lossy       bool
	frozenUntil time.Time
}

func newLink(store *embedded.Store, roundTrip time.Duration) *link {
	return &link{store: store, oneWay: max(roundTrip, loopback) / 2, conns: map[net.Conn]bool{}}
}

func (l *link) client() *redis.Client {
	options := l.store.Options()
	options.Dialer = l.dial
	options.PoolSize = poolSize
	return redis.NewClient(options)
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down || l.dead {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	store, err := l.store.Options().Dialer(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	client, near := net.Pipe()
	l.conns[near] = true
	go l.carry(store, near, func() bool { return false })
	go l.carry(near, store, l.losesReply)
	return socket{client}, nil
}

// A socket fails as TCP does when the other end has gone, so that go-redis treats it the same.
type socket struct{ net.Conn }

func (s socket) SetDeadline(t time.Time) error      { _ = s.Conn.SetDeadline(t); return nil }
func (s socket) SetReadDeadline(t time.Time) error  { _ = s.Conn.SetReadDeadline(t); return nil }
func (s socket) SetWriteDeadline(t time.Time) error { _ = s.Conn.SetWriteDeadline(t); return nil }

// Write succeeds even on a closed pipe. The read that follows finds the end.
func (s socket) Write(p []byte) (int, error) {
	_, _ = s.Conn.Write(p)
	return len(p), nil
}

type packet struct {
	data []byte
	due  time.Time
}

// carry delivers what one end sends, a one-way trip later, and hangs up when that end does.
func (l *link) carry(to, from net.Conn, lose func() bool) {
	packets := make(chan packet, 256)
	go func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(l.oneWay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		l.awaitThaw()
		if lose() {
			to.Close()
		}
		_, _ = to.Write(p.data) // the other direction notices an end that has closed
	}
	to.Close()
	l.change(func() { delete(l.conns, to) })
}

func (l *link) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	if l.down || l.dead {
		for conn := range l.conns {
			conn.Close()
		}
	}
}

func (l *link) losesReply() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lossy && rand.IntN(10) == 0
}

func (l *link) isDead() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dead
}

func (l *link) awaitThaw() {
	l.mu.Lock()
	until := l.frozenUntil
	l.mu.Unlock()
	time.Sleep(time.Until(until))
}
