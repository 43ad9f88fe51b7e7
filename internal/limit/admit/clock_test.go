package admit

import (
	"log/slog"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/clock"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestAStepOfTheSharedClockEndsPrefetchedTokensAndRefusals(t *testing.T) {
	t.Parallel()
	const count = 500
	rdb := redistest.Client(t)
	rules := &limit.Rules{Base: &limit.Bounds{Spec: ledger.Spec{Windows: []ledger.Window{ledger.NewWindow(sliding(count, time.Hour))}}}}
	l, err := New(rdb, Config{Limits: map[string]limit.Declaration{"api": {Rules: rules}}, Space: keys.DefaultPrefix, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	step := func() {
		if err := rdb.IncrBy(t.Context(), clock.RecordKey(l.env.Space), (2 * time.Hour).Microseconds()).Err(); err != nil {
			t.Fatal(err)
		}
		if _, err := l.ReadClock(t.Context()); err != nil {
			t.Fatal(err)
		}
	}

	for range 100 { // enough to make the key prefetch
		admits(t, l, "")
	}
	step()
	admitted := 0
	for admits(t, l, "") {
		admitted++
	}
	if admitted > count {
		t.Errorf("the window after the step admitted %d, want at most %d", admitted, count)
	}
	step()
	if !admits(t, l, "") {
		t.Error("a refusal from before the step still holds")
	}
}
