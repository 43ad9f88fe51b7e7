package intercept

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// asynq starts no task while its heartbeater waits for Redis. Each beat writes the server's
// state, whose keys may lie on any node of a cluster, and then renews the leases in each queue.
// This file keeps one slow node from stopping every queue that way.

var renewScript = queue.NewScript(luaFiles, "renew")

// stateWrites makes the writes of a server's state in the background, in order. No task depends on that state.
type stateWrites struct {
	mu      sync.Mutex
	waiting int
	last    chan struct{} // closed when the latest write has ended
	err     error
}

// add gives the error of an earlier write, for asynq to log.
func (w *stateWrites) add(write func() error) error {
	const mostWaiting = 6 // two beats; the next beat makes up for any that is dropped
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting < mostWaiting {
		earlier, done := w.last, make(chan struct{})
		w.waiting, w.last = w.waiting+1, done
		go func() {
			defer close(done)
			if earlier != nil {
				<-earlier
			}
			err := write()
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.waiting--; err != nil {
				w.err = err
			}
		}()
	}
	err := w.err
	w.err = nil
	return err
}

func (w *stateWrites) wait() {
	w.mu.Lock()
	last := w.last
	w.mu.Unlock()
	if last != nil {
		<-last
	}
}

// ZAdd is how a beat lists the server. A server has no other use for it.
func (c *interceptor) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	defer c.heartbeat.call()()
	return redis.NewIntResult(0, c.state.add(func() error { return c.UniversalClient.ZAdd(ctx, key, members...).Err() }))
}

// ZRem is how a server starts to clear its state as it shuts down. No write may come after that.
func (c *interceptor) ZRem(ctx context.Context, key string, members ...any) *redis.IntCmd {
	c.state.wait()
	return c.UniversalClient.ZRem(ctx, key, members...)
}

// writeState runs the script that writes a server's state, or with no arguments the one that clears it.
func (c *interceptor) writeState(ctx context.Context, sha string, keys []string, args []any) *redis.Cmd {
	defer c.heartbeat.call()()
	script := c.stateScript.Load()
	switch {
	case len(args) == 0:
		return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	case script == nil: // this makes asynq call Eval, with the script's text
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return redis.NewCmdResult("OK", c.state.add(func() error { return script.Run(ctx, c.UniversalClient, keys, marked(args)...).Err() }))
}

// marked gives the arguments of a state write with the mark by which other workers tell this server from a plain one.
func marked(args []any) []any {
	const stateArg = 1 // after the TTL
	args = slices.Clone(args)
	if len(args) > stateArg {
		if state, encoded := args[stateArg].([]byte); encoded {
			args[stateArg] = queue.MarkServer(state)
		}
	}
	return args
}

// ZAddXX is how a beat renews the leases in one queue.
func (c *interceptor) ZAddXX(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	defer c.heartbeat.call()()
	q := c.byLease[key]
	if _, sharded := c.UniversalClient.(*redis.ClusterClient); !sharded || q == nil || len(c.byLease) == 1 {
		return c.renew(ctx, key, members)
	}
	// Other queues may be on healthy nodes. A lease outlasts several beats, so one that is given up on does no harm.
	patience := 250*time.Millisecond + 4*q.RoundTrip()
	reply := make(chan *redis.IntCmd, 1)
	go func() { reply <- c.renew(ctx, key, members) }()
	select {
	case cmd := <-reply:
		return cmd
	case <-time.After(patience):
		return redis.NewIntResult(0, fmt.Errorf("no reply within %s: %w", patience, os.ErrDeadlineExceeded))
	}
}

// renew keeps the leases when Redis is out of memory too, since tasks still start then.
func (c *interceptor) renew(ctx context.Context, key string, leases []redis.Z) *redis.IntCmd {
	cmd, q := c.UniversalClient.ZAddXX(ctx, key, leases...), c.byLease[key]
	if q == nil || !redis.IsOOMError(cmd.Err()) {
		return cmd
	}
	var args queue.Args
	for _, lease := range leases {
		args = args.Item("leases", "id", lease.Member, "endsAt", int64(lease.Score))
	}
	return redis.NewIntResult(q.Run(ctx, renewScript, args).Int64())
}

// heartbeat follows the heartbeater's calls. It renews the leases of the tasks that
// it knows by ID. It hears of started and finished tasks on two channels, and reads
// neither while it calls Redis. If a task were parked and started again meanwhile,
// it could read "started" before "finished", and stop renewing the lease of a
// running task. So no task starts until it is idle.
type heartbeat struct {
	calls     atomic.Int32
	lastEnded atomic.Pointer[time.Time]
}

func (h *heartbeat) call() (ended func()) {
	h.calls.Add(1)
	return func() {
		now := time.Now()
		h.lastEnded.Store(&now)
		h.calls.Add(-1)
	}
}

func (h *heartbeat) waitOut() {
	// Long enough for the heartbeater to begin its next call, or to empty its channels.
	const quiet = 5 * time.Millisecond
	for {
		busy := h.calls.Load() > 0
		if ended := h.lastEnded.Load(); !busy && (ended == nil || time.Since(*ended) > quiet) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
