package pipe

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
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
