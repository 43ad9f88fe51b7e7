package dispatch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheNextRoundIsClaimedWhileQuickTasksRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots, rounds = fewestSharedSlots - 1, 100
		store := newStore("q").enqueue(t, unlimited, slots*rounds)
		server := serve(t, start(t, slots, newLimiter(), store), trip*3/4)
		time.Sleep((rounds + 10) * 2 * trip) // a claim and a commit each, and no time for the runs
		started, peak := server.seen()
		if len(started) != slots*rounds || peak > slots || len(store.putBackIDs()) > 0 {
			t.Errorf("%d tasks started, up to %d at once, and %v were put back, want %d in %d slots", len(started), peak, store.putBackIDs(), slots*rounds, slots)
		}
	})
}
