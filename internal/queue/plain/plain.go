// Package plain finds plain asynq workers: servers that take tasks with asynq's own dequeue,
// and not through Sluice's dispatcher. They lack the mark that a Sluice worker puts on its state.
// It also gives them back the tasks of their own types.
package plain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// Finder looks for the plain workers of some queues. It reads each server only once,
// so a look at a steady fleet is one Redis call. It is not safe for concurrent use.
type Finder struct {
	rdb    redis.UniversalClient
	queues []string
	seen   map[string]queue.Server // by the key of the server's state
}

// NewFinder makes no Redis call.
func NewFinder(rdb redis.UniversalClient, queues []string) *Finder {
	return &Finder{rdb: rdb, queues: queues}
}

// FindNew gives the plain workers that it has not given before, each with only the queues that it shares.
// If some servers cannot be read, it gives the error along with what it found of the others.
func (f *Finder) FindNew(ctx context.Context, now time.Time) ([]queue.Server, error) {
	listed, err := list(ctx, f.rdb, now)
	if err != nil {
		return nil, err
	}
	seen := map[string]queue.Server{} // made anew, so that servers which have gone are forgotten
	var unseen []string
	for _, key := range listed {
		if server, found := f.seen[key]; found {
			seen[key] = server
		} else {
			unseen = append(unseen, key)
		}
	}
	servers, err := read(ctx, f.rdb, unseen)
	for _, server := range servers {
		seen[server.Key] = server
	}
	f.seen = seen
	return plainOn(f.queues, servers), err
}

// Shares tells whether the last look found a plain worker on a queue, new or not.
func (f *Finder) Shares(queueName string) bool {
	return len(plainOn([]string{queueName}, slices.Collect(maps.Values(f.seen)))) > 0
}

// InFleet picks the plain workers of every queue that a Sluice worker serves, each with
// only the queues that it shares. Other queues may belong to a service that has no limits.
func InFleet(servers []queue.Server) []queue.Server {
	var queues []string
	for _, server := range servers {
		if server.Marked {
			queues = append(queues, server.Queues...)
		}
	}
	return plainOn(queues, servers)
}

func plainOn(queues []string, servers []queue.Server) (found []queue.Server) {
	notShared := func(name string) bool { return !slices.Contains(queues, name) }
	for _, server := range servers {
		server.Queues = slices.DeleteFunc(slices.Clone(server.Queues), notShared)
		if server.Active && !server.Marked && len(server.Queues) > 0 {
			found = append(found, server)
		}
	}
	return found
}

// Servers gives every asynq server, plain or not. If some cannot be read, it gives the error along with the others.
func Servers(ctx context.Context, rdb redis.UniversalClient) ([]queue.Server, error) {
	listed, err := list(ctx, rdb, time.Now())
	if err != nil {
		return nil, err
	}
	return read(ctx, rdb, listed)
}

// list gives the keys of the servers' states, sorted.
func list(ctx context.Context, rdb redis.UniversalClient, now time.Time) ([]string, error) {
	// A server that was killed stays in the list. The slack is for clocks that differ.
	since := strconv.FormatInt(now.Add(-time.Minute).Unix(), 10)
	listed, err := rdb.ZRangeArgs(ctx, redis.ZRangeArgs{Key: queue.ServersKey, ByScore: true, Start: since, Stop: "+inf"}).Result()
	slices.Sort(listed)
	return listed, err
}

// read gives the servers whose state it can read. On a cluster, each may lie on another node.
func read(ctx context.Context, rdb redis.UniversalClient, stateKeys []string) (servers []queue.Server, failures error) {
	pipe := rdb.Pipeline()
	states := make([]*redis.StringCmd, len(stateKeys))
	for i, key := range stateKeys {
		states[i] = pipe.Get(ctx, key)
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	for i, key := range stateKeys {
		var server queue.Server
		state, err := states[i].Bytes()
		if err == nil {
			server, err = queue.DecodeServer(key, state)
		}
		if err == nil {
			servers = append(servers, server)
		} else if !errors.Is(err, redis.Nil) { // the server has died, or has yet to write its state
			failures = errors.Join(failures, err)
		}
	}
	return servers, failures
}
