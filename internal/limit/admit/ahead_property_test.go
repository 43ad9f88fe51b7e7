package admit

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit/clocktest"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

const ms = time.Millisecond

var seeds = flag.Uint64("seeds", 1, "how many seeds each mix of callers is run with")

func specOf(windows ...ledger.Window) (spec ledger.Spec) {
	for _, w := range windows {
		spec.Windows = append(spec.Windows, ledger.NewWindow(w))
	}
	return spec
}

func bucket(count int64, period time.Duration, burst int64) ledger.Window {
	return ledger.Window{Kind: ledger.Drains, Count: count, Size: burst, Period: period}
}

func fixed(count int64, period time.Duration) ledger.Window {
	return ledger.Window{Kind: ledger.Fixed, Count: count, Size: count, Period: period, Zone: time.UTC}
}

func withSlots(spec ledger.Spec, slots int) ledger.Spec {
	spec.Slots = slots
	return spec
}

// limiterAway gives a limiter whose round trips take so long. Its clock is as wrong as it admits to, in one direction or the other.
func limiterAway(t *testing.T, store *redis.Client, trip, skew time.Duration, spec ledger.Spec, hooks ...redis.Hook) *Limiter {
	rdb := redistest.Delayed(t, store, trip)
	for _, hook := range hooks {
		rdb.AddHook(hook)
	}
	l, err := New(rdb, Config{
		Limits: map[string]limit.Declaration{"api": {Rules: &limit.Rules{Base: &limit.Bounds{Spec: spec}}}},
		Space:  keys.Space(keys.DefaultPrefix), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	l.Simulate(clocktest.Clock{Start: time.Now(), Skew: skew, Doubt: skew.Abs()})
	t.Cleanup(l.Close)
	return l
}

// resender sends the batches that it picks a second time, as go-redis does when a reply is lost.
type resender struct {
	distance
	picks func() bool
}

func (r resender) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := next(ctx, cmds); err != nil || cmds[0].Name() != "evalsha" || !r.picks() {
			return err
		}
		return next(ctx, cmds)
	}
}

// A start is a call that was made.
type start struct {
	at     time.Time
	cost   int64
	urgent bool
}

// crowd is the callers of one key, in several processes.
type crowd struct {
	t    *testing.T
	ctx  context.Context
	spec ledger.Spec

	mu                  sync.Mutex
	random              *rand.Rand
	starts              []start
	running, takenAhead int
}

