package worker_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// failover makes a client act as Sentinel's does: it dials the current master, and drops
// its own connections when that changes. Those that others made with its dialer stay.
type failover struct {
	master atomic.Pointer[redis.Client]

	mu    sync.Mutex
	conns []net.Conn
}

func (f *failover) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return f.master.Load().Options().Dialer(ctx, network, addr)
}

func (f *failover) promote(master *redis.Client) {
	f.master.Store(master)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, conn := range f.conns {
		_ = conn.Close()
	}
}

func (f *failover) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.conns = append(f.conns, conn)
		}
		return conn, err
	}
}

func (*failover) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*failover) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestAnIdleWorkerLeavesAnOldMasterThatStaysUp(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f, sentinel := newSimulatedFleet(t, perSecond(50)), &failover{}
		sentinel.master.Store(redistest.Simulated(t))
		options := *f.rdb.Options()
		options.Dialer = sentinel.dial
		following := redis.NewClient(&options)
		t.Cleanup(func() { _ = following.Close() })
		f.workerRedis = redistest.Delayed(t, following, simulatedTrip)
		f.workerRedis.AddHook(sentinel)
		f.asynq.LogLevel = asynq.FatalLevel
		f.start()
		time.Sleep(time.Second)

		sentinel.promote(f.rdb)
		f.startsWithin(5500*time.Millisecond, f.enqueueOne)
		time.Sleep(10 * time.Second)
		f.startsWithin(10*time.Millisecond, f.enqueueOne)
	})
}
