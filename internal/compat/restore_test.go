package compat_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// onEachRelease runs a test on what each release left of the scenario in scenario_test.go.
func onEachRelease(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Parallel()
	for _, release := range []string{"34c68b6", "be65697"} {
		t.Run(release, func(t *testing.T) { onEachStore(t, release, test) })
	}
}

// onEachStore runs a test on a real Redis and on the embedded store, each holding a recorded state.
func onEachStore(t *testing.T, state string, test func(*testing.T, *redis.Client)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *redis.Options{
		"redis": func(t *testing.T) *redis.Options { return &redis.Options{Addr: redistest.Real(t).Addr} },
		"embedded": func(t *testing.T) *redis.Options {
			store := must(embedded.Start())
			t.Cleanup(store.Close)
			return store.Options()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := redis.NewClient(start(t))
			t.Cleanup(func() { _ = rdb.Close() })
			restore(t, rdb, state)
			test(t, rdb)
		})
	}
}

func restore(t *testing.T, rdb *redis.Client, state string) {
	pipe := rdb.Pipeline()
	for line := range strings.Lines(string(must(os.ReadFile("testdata/" + state + ".redis")))) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == "" || name == "#" {
			continue
		}
		command := []any{name}
		for rest != "" {
			quoted := must(strconv.QuotedPrefix(rest))
			command = append(command, must(strconv.Unquote(quoted)))
			rest = strings.TrimSpace(rest[len(quoted):])
		}
		pipe.Do(t.Context(), command...)
	}
	must(pipe.Exec(t.Context()))
}