func (c *crowd) pick(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

func (c *crowd) dawdle(most time.Duration) { time.Sleep(time.Duration(c.pick(int(most)))) }

func (c *crowd) needs(urgent bool) []limit.Need {
	return []limit.Need{{Limit: "api", Cost: 1 + int64(c.pick(int(c.spec.MaxCost(false)/5+1))), Urgent: urgent}}
}

// call makes a call at once.
func (c *crowd) call(a *Admission, need limit.Need) {
	c.mu.Lock()
	c.starts, c.running = append(c.starts, start{time.Now(), need.Cost, need.Urgent}), c.running+1
	if c.spec.Slots > 0 && c.running > c.spec.Slots {
		c.t.Errorf("%d calls run under a concurrency of %d", c.running, c.spec.Slots)
	}
	c.mu.Unlock()
	c.dawdle(20 * ms)
	c.mu.Lock()
	c.running--
	c.mu.Unlock()
	a.Done()
}

// use cancels an admission, starts it on time, or starts it so late that its tokens have to be exchanged.
func (c *crowd) use(a *Admission, need limit.Need) {
	switch c.pick(6) {
	case 0:
		c.dawdle(a.OpensIn() + 30*ms)
		a.Cancel()
		return
	case 1, 2:
		time.Sleep(a.OpensIn())
		c.dawdle(150 * ms)
	}
	if refusal, err := a.Start(c.ctx); !refusal.Refused() && err == nil {
		c.call(a, need)
	}
}

func (c *crowd) dispatch(l *Limiter, party string) {
	batch := Batch{Party: party, Tight: limit.Need{Limit: "api"}}
	for range 1 + c.pick(4) {
		batch.Tasks = append(batch.Tasks, TaskNeeds{Needs: c.needs(false)})
	}
	var tasks sync.WaitGroup
	var retryAfter time.Duration
	for i, v := range l.AdmitBatch(c.ctx, batch) {
		if retryAfter = v.Refusal.RetryAfter; v.Admission == nil {
			break
		}
		if v.Admission.OpensIn() > 0 {
			c.mu.Lock()
			c.takenAhead++
			c.mu.Unlock()
		}
		tasks.Go(func() { c.use(v.Admission, batch.Tasks[i].Needs[0]) })
	}
	time.Sleep(min(retryAfter, 100*ms) + ms)
	tasks.Wait()
}

func (c *crowd) wait(l *Limiter) {
	ctx, cancel := context.WithTimeout(c.ctx, time.Duration(1+c.pick(400))*ms)
	defer cancel()
	needs := c.needs(c.pick(12) == 0)
	if a, _, _ := l.Wait(ctx, needs, time.Time{}); a.Admitted() {
		c.call(&a, needs[0])
	}
}

func (c *crowd) take(l *Limiter) {
	needs, a := c.needs(c.pick(4) == 0), Admission{}
	if !l.TakePrefetched(c.ctx, &a, needs) {
		a, _, _ = l.Take(c.ctx, needs)
	}
	if a.Admitted() {
		c.call(&a, needs[0])
	}
	c.dawdle(500 * ms)
}

// allows gives the most that a window admits from one start to another, both included, and false if it sets them no bound.
func allows(w ledger.Window, first, last time.Time) (most int64, bounded bool) {
	switch w.Kind {
	case ledger.Drains:
		return w.Size + int64(last.Sub(first))*w.Count/int64(w.Period), true
	case ledger.Fixed:
		return w.Count, first.UnixNano()/int64(w.Period) == last.UnixNano()/int64(w.Period)
	default:
		return w.Count, last.Sub(first) < w.Period
	}
}

func wantNeverOver(t *testing.T, w ledger.Window, starts []start) {
	t.Helper()
	for i, first := range starts {
		var tokens int64
		for _, last := range starts[i:] {
			tokens += last.cost
			if most, bounded := allows(w, first.at, last.at); bounded && tokens > most {
				t.Errorf("window %s admitted %d in the %s from %s, over its %d", w.Name(), tokens, last.at.Sub(first.at), first.at.Format("05.000000"), most)
				return
			}
		}
	}
}

func TestNoWindowIsPassedByTokensTakenAhead(t *testing.T) {
	for name, spec := range map[string]ledger.Spec{
		"sliding":           specOf(sliding(6, 200*ms)),
		"sliding in epochs": specOf(sliding(500, 300*ms)),
		"fixed":             specOf(fixed(8, 400*ms), sliding(3, 100*ms)),
		"bucket":            specOf(bucket(30, time.Second, 4)),
		"burst of 1":        specOf(bucket(30, time.Second, 1)),
		"spaced and capped": specOf(bucket(50, time.Second, 1), sliding(6, 300*ms)),
		"reserve":           specOf(sliding(8, 250*ms)).WithReserve(0.25),
		"two reserves":      specOf(sliding(10, 200*ms), sliding(24, 600*ms)).WithReserve(0.2),
		"concurrency":       withSlots(specOf(sliding(4, 200*ms)), 3),
	} {
		for seed := range *seeds {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				redistest.InBubble(t, func(t *testing.T) { runCrowd(t, spec, seed) })
			})
		}
	}
}

func runCrowd(t *testing.T, spec ledger.Spec, seed uint64) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	store, c := redistest.Simulated(t), &crowd{t: t, ctx: ctx, spec: spec, random: rand.New(rand.NewPCG(seed, 1))}
	var callers sync.WaitGroup
	keepOn := func(act func()) {
		callers.Go(func() {
			for ctx.Err() == nil {
				act()
			}
		})
	}
	for i, trip := range []time.Duration{ms / 2, 4 * ms, 20 * ms} {
		skew := trip / 2 * time.Duration(2*c.pick(2)-1)
		l := limiterAway(t, store, trip, skew, spec, resender{picks: func() bool { return c.pick(25) == 0 }})
		keepOn(func() { c.dispatch(l, fmt.Sprint("workers", i)) })
		keepOn(func() { c.wait(l) })
		keepOn(func() { c.take(l) })
	}
	callers.Wait()

	ordinary := slices.DeleteFunc(slices.Clone(c.starts), func(s start) bool { return s.urgent })
	for _, w := range spec.WindowsFor(true) {
		wantNeverOver(t, w, c.starts)
	}
	for _, w := range spec.WindowsFor(false) {
		wantNeverOver(t, w, ordinary)
	}
	if len(c.starts) < 10 || c.takenAhead == 0 {
		t.Errorf("%d calls were made and %d tasks took their tokens ahead, which shows too little", len(c.starts), c.takenAhead)
	}
}
