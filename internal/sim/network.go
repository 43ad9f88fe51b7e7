package sim

import (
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

// bufferSize is small, since a fleet opens hundreds of connections.
const bufferSize = 4 << 10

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
	options.ReadBufferSize, options.WriteBufferSize = bufferSize, bufferSize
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
	s := newSocket(l, store)
	l.conns[s] = true
	return s, nil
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

// thawed gives the first moment from a given one at which the link is not frozen.
func (l *link) thawed(from time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frozenUntil.After(from) {
		return l.frozenUntil
	}
	return from
}

func (l *link) awaitThaw() {
	time.Sleep(time.Until(l.thawed(time.Now())))
}
