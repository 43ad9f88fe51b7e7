package ledger

import (
	"testing"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestARenewalThatArrivesLateShortensNoLease(t *testing.T) {
	rdb := redistest.Client(t)
	for _, leaseEnd := range []int64{2000, 3000, 1000} {
		if err := renewScript.Run(t.Context(), rdb, []string{"slots"}, "holder", leaseEnd, 60_000).Err(); err != nil {
			t.Fatal(err)
		}
	}
	if got := rdb.ZScore(t.Context(), "slots", "holder").Val(); got != 3000 {
		t.Errorf("the lease ends at %v, want 3000", got)
	}
}
