package ledger

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestPartiesAreStoredWithAMarkForTheirRank(t *testing.T) {
	rdb := redistest.Client(t)
	calls := pipe.New(rdb)
	defer calls.Close()
	store, now := NewStore(calls, keys.DefaultPrefix), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	spec := &Spec{Windows: []Window{NewWindow(Window{Kind: Sliding, Count: 1, Size: 1, Period: time.Minute})}}
	at := At{Key: "sluice:v1:b:{api=}", Spec: spec, Now: now, Stamp: now}
	// The first takes the only token. The rest come twice, and must find their own entries.
	waiting := []Party{{Name: "a", LongestAbsence: time.Hour}, StartedWork("a", 3, time.Hour), {}, Urgent("a", time.Hour)}
	for _, party := range slices.Concat([]Party{{}}, waiting, waiting) {
		request := Request{Costs: []int64{1}, MostTokens: 1, Party: party}
		if party.IsUrgent() {
			request.WaitingSince = []int64{now}
		}
		if _, err := store.Take(t.Context(), at, request); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for entry := range slices.Chunk(strings.Fields(rdb.HGet(t.Context(), at.Key, "turns").Val()), 6) {
		got = append(got, entry[0]+" wants "+entry[2])
	}
	if want := []string{"a wants 1", "^a wants 3", "- wants 1"}; !slices.Equal(got, want) {
		t.Errorf("the turns are %q, want %q", got, want)
	}
	if urgent := strings.Fields(rdb.HGet(t.Context(), at.Key, "urgent").Val()); len(urgent) != 6 || urgent[0] != "!a" {
		t.Errorf("the urgent calls are %q, want one of !a", urgent)
	}
}
