package worker_test

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// wire sees all that a worker sends, on the connections that it makes for itself too.
type wire struct {
	scripts, claims, blocks atomic.Int64
	// unknown is a command that the store is made not to know.
	unknown string
	// cut stops only scripts. go-redis holds a lock while it subscribes again, which would stop the clock.
	cut atomic.Bool
}

type wiredConn struct {
	net.Conn
	wire *wire
}

func (c wiredConn) Write(p []byte) (int, error) {
	w := c.wire
	count := func(word string) int64 { return int64(bytes.Count(p, []byte("\r\n"+word+"\r\n"))) }
	if w.cut.Load() && count("evalsha") > 0 {
		return 0, net.ErrClosed
	}
	w.scripts.Add(count("evalsha"))
	w.claims.Add(count("mostPending"))
	w.blocks.Add(count("blmove"))
	if w.unknown != "" {
		p = bytes.ReplaceAll(p, []byte("\n"+w.unknown+"\r"), []byte("\nx"+w.unknown[1:]+"\r"))
	}
	return c.Conn.Write(p)
}

// useWire is for the workers that start from now on.
func (f *fleet) useWire(w *wire, trip time.Duration) *wire {
	options := *f.rdb.Options()
	dial := options.Dialer
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return wiredConn{conn, w}, err
	}
	wired := redis.NewClient(&options)
	f.t.Cleanup(func() { _ = wired.Close() })
	f.workerRedis = redistest.Delayed(f.t, wired, trip)
	return w
}

func (w *wire) callsWithin(span time.Duration) int64 {
	before := w.scripts.Load() + w.blocks.Load()
	time.Sleep(span)
	return w.scripts.Load() + w.blocks.Load() - before
}

// startsWithin checks how soon one more task starts after cause has returned.
func (f *fleet) startsWithin(bound time.Duration, cause func()) {
	f.t.Helper()
	before := len(f.api.Calls())
	cause()
	causedAt := time.Now()
	if took := f.started(before + 1)[before].At.Sub(causedAt); took > bound {
		f.t.Errorf("task %d started after %s, want at most %s", before, took, bound)
	}
}

func (f *fleet) enqueueOne() { f.enqueue(1, "call", "a") }

func (f *fleet) withUrgentType() {
	f.rules["alert"] = []worker.Rule{{Limit: "api", Key: payloadKey, Urgent: true}}
}

func (f *fleet) withQueues(count int) {
	f.asynq.Queues = map[string]int{"default": 2}
	for i := 1; i < count; i++ {
		f.asynq.Queues["queue"+strconv.Itoa(i)] = 1
	}
}

func TestAnIdleWorkerHardlyCallsRedis(t *testing.T) {
	t.Parallel()
	for name, parked := range map[string]int{"with no task": 0, "with tasks that wait for tomorrow": 20} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, every(1, 24*time.Hour))
			f.withUrgentType()
			w := f.useWire(&wire{}, simulatedTrip)
			f.start()
			f.enqueue(1+parked, "call", "a")
			f.parked(parked)
			time.Sleep(5 * time.Second)
			if calls := w.callsWithin(20 * time.Second); calls > 60 {
				t.Errorf("%d scripts and blocks in 20 s, want at most 3 a second", calls)
			}
		})
	}
}

func TestALimitedTaskStartsOnAnIdleWorkerAfterOneTakeAndOneCommit(t *testing.T) {
	t.Parallel()
	for name, queues := range map[string]int{"one queue": 1, "several queues": 3} {
		runSimulated(t, name, func(t *testing.T) {
			const trip = 20 * time.Millisecond // all of it on the way to Redis, so a block's reply takes no time
			f := newSimulatedFleet(t, perSecond(50))
			f.withUrgentType()
			f.withQueues(queues)
			f.asynq.Concurrency = 10
			f.useWire(&wire{}, trip)
			f.start()
			f.enqueue(4, "call", "a") // these make the connections and load the scripts
			f.idle(4)
			for i := range 6 {
				time.Sleep(3370 * time.Millisecond)
				f.startsWithin(2*trip+trip/2, func() { f.enqueue(1, []string{"call", "alert"}[i%2], "a") })
			}
			f.drained(10)
		})
	}
}

func TestAWorkerPollsWhereItCannotBlock(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		w := f.useWire(&wire{unknown: "blmove"}, simulatedTrip)
		f.start()
		time.Sleep(time.Second)
		if calls := w.callsWithin(5 * time.Second); calls < 45 || calls > 75 {
			t.Errorf("%d scripts and blocks in 5 s, want about ten polls a second", calls)
		}
		f.startsWithin(110*time.Millisecond, f.enqueueOne)
		f.drained(1)
	})
}

func TestTaskCheckIntervalBoundsThePauseBetweenLooks(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		f.asynq.TaskCheckInterval = time.Second
		w := f.useWire(&wire{}, simulatedTrip)
		f.start()
		time.Sleep(5500 * time.Millisecond)
		if claims := w.claims.Load(); claims < 5 || claims > 8 {
			t.Errorf("%d looks in 5.5 s, want one a second", claims)
		}
		f.startsWithin(10*time.Millisecond, f.enqueueOne)
	})
}

