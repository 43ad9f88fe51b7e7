package worker_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// A tap watches the link of one worker, and can cut it for good.
type tap struct {
	// passes counts the commits that pass a concurrency slot on.
	passes atomic.Int64
	isCut  atomic.Bool
}

type tappedConn struct {
	net.Conn
	tap *tap
	// A subscription is never cut: go-redis would hold a lock while it tried again, which stops a bubble's clock.
	isSubscribed bool
}

func (c *tappedConn) Write(p []byte) (int, error) {
	c.isSubscribed = c.isSubscribed || bytes.Contains(p, []byte("\r\nsubscribe\r\n"))
	if c.tap.isCut.Load() && !c.isSubscribed {
		return 0, net.ErrClosed
	}
	if bytes.Contains(p, []byte("\r\nstartsOne\r\n")) {
		c.tap.passes.Add(1)
	}
	return c.Conn.Write(p)
}

// startFarAway starts a worker 20 ms from Redis. Once its link is cut it is as good as dead: it runs no handler.
func (f *fleet) startFarAway() (*worker.Server, *throttle.Limiter, *tap) {
	near, link := f.workerRedis, &tap{}
	delayed := redistest.Delayed(f.t, f.rdb, 20*time.Millisecond).Options()
	tapped := redis.NewClient(&redis.Options{
		Addr: delayed.Addr, PoolSize: delayed.PoolSize, MaintNotificationsConfig: delayed.MaintNotificationsConfig,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := delayed.Dialer(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return &tappedConn{Conn: conn, tap: link}, nil
		},
	})
	f.t.Cleanup(func() { _ = tapped.Close() })
	f.workerRedis, f.handler = tapped, asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if link.isCut.Load() {
			return errors.New("the worker is dead")
		}
		return f.ProcessTask(ctx, task)
	})
	defer func() { f.workerRedis, f.handler = near, nil }()
	limiter := f.limiter()
	return f.startWith(limiter), limiter, link
}

func (f *fleet) active() int64 { return f.rdb.LLen(f.t.Context(), "asynq:{default}:active").Val() }

func (f *fleet) watchFor(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(5 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("still waiting until %s", what)
		}
	}
}

// awaitTasksAhead returns when the window's first tasks are over, and the next are active but have yet to start.
func (f *fleet) awaitTasksAhead(perWindow int) {
	f.t.Helper()
	f.started(perWindow)
	time.Sleep(500 * time.Millisecond)
	f.watchFor("tasks take their tokens ahead", func() bool { return f.active() > 0 })
	time.Sleep(2 * time.Millisecond) // for the worker to hear of it
	if started := len(f.api.Calls()); started != perWindow {
		f.t.Fatalf("%d tasks have started, so none waits for its tokens", started)
	}
}

func (f *fleet) awaitPass(link *tap) {
	f.t.Helper()
	before := link.passes.Load()
	f.watchFor("a slot is passed on", func() bool { return link.passes.Load() > before })
}

// overlap tells how many handlers ran at once.
type overlap struct {
	mu            sync.Mutex
	running, peak int
}

func (f *fleet) runFor(length time.Duration) *overlap {
	o := &overlap{}
	add := func(n int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.running += n; n > 0 {
			o.peak = max(o.peak, o.running)
		}
	}
	f.handle = func(context.Context, *asynq.Task) error {
		add(1)
		defer add(-1)
		time.Sleep(length)
		return nil
	}
	return o
}

// takePeak gives the most that ran just after any start since it was last called.
func (o *overlap) takePeak() (peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	peak, o.peak = o.peak, 0
	return peak
}

func threeASecond() throttle.Limit {
	return throttle.Limit{Rates: []throttle.Rate{{Count: 3, Per: time.Second}}}
}

func TestAPauseHoldsTasksThatWaitForTheirTokens(t *testing.T) {
	const tasks, length = 6, 2 * time.Second
	for name, pause := range map[string]func(*fleet, *throttle.Limiter, *throttle.Permit){
		"the operator's": func(f *fleet, l *throttle.Limiter, _ *throttle.Permit) {
			f.check(l.Pause(f.t.Context(), "api", "a", length))
		},
		"the API's": func(f *fleet, _ *throttle.Limiter, p *throttle.Permit) { _ = p.Pushback(f.t.Context(), "api", length) },
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, threeASecond())
			other := f.limiter()
			permit, err := other.Take(t.Context(), throttle.Need{Limit: "api", Key: "a"})
			f.check(err)
			time.Sleep(1100 * time.Millisecond)
			f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
			f.startFarAway()
			f.awaitTasksAhead(3)
			pause(f, other, &permit)
			time.Sleep(length - 10*time.Millisecond)
			if started, active := len(f.api.Calls()), f.active(); started != 3 || active != 0 {
				t.Errorf("%d tasks started during the pause, and %d are active at its end", started-3, active)
			}
			f.drained(tasks)
			f.neverOver(3, time.Second)
		})
	}
}

