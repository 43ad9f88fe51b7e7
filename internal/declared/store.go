package declared

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/pipe"
)

var (
	//go:embed report.lua
	reportSource string
	//go:embed read.lua
	readSource string

	reportScript = redis.NewScript(reportSource)
	readScript   = redis.NewScript(readSource)
)

// Declarations are in the limits' Redis. Middleware knows no other, and a command that finds them there has found the right place for its changes.
func key(limiter *admit.Limiter, name string) string {
	return limiter.Space().Global("{declared}:" + name)
}

func run(ctx context.Context, limiter *admit.Limiter, script *redis.Script, args ...any) *redis.Cmd {
	keys := []string{key(limiter, "workers"), key(limiter, "texts"), key(limiter, "asks")}
	return limiter.Pipe().Run(ctx, pipe.Call{Script: script, Keys: keys, Args: args})
}

// Read gives the workers that count. The limiter needs no limits.
func Read(ctx context.Context, limiter *admit.Limiter) (Fleet, error) {
	if _, err := limiter.ReadClock(ctx); err != nil {
		return Fleet{}, err
	}
	workers, texts, err := readStored(ctx, limiter)
	if err != nil {
		return Fleet{}, fmt.Errorf("read what the workers declare: %w", err)
	}
	current, _ := sortOut(workers, limiter.Now())
	return newFleet(current, texts, limiter.Now())
}

// readStored gives all the workers, and the declarations by their digests.
func readStored(ctx context.Context, limiter *admit.Limiter) (workers []worker, texts map[string]string, err error) {
	hashes, err := run(ctx, limiter, readScript).Slice()
	if err != nil {
		return nil, nil, err
	}
	for id, value := range hashOf(hashes[0]) {
		digest, report, _ := strings.Cut(value, " ")
		w := worker{id: id, digest: digest}
		_ = json.Unmarshal([]byte(report), &w) // one that cannot be read seems long gone, and is forgotten
		workers = append(workers, w)
	}
	return workers, hashOf(hashes[1]), nil
}

func hashOf(reply any) map[string]string {
	list, _ := reply.([]any)
	hash := map[string]string{}
	for i := 0; i+1 < len(list); i += 2 {
		hash[fmt.Sprint(list[i])] = fmt.Sprint(list[i+1])
	}
	return hash
}
