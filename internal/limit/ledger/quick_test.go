package ledger

import (
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

func TestTheShortCutChangesNothing(t *testing.T) {
	rdb := redistest.Client(t)
	general, shortCutAlone := script("window", "ledger", "turns", "urgent", "spread", "slot_line", "adapt", "breaker", "ahead", "take"), bareScript("quick")
	run := func(s *redis.Script, key string, args []any) (*Result, map[string]string) {
		values, err := replyOf(s.Run(t.Context(), rdb, []string{key}, args...))
		if errors.Is(err, redis.Nil) {
			return nil, nil
		} else if err != nil {
			t.Fatal(err)
		}
		return new(values.result("")), rdb.HGetAll(t.Context(), key).Val()
	}
	const rounds, takes = 10, 60
	quick, quickInTiers := 0, 0
	for round := range rounds {
		random := rand.New(rand.NewPCG(uint64(round), 2))
		spec := &Spec{}
		for i := range 1 + round%4/3 {
			count := 5 + random.Int64N(300)
			spec.Windows = append(spec.Windows, NewWindow(Window{
				Kind: []Kind{Sliding, Fixed}[random.IntN(2)], Count: count, Size: count, Period: time.Duration(i+1) * time.Minute, Zone: time.UTC,
			}))
		}
		left, right := "left{"+strconv.Itoa(round)+"}", "right{"+strconv.Itoa(round)+"}"
		now, seen := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro(), Version{}
		for take := range takes {
			now += random.Int64N([]int64{2000, 20e6}[random.IntN(2)]) - 500
			cost, id := 1+random.Int64N(5), strconv.Itoa(take-random.IntN(10)/9)
			at := At{Spec: spec, Now: now, Stamp: now + random.Int64N(5000)}
			request := Request{Costs: []int64{cost}, MostTokens: cost + random.Int64N(20), Seen: seen}
			if round%2 == 1 && take < takes/2 {
				request.Party = []Party{{Name: "party", LongestAbsence: time.Millisecond}, StartedWork("party", 2, time.Millisecond)}[round/2%2]
			}
			if round%3 == 0 { // the key has a tier, then another, and then none
				request.Tier = []string{"gold", "silver", ""}[3*take/takes]
			}
			args := request.call(at, id).Args
			want, wantStored := run(general, left, args)
			got, gotStored := run(shortCutAlone, right, args)
			if got != nil {
				if quick++; request.Tier != "" {
					quickInTiers++
				}
			} else {
				got, gotStored = run(general, right, args)
			}
			if !reflect.DeepEqual(got, want) || !maps.Equal(gotStored, wantStored) {
				t.Fatalf("round %d, take %d:\n got %v %v\nwant %v %v", round, take, got, gotStored, want, wantStored)
			}
			seen = want.Snapshot.Version
		}
	}
	if quick < rounds*takes/4 || quick == rounds*takes {
		t.Errorf("%d of %d takes used the short cut, want many but not all", quick, rounds*takes)
	}
	if quickInTiers < takes/2 {
		t.Errorf("%d takes that named a tier used the short cut, want many", quickInTiers)
	}
}

func TestAFullRedisStillCountsTakesThatTheShortCutWouldServe(t *testing.T) {
	rdb := redistest.Real(t).Client(t)
	if err := rdb.ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	spec := &Spec{Windows: []Window{NewWindow(Window{Kind: Sliding, Count: 2, Size: 2, Period: time.Hour})}}
	request := Request{Costs: []int64{1}, MostTokens: 1}
	for i, want := range []int64{1, 1, 0} {
		call := request.call(At{Key: "key", Spec: spec, Now: now, Stamp: now}, strconv.Itoa(i))
		reply, err := replyOf(call.Script.Run(t.Context(), rdb, call.Keys, call.Args...))
		if got := reply.number("tokens"); got != want || err != nil {
			t.Errorf("take %d got %d tokens and %v, want %d", i, got, err, want)
		}
	}
}
