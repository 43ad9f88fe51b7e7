package pipe

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

var echoScript = redis.NewScript("return KEYS[1]")

func echo(key string) Call { return Call{Script: echoScript, Keys: []string{key}} }

func open(t *testing.T, rdb redis.UniversalClient) *Pipe {
	p := New(rdb)
	t.Cleanup(p.Close)
	return p
}

// fakeNode answers each script with its key, and needs no socket, so it can run on a fake clock.
// Like go-redis by default, it heeds no deadline.
type fakeNode struct {
	redis.UniversalClient
	trip     time.Duration
	silentTo time.Time

	mu      sync.Mutex
	batches []int // their sizes
}

func (n *fakeNode) Pipeline() redis.Pipeliner { return &fakePipeline{node: n} }

func (n *fakeNode) batchSizes() []int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.batches)
}

type fakePipeline struct {
	redis.Pipeliner
	node *fakeNode
	size int
}

func (p *fakePipeline) EvalSha(_ context.Context, _ string, keys []string, _ ...any) *redis.Cmd {
	p.size++
	return redis.NewCmdResult(keys[0], nil)
}

func (p *fakePipeline) Exec(context.Context) ([]redis.Cmder, error) {
	p.node.mu.Lock()
	p.node.batches = append(p.node.batches, p.size)
	p.node.mu.Unlock()
	time.Sleep(max(p.node.trip, time.Until(p.node.silentTo)))
	return nil, nil
}

func TestCallsMadeTogetherShareARoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := &fakeNode{trip: time.Millisecond}
		p, began := open(t, node), time.Now()
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() {
				key := strconv.Itoa(i)
				if got, err := p.Run(t.Context(), echo(key)).Text(); got != key {
					t.Errorf("call %s got %q, %v", key, got, err)
				}
			})
		}
		calls.Wait()
		if sizes, took := node.batchSizes(), time.Since(began); len(sizes) > nearBatches+1 || took > 2*node.trip {
			t.Errorf("100 calls took %s, in batches of %v", took, sizes)
		}
	})
}

func TestACallReturnsByItsDeadlineAndItsReplyGoesToLate(t *testing.T) {
	for name, c := range map[string]struct {
		allowed, want time.Duration
		err           error
	}{
		"its own":    {50 * time.Millisecond, 50 * time.Millisecond, context.DeadlineExceeded},
		"the pipe's": {time.Hour, Timeout, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, began := open(t, &fakeNode{silentTo: time.Now().Add(time.Minute)}), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), c.allowed)
				defer cancel()
				var late []string
				call := echo("slow")
				call.Late = func(cmd *redis.Cmd) { late = append(late, cmd.Val().(string)) }
				if err := p.Run(ctx, call).Err(); !errors.Is(err, c.err) || time.Since(began) != c.want {
					t.Errorf("got %v after %s, want %v after %s", err, time.Since(began), c.err, c.want)
				}

				time.Sleep(time.Minute)
				call.Keys = []string{"punctual"}
				if err := p.Run(t.Context(), call).Err(); err != nil {
					t.Error(err)
				}
				if p.Close(); !slices.Equal(late, []string{"slow"}) {
					t.Errorf("Late was given %q, want only the slow reply", late)
				}
			})
		})
	}
}

func TestASilentNodeIsDownUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := &fakeNode{trip: time.Millisecond, silentTo: time.Now().Add(2 * time.Second)}
		p := open(t, node)
		go p.Run(t.Context(), echo("key"))
		time.Sleep(silenceAllowed - time.Millisecond)
		if err := p.Down("key"); err != nil {
			t.Errorf("a node that is only slow is down: %v", err)
		}
		for time.Sleep(2 * time.Millisecond); time.Now().Before(node.silentTo); time.Sleep(time.Millisecond) {
			if p.Down("key") == nil {
				t.Fatal("a silent node is not down")
			}
		}
		if sent := len(node.batchSizes()); sent > 10 {
			t.Errorf("%d batches went to a node that was silent for two seconds", sent)
		}
		time.Sleep(node.trip)
		if err := p.Down("key"); err != nil {
			t.Errorf("the node answers and is down: %v", err)
		}
	})
}

func TestANodeThatWasKilledIsSeenToReturnWithNoCallMade(t *testing.T) {
	server := redistest.Real(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, DialerRetries: 1})
	defer rdb.Close()
	p := open(t, rdb)
	server.Kill()
	if err := p.Run(t.Context(), echo("key")).Err(); err == nil || p.Down("key") == nil {
		t.Fatalf("the call gave %v, and Down gives %v", err, p.Down("key"))
	}
	server.Restart(false)
	await(t, "the node to be up", func() bool { return p.Down("key") == nil })
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestAScriptThatRedisLacksIsSentAndRunsOnce(t *testing.T) {
	rdb := redistest.Client(t)
	p, count := open(t, rdb), redis.NewScript("return redis.call('INCR', KEYS[1])")
	for want := 1; want <= 2; want++ {
		if got, err := p.Run(t.Context(), Call{Script: count, Keys: []string{"count"}}).Int(); got != want {
			t.Errorf("got %d, %v, want %d", got, err, want)
		}
		if err := rdb.ScriptFlush(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.Run(t.Context(), Call{SHA: count.Hash(), Keys: []string{"count"}}).Err(); !redis.HasErrorPrefix(err, "NOSCRIPT") {
		t.Errorf("a call without the script's text gave %v, want NOSCRIPT", err)
	}
}

func TestAKeyOfTheWrongTypeDoesNotMarkTheNodeDown(t *testing.T) {
	rdb := redistest.Client(t)
	if err := rdb.Set(t.Context(), "text", "1", 0).Err(); err != nil {
		t.Fatal(err)
	}
	p := open(t, rdb)
	call := Call{Script: redis.NewScript("return redis.call('HLEN', KEYS[1])"), Keys: []string{"text"}}
	if err := p.Run(t.Context(), call).Err(); err == nil || !strings.Contains(err.Error(), "WRONGTYPE") {
		t.Errorf("got %v, want WRONGTYPE", err)
	}
	if err := p.Down("text"); err != nil {
		t.Errorf("the node is down: %v", err)
	}
	if calls, failures := p.Counts(); calls != 1 || failures != 1 {
		t.Errorf("%d calls and %d failures, want one of each", calls, failures)
	}
}

func TestAFrozenNodeDelaysNoOtherNodesCalls(t *testing.T) {
	cluster := redistest.RealCluster(t)
	p := open(t, cluster.Client(t))
	const frozenKey = "frozen"
	frozen, healthyKey := cluster.NodeOf(frozenKey), "healthy"
	for cluster.NodeOf(healthyKey) == frozen {
		healthyKey += "+"
	}
	for _, key := range []string{frozenKey, healthyKey} {
		if err := p.Run(t.Context(), echo(key)).Err(); err != nil {
			t.Fatal(err)
		}
	}

	frozen.Freeze()
	thaw := sync.OnceFunc(frozen.Thaw)
	var stuck sync.WaitGroup
	defer stuck.Wait()
	defer thaw()
	// A call that shared a batch with one of the frozen node's could only time out.
	await(t, "the frozen node to be down", func() bool {
		for range 4 {
			stuck.Go(func() { p.Run(t.Context(), echo(frozenKey)) })
		}
		if err := errors.Join(p.Run(t.Context(), echo(healthyKey)).Err(), p.Down(healthyKey)); err != nil {
			t.Fatalf("the healthy node: %v", err)
		}
		return p.Down(frozenKey) != nil
	})
	thaw()
	await(t, "the thawed node to be up", func() bool { return p.Down(frozenKey) == nil })
}
