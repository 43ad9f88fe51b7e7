// Package intercept stands between an asynq server and Redis, so that a
// dispatcher chooses the server's tasks.
package intercept

import (
	"context"
	"embed"
	"errors"
	"net"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// The digests of two scripts of asynq's that Sluice stands in for. If
// either changes, so may the layout, and CheckContract fails.
const (
	asynqDequeueSHA = "a8153319360adc71cdc370107f8ab9786f204765"
	asynqForwardSHA = "522b1a6ae66fe79ea2f24a9af58798ab71879035"
)

var forwardScript = queue.NewScript(luaFiles, "forward")

// Dispatcher decides what an asynq server works on.
type Dispatcher interface {
	// Next gives the message of a task that it has made active, or "" if there is none for now.
	Next() string
	// Ending hears that asynq is about to record a task's end. It tells
	// whether the task was parked, in which case nothing is recorded, and
	// whether it is known to have failed with no doubt about its call.
	Ending(queue, id string) (parked, surelyFailed bool)
	// HasCallback tells whether a running task may have a callback. It comes before Ending.
	HasCallback(queue, id string) bool
	// Retry runs write until it succeeds, ctx ends or the server is gone.
	Retry(ctx context.Context, write func() error) error
}

// interceptor is the client that an asynq server is given. It passes on every
// call but five kinds: dequeue, forward, the heartbeat, results, and those that end an active task.
type interceptor struct {
	redis.UniversalClient
	dispatcher  Dispatcher
	heartbeat   heartbeat
	state       stateWrites
	stateScript atomic.Pointer[redis.Script]
	doneWriters map[string]*doneWriter // by the key of their queue's active list
	// Queues by the key that tells their calls apart.
	byActive, byDelayed, byLease map[string]*queue.Queue
}

// Client wraps rdb, which it does not change, for asynq.NewServerFromRedisClient.
func Client(rdb redis.UniversalClient, queues []*queue.Queue, d Dispatcher) redis.UniversalClient {
	c := &interceptor{UniversalClient: rdb, dispatcher: d, byActive: map[string]*queue.Queue{}, byDelayed: map[string]*queue.Queue{}, byLease: map[string]*queue.Queue{}}
	c.doneWriters = map[string]*doneWriter{}
	for _, q := range queues {
		c.doneWriters[q.AsynqKey("active")] = &doneWriter{queue: q}
		c.byActive[q.AsynqKey("active")], c.byLease[q.AsynqKey("lease")] = q, q
		c.byDelayed[q.AsynqKey("scheduled")], c.byDelayed[q.AsynqKey("retry")] = q, q
	}
	return c
}

// EvalSha is how asynq starts every script. It follows with Eval only after NOSCRIPT.
func (c *interceptor) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	switch {
	case sha == asynqDequeueSHA:
		return c.dequeue()
	case sha == asynqForwardSHA:
		return quietly(c.forward(ctx, keys, args))
	case isServerState(keys):
		return c.writeState(ctx, sha, keys, args)
	}
	end, recognised := c.recogniseEnd(keys, args)
	if !recognised {
		return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	}
	end.hasCallback = c.dispatcher.HasCallback(end.queue.Name, end.id)
	parked, surelyFailed := c.dispatcher.Ending(end.queue.Name, end.id)
	switch {
	case parked:
		return redis.NewCmdResult("OK", nil)
	case end.archives:
		return c.archive(ctx, end, surelyFailed, keys, args)
	}
	return c.recordUnarchived(ctx, end, sha, keys, args)
}

func (c *interceptor) dequeue() *redis.Cmd {
	message := c.dispatcher.Next()
	if message == "" {
		return redis.NewCmdResult(nil, redis.Nil)
	}
	c.heartbeat.waitOut()
	return redis.NewCmdResult(message, nil)
}

// forward leaves parked tasks where they are. Unlike asynq's script it works while Redis is full, which retries may be the cause of.
func (c *interceptor) forward(ctx context.Context, keys []string, args []any) *redis.Cmd {
	if q := c.byDelayed[keys[0]]; q != nil {
		return q.Run(ctx, forwardScript, queue.Named("areRetries", keys[0] == q.AsynqKey("retry"), "seconds", args[0], "nanoseconds", args[2], "groupPrefix", args[3]))
	}
	return c.UniversalClient.EvalSha(ctx, asynqForwardSHA, keys, args...)
}

// Eval is how asynq sends a script that Redis lacks, as after a restart.
func (c *interceptor) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if isServerState(keys) && len(args) > 0 {
		// A background write has to send the text if Redis lacks it.
		c.stateScript.Store(redis.NewScript(source))
		return c.writeState(ctx, "", keys, args)
	}
	if _, recognised := c.recogniseEnd(keys, args); recognised {
		return c.record(ctx, func() error { return c.UniversalClient.Eval(ctx, source, keys, args...).Err() })
	}
	return c.UniversalClient.Eval(ctx, source, keys, args...)
}

func isServerState(keys []string) bool {
	return len(keys) > 0 && strings.HasPrefix(keys[0], queue.ServersKey)
}

// quietly has a forward that could not reach Redis report no tasks. asynq would
// log each one, and the dispatcher already warns of the outage.
func quietly(forward *redis.Cmd) *redis.Cmd {
	if _, unreachable := errors.AsType[net.Error](forward.Err()); unreachable {
		return redis.NewCmdResult(int64(0), nil)
	}
	return forward
}