func TestAPausedQueueMakesNoWorkerSpin(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		w := f.useWire(&wire{}, simulatedTrip)
		f.start()
		time.Sleep(time.Second)
		f.check(f.inspector.PauseQueue("default"))
		f.enqueueOne()
		if calls := w.callsWithin(2 * time.Second); calls > 35 || f.startsOf("a") > 0 {
			t.Errorf("%d scripts and blocks and %d starts in 2 s of a pause", calls, f.startsOf("a"))
		}
		f.startsWithin(110*time.Millisecond, func() { f.check(f.inspector.UnpauseQueue("default")) })
	})
}

func TestATaskThatSkipsThePendingListWakesAnIdleWorker(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		client, err := scheduler.NewClient(f.rdb, scheduler.Config{Limiter: f.limiter(), Tasks: f.rules})
		f.check(err)
		f.start()
		time.Sleep(2 * time.Second)
		f.startsWithin(10*time.Millisecond, func() {
			_, err := client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: func(yield func(*asynq.Task, error) bool) {
				yield(asynq.NewTask("call", []byte("a")), nil)
			}})
			f.check(err)
		})
	})
}

func TestAnIdleWorkerStartsTheTaskThatADeadOneDeferred(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		var deferred atomic.Bool
		f.handle = func(ctx context.Context, _ *asynq.Task) error {
			if deferred.Swap(true) {
				return nil
			}
			time.Sleep(time.Second)
			return worker.Pushback(ctx, "", 500*time.Millisecond)
		}
		dying := f.useWire(&wire{}, simulatedTrip)
		f.start()
		f.enqueueOne()
		f.started(1)
		f.moveRedisAway(simulatedTrip)
		f.start()
		f.parked(1)
		f.startsWithin(700*time.Millisecond, func() { dying.cut.Store(true) })
		dying.cut.Store(false)
	})
}

func TestAClaimThatABlockMadeLastsASecondHoweverLongItWaited(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		dying := f.useWire(&wire{}, simulatedTrip)
		f.start()
		time.Sleep(3 * time.Second)
		dying.cut.Store(true)
		f.enqueueOne()
		claimedAt := time.Now()
		f.moveRedisAway(simulatedTrip)
		f.start()
		if took := f.started(1)[0].At.Sub(claimedAt); took < 800*time.Millisecond || took > 1300*time.Millisecond {
			t.Errorf("another worker started the task after %s, want about a second", took)
		}
		dying.cut.Store(false)
	})
}

func TestAWorkerThatHasShutDownWaitsForNoBlockAndClaimsNothing(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		leaving := f.start()
		time.Sleep(time.Second)
		began := time.Now()
		if leaving.Shutdown(); time.Since(began) > 100*time.Millisecond {
			t.Errorf("the shutdown took %s", time.Since(began))
		}
		f.enqueueOne()
		f.startsWithin(100*time.Millisecond, func() { f.start() })
	})
}

func TestAnIdleWorkerTakesTheTasksThatAFullOneCannot(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		f.asynq.Concurrency = 1
		f.handle = func(context.Context, *asynq.Task) error { time.Sleep(5 * time.Second); return nil }
		for range 3 {
			f.start()
		}
		for range 3 {
			time.Sleep(time.Second)
			f.startsWithin(10*time.Millisecond, f.enqueueOne)
		}
		f.drained(3)
	})
}

func TestAFleetDoesNotRaceForEachTask(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const workers, tasks = 5, 100
		f := newSimulatedFleet(t, perSecond(1000))
		w := f.useWire(&wire{}, simulatedTrip)
		for range workers {
			f.start()
		}
		time.Sleep(time.Second)
		for range tasks {
			time.Sleep(5 * time.Millisecond)
			f.startsWithin(10*time.Millisecond, f.enqueueOne)
		}
		if blocks := w.blocks.Load(); blocks > 3*tasks {
			t.Errorf("%d workers blocked %d times for %d tasks", workers, blocks, tasks)
		}
	})
}

func TestABacklogUnderABindingLimitIsNotPolled(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, throttle.Limit{Rates: []throttle.Rate{{Count: 10, Per: time.Second, Window: throttle.Bucket}}})
		w := f.useWire(&wire{}, simulatedTrip)
		f.enqueue(45, "call", "a")
		f.start()
		f.started(10)
		before := w.claims.Load()
		f.started(40)
		if claims := w.claims.Load() - before; claims > 70 {
			t.Errorf("%d claims for 30 starts, want about two each at most", claims)
		}
	})
}

func TestAnIdleWorkerNoticesThatAHeavyTaskWasDeleted(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(100, time.Hour))
		f.enqueue(1, "call", "a 20")
		f.start()
		f.started(1)
		heavy := f.enqueue(1, "call", "a 90")[0]
		f.parked(1)
		f.enqueueOne()
		time.Sleep(5 * time.Second)
		f.startsWithin(5*time.Second, func() { f.check(f.inspector.DeleteTask("default", heavy)) })
	})
}

func TestAWorkerWithManyQueuesBlocksOnTheHighestAndPollsTheRest(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(50))
		f.withQueues(40)
		w := f.useWire(&wire{}, simulatedTrip)
		f.start()
		time.Sleep(time.Second)
		if blocks := w.blocks.Load(); blocks != 2*32 {
			t.Errorf("%d blocks, want a trial and a wait on each of 32 queues", blocks)
		}
		f.startsWithin(10*time.Millisecond, f.enqueueOne)
		f.startsWithin(210*time.Millisecond, func() { f.enqueue(1, "call", "a", asynq.Queue("queue9")) })
	})
}