func TestAWorkerThatStopsGivesBackTasksThatWaitForTheirTokens(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tasks = 6
		f := newSimulatedFleet(t, threeASecond())
		f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
		server, limiter, _ := f.startFarAway()
		f.awaitTasksAhead(3)
		server.Shutdown()
		limiter.Close()
		if started, active := len(f.api.Calls()), f.active(); started != 3 || active != 0 {
			t.Errorf("%d tasks started after the stop, and %d are left active", started-3, active)
		}
		time.Sleep(200 * time.Millisecond) // until the first tasks no longer count
		if used := f.used(f.limiter(), "api", "a"); used != 0 {
			t.Errorf("%d tokens were not given back", used)
		}
		f.start()
		f.drained(tasks)
		f.neverOver(3, time.Second)
	})
}

func TestAWorkerThatStopsDuringAPassLeavesNoTaskActiveAndNoSlotHeld(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tasks = 12
		f := newSimulatedFleet(t, throttle.Limit{Concurrency: 2})
		ran := f.runFor(200 * time.Millisecond)
		f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
		server, limiter, link := f.startFarAway()
		f.awaitPass(link)
		server.Shutdown()
		limiter.Close()
		usage, err := f.limiter().Usage(t.Context(), "api", "a")
		if f.check(err); usage.Running != 0 || f.active() != 0 {
			t.Errorf("%d slots are held and %d tasks are active", usage.Running, f.active())
		}
		f.start()
		if f.drained(tasks); ran.takePeak() != 2 {
			t.Error("the tasks did not run two at a time")
		}
	})
}

func TestNoTaskIsLostWithAWorkerThatIsKilledBeforeItsTasksStart(t *testing.T) {
	const tasks = 9
	for name, tt := range map[string]struct {
		limit throttle.Limit
		await func(*fleet, *tap)
	}{
		"as they wait for their tokens": {threeASecond(), func(f *fleet, _ *tap) { f.awaitTasksAhead(3) }},
		"during a pass":                 {throttle.Limit{Concurrency: 1}, (*fleet).awaitPass},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, tt.limit)
			f.asynq.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
			ran := f.runFor(200 * time.Millisecond)
			ids := f.enqueue(tasks, "call", "a", asynq.MaxRetry(1))
			server, limiter, link := f.startFarAway()
			tt.await(f, link)
			link.isCut.Store(true)
			server.Shutdown()
			limiter.Close()
			if f.active() == 0 {
				t.Fatal("the worker died with no task")
			}
			f.start()
			for deadline := time.Now().Add(fleetPatience); f.queue().Size > 0; time.Sleep(5 * time.Second) {
				if time.Now().After(deadline) {
					t.Fatalf("the queue is still %+v", f.queue())
				}
			}
			if started := slices.Compact(slices.Sorted(slices.Values(idsOf(f.api.Calls())))); !slices.Equal(started, slices.Sorted(slices.Values(ids))) {
				t.Errorf("%d of %d tasks have run", len(started), tasks)
			}
			if tt.limit.Concurrency == 0 {
				f.neverOver(3, time.Second)
			} else if peak := ran.takePeak(); peak > tt.limit.Concurrency {
				t.Errorf("%d tasks ran at once", peak)
			}
		})
	}
}

func TestATaskWhosePassIsRefusedWaitsAgainAtNoCost(t *testing.T) {
	const tasks, hold = 14, time.Second
	const underWay = 50 * time.Millisecond // tasks that were admitted before still start
	// Each case refuses the next pass, and tells how many tasks may run just after a start during the next second.
	for name, refuse := range map[string]func(*fleet, *throttle.Limiter) int{
		"by a pause": func(f *fleet, l *throttle.Limiter) int {
			f.check(l.Pause(f.t.Context(), "api", "a", hold+hold/10))
			return 0
		},
		"by a lower limit": func(f *fleet, l *throttle.Limiter) int {
			f.check(l.Set(f.t.Context(), "api", "a", throttle.Override{Concurrency: 1}))
			return 1
		},
		"for another party's turn": func(f *fleet, l *throttle.Limiter) int {
			go func() {
				permit, err := l.Wait(f.t.Context(), throttle.Need{Limit: "api", Key: "a"})
				if err != nil {
					f.t.Error(err)
				}
				time.Sleep(hold)
				permit.Done()
			}()
			return 1
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newSimulatedFleet(t, throttle.Limit{Concurrency: 2})
			ran := f.runFor(300 * time.Millisecond)
			f.enqueue(tasks, "call", "a", asynq.MaxRetry(0))
			other := f.limiter()
			_, _, link := f.startFarAway()
			f.awaitPass(link)
			time.Sleep(150 * time.Millisecond)
			passes, most := link.passes.Load(), refuse(f, other)
			time.Sleep(underWay)
			ran.takePeak()
			time.Sleep(hold - underWay)
			if link.passes.Load() == passes {
				t.Fatal("no pass was tried")
			}
			if peak := ran.takePeak(); peak > most {
				t.Errorf("%d tasks ran at once, want at most %d", peak, most)
			}
			f.drained(tasks)
		})
	}
}
