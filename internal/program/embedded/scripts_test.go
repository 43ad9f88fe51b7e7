package embedded_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// miniredis runs EVAL itself, so it is the reference for EVALSHA.
func TestEvalShaRepliesAsEvalDoes(t *testing.T) {
	rdb := connect(t)
	rdb.HSet(t.Context(), "hash", "field", "value")
	for _, source := range []string{
		`return`,
		`return 3.99, 2`,
		`return {1, -2.5, 'a', true, false, {KEYS[1], ARGV[1], #ARGV}, {}, nil, 5}`,
		`redis.call('SET', 'n', 1766000000123456) return redis.call('GET', 'n')`,
		`redis.call('SET', 'n', 0.1 + 2^70) return {redis.call('GET', 'n'), tostring(1e15), string.format('%d', 2^53)}`,
		`return {redis.call('SET', 'n', 1), redis.call('GET', 'none'), redis.call('HMGET', 'hash', 'none', 'field')}`,
		`return redis.call('HGETALL', 'hash')`,
		`return redis.call('INCR', 'hash')`,
		`return redis.pcall('INCR', 'hash')`,
		`return redis.call('ZRANGE', 'hash', 0, 1)`,
		`return redis.call('NONE')`,
		`return redis.pcall('NONE')`,
		`return redis.call()`,
		`return redis.call('GET', {})`,
		`return redis.call('EVALSHA', 'a', 0)`,
		`return redis.error_reply('NOT FOUND')`,
		`return redis.error_reply('-short')`,
		`return redis.error_reply(1)`,
		`return redis.status_reply('OK')`,
		`error('stop')`,
		`leak = 1`,
		`return leak`,
		`return cjson.encode(cjson.decode('[1,"a"]'))`,
		`return redis.sha1hex('')`,
		`redis.call('SELECT', 1) return redis.call('EXISTS', 'hash')`,
		`return redis.call('EXISTS', 'hash')`,
	} {
		script := redis.NewScript(source)
		if err := script.Load(t.Context(), rdb).Err(); err != nil {
			t.Fatal(err)
		}
		want := describe(script.Eval(t.Context(), rdb, []string{"key"}, "arg"))
		if got := describe(script.EvalSha(t.Context(), rdb, []string{"key"}, "arg")); got != want {
			t.Errorf("%s\n got %s\nwant %s", source, got, want)
		}
	}
}

func describe(cmd *redis.Cmd) string {
	message, _, _ := strings.Cut(fmt.Sprint(cmd.Err()), "stack traceback")
	if _, reason, ok := strings.Cut(message, "Script attempted"); ok {
		message = reason // miniredis names a line of its own Lua here
	}
	return fmt.Sprintf("%#v, %s", cmd.Val(), message)
}

func TestScriptsAreAtomic(t *testing.T) {
	const clients, each = 4, 100
	rdb := connect(t)
	increment := redis.NewScript(`local n = redis.call('GET', 'n') or 0 for _ = 1, 500 do end return redis.call('SET', 'n', n + 1)`)
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for range each {
				increment.Run(t.Context(), rdb, nil)
				rdb.Incr(t.Context(), "n")
			}
		})
	}
	running.Wait()
	if got, err := rdb.Get(t.Context(), "n").Int(); got != 2*clients*each {
		t.Errorf("the count is %d (%v), want %d", got, err, 2*clients*each)
	}
}

func TestScriptsFollowTheConnectionsState(t *testing.T) {
	ctx, rdb := t.Context(), connect(t)
	increment := redis.NewScript(`return redis.call('INCR', 'n')`)
	increment.Load(ctx, rdb)

	other := redis.NewClient(&redis.Options{Addr: rdb.Options().Addr, Dialer: rdb.Options().Dialer, DB: 1})
	defer other.Close()
	if increment.EvalSha(ctx, other, nil); other.Get(ctx, "n").Val() != "1" || rdb.Exists(ctx, "n").Val() != 0 {
		t.Error("a script ran in the wrong database")
	}
	rdb.ScriptFlush(ctx)
	if err := increment.EvalSha(ctx, rdb, nil).Err(); !redis.HasErrorPrefix(err, "NOSCRIPT") {
		t.Errorf("a flushed script gives %v, want NOSCRIPT", err)
	}
	increment.Load(ctx, rdb)
	tx := rdb.TxPipeline()
	tx.Set(ctx, "n", 10, 0)
	count := increment.EvalSha(ctx, tx, nil)
	if _, err := tx.Exec(ctx); err != nil || count.Val() != int64(11) {
		t.Errorf("a script in a transaction gives %v (%v), want 11", count.Val(), err)
	}
}

func TestScriptsSeeSortedSetsInOrderWhoeverWrites(t *testing.T) {
	ctx, rdb := t.Context(), connect(t)
	call := redis.NewScript(`return redis.call(unpack(ARGV))`)
	random := rand.New(rand.NewPCG(1, 2))
	member := func() string { return fmt.Sprint("m", random.IntN(80)) }
	score := func() float64 { return float64(random.IntN(40)-20) / 4 }
	for step := range 2000 {
		writes := [][]any{
			{"ZADD", "set", score(), member()},
			{"ZADD", "set", score(), member(), "+inf", member(), 1766000000123456, member()},
			{"ZADD", "set", "XX", "CH", score(), member()},
			{"ZADD", "set", "NX", score(), member()},
			{"ZINCRBY", "set", score(), member()},
			{"ZREM", "set", member(), member()},
			{"ZREMRANGEBYRANK", "set", 3, 3},
		}
		write := writes[random.IntN(len(writes))]
		if step%500 == 499 {
			write = []any{"DEL", "set"}
		}
		if random.IntN(4) == 0 {
			rdb.Do(ctx, write...)
		} else {
			call.Run(ctx, rdb, nil, write...)
		}
		if random.IntN(2) == 0 {
			continue
		}
		read := []any{"ZRANGE", "set", random.IntN(140) - 70, random.IntN(140) - 70, "WITHSCORES"}[:4+random.IntN(2)]
		got, err := call.Run(ctx, rdb, nil, read...).Result()
		if want := call.Eval(ctx, rdb, nil, read...).Val(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("step %d: after %v, %v gives %v (%v), want %v", step, write, read, got, err, want)
		}
	}
}
