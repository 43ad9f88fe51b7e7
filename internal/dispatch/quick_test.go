package dispatch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheNextRoundIsClaimedWhileQuickTasksRun(t *testing.T) {
	for name, c := range map[string]struct{ run, eachRound time.Duration }{
		"quick tasks": {run: trip / 2, eachRound: 2 * trip},
		"slow tasks":  {run: 5 * trip, eachRound: 7 * trip},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const slots, rounds = fewestSharedSlots - 1, 100
				store := newStore("q").enqueue(t, unlimited, slots*rounds)
				server := serve(t, start(t, slots, newLimiter(), store), c.run)
				time.Sleep((rounds + 3) * c.eachRound)
				started, peak := server.seen()
				wantIDs(t, "started", started, ids(unlimited, slots*rounds))
				if _, commits := store.calls(); peak > slots || commits != rounds || len(store.putBackIDs()) > 0 {
					t.Errorf("%d commits ran up to %d tasks at once and put back %v, want %d, %d and none", commits, peak, store.putBackIDs(), rounds, slots)
				}
			})
		})
	}
}
