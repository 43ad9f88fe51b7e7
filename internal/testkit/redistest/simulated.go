package redistest

import (
	"bytes"
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/sluice/sluice/internal/program/embedded"
)

// InBubble runs a test in simulated time, beside the others.
func InBubble(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// A bubble's clock starts in 2000, which is so early that the scripts take a time for a turn.
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)))
		t.Cleanup(func() { time.Sleep(time.Minute) }) // calls that were given up on come to their end
		test(t)
	})
}

// Simulated returns a client of an empty embedded store, for a test [InBubble]. It uses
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
		return &slowConn{Conn: conn, delay: delay}, nil
	}
	return closeLater(t, redis.NewClient(&redis.Options{
		Addr: near.Addr, PoolSize: near.PoolSize, Dialer: dial,
		// go-redis holds a lock while it asks for these, and a wait for a lock stops a bubble's clock.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}))
}

type slowConn struct {
	net.Conn
	delay time.Duration
}

func (c *slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	// go-redis holds a lock while it pings a subscription, and a wait for a lock stops a bubble's clock.
	if bytes.Contains(p, []byte("\r\nsubscribe\r\n")) {
		c.delay = 0
	}
	return c.Conn.Write(p)
}
