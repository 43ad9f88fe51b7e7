// Package supported refuses the Redis clients and servers that Sluice is sure not to work with.
package supported

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
)

var (
	//go:embed queues.lua
	queuesProbe string
	//go:embed limits.lua
	limitsProbe string
)

// patience bounds the delay of a start while Redis is away.
const patience = time.Second

// Client makes no Redis call.
func Client(rdb redis.UniversalClient) error {
	if _, isRing := rdb.(*redis.Ring); isRing {
		return errors.New("a redis.Ring is not supported, because it moves keys to other servers when one is down, " +
			"which loses counts and hides tasks: use redis.NewClient, NewFailoverClient or NewClusterClient")
	}
	return nil
}

// Queues tries the server that holds these queues. One that does not answer, or has a passing fault, is not refused.
func Queues(ctx context.Context, rdb redis.UniversalClient, space keys.Space, names ...string) error {
	var probeKeys []string
	for _, name := range names {
		probeKeys = append(probeKeys, space.Queue(name)+"absent")
	}
	return probe(ctx, rdb, queuesProbe, probeKeys)
}

// Limits is Queues for the server that holds the counts.
func Limits(ctx context.Context, rdb redis.UniversalClient, space keys.Space) error {
	// Counts lie all over a cluster, and these hash tags fall in different thirds of it.
	return probe(ctx, rdb, limitsProbe, []string{space.Global("{a}:absent"), space.Global("{b}:absent"), space.Global("{c}:absent")})
}

// connections is how many times a probe is sent at once, which opens that many. A worker's first rounds would otherwise have
// to open them. That takes three round trips, in which tokens expire and other workers start later tasks.
const connections = 4

func probe(ctx context.Context, rdb redis.UniversalClient, script string, probeKeys []string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	replies := make(chan []redis.Cmder, connections)
	for range connections {
		go func() { // a Redis client may overrun its context
			cmds, _ := rdb.Pipelined(ctx, func(pipeline redis.Pipeliner) error { // each command carries its own error
				for _, key := range probeKeys {
					pipeline.Eval(ctx, script, []string{key})
				}
				return nil
			})
			replies <- cmds
		}()
	}
	for range connections {
		select {
		case cmds := <-replies:
			for _, cmd := range cmds {
				if cure := cureFor(rdb, cmd.Err()); cure != "" {
					said, _, _ := strings.Cut(cmd.Err().Error(), ", with args") // those would be the script
					return fmt.Errorf("%s (it said: %s)", cure, said)
				}
			}
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// cureFor gives "" unless the reply shows that the server can never work.
func cureFor(rdb redis.UniversalClient, reply error) string {
	if !errors.As(reply, new(redis.Error)) {
		return ""
	}
	_, isPlain := rdb.(*redis.Client)
	switch text := strings.ToLower(reply.Error()); {
	case strings.Contains(text, "undeclared key"):
		return "the server keeps scripts from keys that they do not declare, which asynq and Sluice need: " +
			"start Dragonfly with --default_lua_flags=allow-undeclared-keys, or use Redis or Valkey"
	case strings.Contains(text, "command called from") && strings.Contains(text, "unknown"), strings.Contains(text, "syntax error"):
		return "the server lacks a command that Sluice needs: use Redis 6.2 or later, or Valkey"
	case strings.HasPrefix(text, "err unknown command"):
		return "the server runs no Lua scripts: connect to Redis itself and not to a proxy, " +
			"and if this is a sentinel, use the config's sentinel key or redis.NewFailoverClient"
	case isPlain && strings.HasPrefix(text, "moved "):
		return "the server is one node of a cluster: use the config's cluster key or redis.NewClusterClient"
	}
	return ""
}
