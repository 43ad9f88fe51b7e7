package admit

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/internal/testkit/clocktest"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// inSimulatedTime gives test a limiter on a real store, with one limit named "api".
func inSimulatedTime(t *testing.T, window ledger.Window, test func(*testing.T, *Limiter), hooks ...redis.Hook) {
	t.Parallel()
	addr := redistest.Addr(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)))
		rdb := redistest.ClientInSimulatedTime(t, addr)
		for _, hook := range hooks {
			rdb.AddHook(hook)
		}
		rules := &limit.Rules{Base: &limit.Bounds{Spec: ledger.Spec{Windows: []ledger.Window{ledger.NewWindow(window)}}}}
		l, err := New(rdb, Config{
			Limits: map[string]limit.Declaration{"api": {Rules: rules}}, Space: keys.Space(keys.DefaultPrefix), Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Fatal(err)
		}
		l.Simulate(clocktest.Clock{Start: time.Now()})
		t.Cleanup(l.Close)
		test(t, l)
	})
}

func sliding(count int64, period time.Duration) ledger.Window {
	return ledger.Window{Kind: ledger.Sliding, Count: count, Size: count, Period: period}
}

// admits asks for one token of a key, by the same two steps as package throttle.
func admits(t *testing.T, l *Limiter, key string) bool {
	needs := []limit.Need{{Limit: "api", Key: key}}
	if l.TakePrefetched(t.Context(), new(Admission), needs) {
		return true
	}
	a, _, err := l.Take(t.Context(), needs)
	if err != nil {
		t.Error(err)
	}
	return a.Admitted()
}
