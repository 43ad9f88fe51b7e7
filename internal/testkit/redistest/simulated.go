package redistest

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
)

// Simulated returns a client of an empty embedded store, for a synctest bubble. It uses
// no socket, so pub/sub, deadlines and the expiry of keys all go by the bubble's clock.
func Simulated(t testing.TB) *redis.Client {
	t.Helper()
	store, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	options := store.Options()
	options.PoolSize = 1000 // go-redis shares the timers of full pools, and a timer cannot leave its bubble
	return closeLater(t, redis.NewClient(options))
}

// Delayed returns another client of the same store, whose round trips take so much longer.
func Delayed(t testing.TB, rdb *redis.Client, delay time.Duration) *redis.Client {
	near := rdb.Options()
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := near.Dialer(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return slowConn{conn, delay}, nil
	}
	return closeLater(t, redis.NewClient(&redis.Options{Addr: near.Addr, PoolSize: near.PoolSize, Dialer: dial}))
}

type slowConn struct {
	net.Conn
	delay time.Duration
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	return c.Conn.Write(p)
}
