package embedded_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/program/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T) *redis.Client {
	t.Helper()
	store, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	rdb := redis.NewClient(store.Options())
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestKeysExpireByThemselves(t *testing.T) {
	rdb := connect(t)
	for key, ttl := range map[string]time.Duration{"brief": 200 * time.Millisecond, "lasting": time.Hour} {
		if err := rdb.Set(t.Context(), key, 1, ttl).Err(); err != nil {
			t.Fatal(err)
		}
	}
	for deadline := time.Now().Add(10 * time.Second); rdb.Exists(t.Context(), "brief").Val() == 1; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a key with a TTL of 200ms is still there after 10s")
		}
	}
	if rdb.Exists(t.Context(), "lasting").Val() != 1 {
		t.Error("a key with a TTL of an hour has gone")
	}
}

func TestClockScriptsSeeExactTTLs(t *testing.T) {
	rdb := connect(t)
	keys := []string{"sluice:{clock}"}
	before := time.Now()
	if err := rdb.Eval(t.Context(), `return redis.call('SET', KEYS[1], 1, 'PX', 60000)`, keys).Err(); err != nil {
		t.Fatal(err)
	}
	after := time.Now()
	for range 10 {
		time.Sleep(17 * time.Millisecond)
		least := time.Since(after)
		ttl, err := rdb.Eval(t.Context(), `return redis.call('PTTL', KEYS[1])`, keys).Int64()
		if err != nil {
			t.Fatal(err)
		}
		most := time.Since(before) + time.Millisecond
		if age := time.Minute - time.Duration(ttl)*time.Millisecond; age < least || age > most {
			t.Errorf("PTTL gives an age of %v, want %v to %v", age, least, most)
		}
	}
}

func TestMalformedEvalIsRefused(t *testing.T) {
	rdb := connect(t)
	for _, count := range []string{"-1", "9", "many"} {
		if err := rdb.Do(t.Context(), "EVAL", "return 1", count, "clock").Err(); err == nil {
			t.Errorf("EVAL with %s keys succeeded", count)
		}
	}
}
