package pipe

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestNoBatchOnAShortLinkTakesMoreThanHalfOfTheCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := &fakeNode{trip: farRoundTrip / 4}
		p := open(t, node)
		const calls = 100
		var callers sync.WaitGroup
		for i := range calls {
			callers.Go(func() {
				if err := p.Run(t.Context(), echo("key")).Err(); err != nil {
					t.Error(err)
				}
			})
			if i < nearBatches { // the first calls go alone, and the rest gather behind them
				synctest.Wait()
			}
		}
		callers.Wait()
		if sizes := node.batchSizes(); slices.Max(sizes) > calls/2 {
			t.Errorf("%d calls went in batches of %v", calls, sizes)
		}
	})
}

func TestTheRoundTripIsKnownAfterTwoCalls(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const trip = 20 * time.Millisecond
		p := open(t, redistest.Delayed(t, redistest.Simulated(t), trip))
		for range 2 { // the first has to connect and load its script
			if err := p.Run(t.Context(), echo("key")).Err(); err != nil {
				t.Fatal(err)
			}
		}
		if got := p.RoundTrip("key"); got != trip {
			t.Errorf("a round trip is taken to be %s, want %s", got, trip)
		}
	})
}
