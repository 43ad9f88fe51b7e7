package counter

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/env"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/internal/testkit/clocktest"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// inSimulatedTime gives test a counter on a real store, with one sliding limit named "api".
func inSimulatedTime(t *testing.T, count int64, period time.Duration, test func(*testing.T, *Counter)) {
	t.Parallel()
	addr := redistest.Addr(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)))
		e := env.New(redistest.ClientInSimulatedTime(t, addr), keys.DefaultPrefix, slog.New(slog.DiscardHandler))
		e.Clock = clocktest.Clock{Start: time.Now()}
		t.Cleanup(e.Close)
		window := ledger.NewWindow(ledger.Window{Kind: ledger.Sliding, Count: count, Size: count, Period: period})
		rules := &limit.Rules{Base: &limit.Bounds{Spec: ledger.Spec{Windows: []ledger.Window{window}}}}
		c := New(e, limit.NewRegistry(e, map[string]limit.Declaration{"api": {Rules: rules}}), ledger.NewStore(e.Pipe, e.Space))
		c.OnAPIState = func(context.Context, *Key, ledger.APIState, ledger.Event) {}
		c.NeverListen()
		test(t, c)
	})
}

// admits asks for one token of a key, from memory and then from Redis.
func admits(t *testing.T, c *Counter, key string) bool {
	if c.SpendPrefetched(t.Context(), []limit.Need{{Limit: "api", Key: key}}, make(Shares, 1)) {
		return true
	}
	shares, _, err := c.Limit("api").Key(key).Acquire(t.Context(), Order{Costs: []int64{1}})
	if err != nil {
		t.Error(err)
	}
	Shares(shares).CountAdmitted(t.Context())
	return len(shares) == 1
}
