package clock

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func newClock(t *testing.T, rdb *redis.Client) *Clock {
	p := pipe.New(rdb)
	t.Cleanup(p.Close)
	return New(p, keys.DefaultPrefix, time.Now())
}

func syncAll(t *testing.T, wantLease bool, clocks ...*Clock) {
	t.Helper()
	for _, c := range clocks {
		if err := c.Sync(t.Context(), wantLease); err != nil {
			t.Fatal(err)
		}
	}
}

// lead checks that the clock's bounds allow it to be want ahead of the wall clock, give or take slack.
func lead(t *testing.T, c *Clock, want, slack time.Duration) {
	t.Helper()
	now := time.Now()
	earliest, latest := c.Bounds(now.Sub(c.start))
	if at := now.Add(want); at.Add(slack).UnixMicro() < earliest || at.Add(-slack).UnixMicro() > latest {
		t.Errorf("the clock leads by %s to %s, want %s", time.UnixMicro(earliest).Sub(now), time.UnixMicro(latest).Sub(now), want)
	}
}

func shiftRecord(t *testing.T, rdb *redis.Client, c *Clock, by time.Duration) {
	t.Helper()
	record, err := rdb.Get(t.Context(), c.keys[0]).Int64()
	if err == nil {
		err = rdb.Set(t.Context(), c.keys[0], strconv.FormatInt(record+by.Microseconds(), 10), redis.KeepTTL).Err()
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestWorkersFollowTheRecordAndNotTheirWallClocks(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	first, second := newClock(t, rdb), newClock(t, rdb)
	began := time.Now()
	syncAll(t, false, first)
	firstSync := time.Since(began) // the record can be behind by that much
	shiftRecord(t, rdb, first, time.Hour)
	time.Sleep(300 * time.Millisecond) // so that the record has an age to allow for
	syncAll(t, false, second, first)
	lead(t, second, time.Hour, firstSync+250*time.Millisecond)

	now := time.Now()
	firstEarliest, firstLatest := first.Bounds(now.Sub(first.start))
	secondEarliest, secondLatest := second.Bounds(now.Sub(second.start))
	if firstEarliest > secondLatest || secondEarliest > firstLatest {
		t.Errorf("the bounds %d..%d and %d..%d cannot both hold", firstEarliest, firstLatest, secondEarliest, secondLatest)
	}
}

func TestSharedTimeNeverStepsBack(t *testing.T) {
	t.Parallel()
	rdb := redistest.Client(t)
	survivor := newClock(t, rdb)
	began := time.Now()
	syncAll(t, false, survivor)
	shiftRecord(t, rdb, survivor, time.Hour)
	syncAll(t, false, survivor)
	for name, upset := range map[string]func(){
		"Redis's clock steps back": func() { shiftRecord(t, rdb, survivor, -time.Minute) },
		"the record is lost":       func() { rdb.FlushAll(t.Context()) },
		"a newcomer starts it anew": func() {
			rdb.FlushAll(t.Context())
			syncAll(t, false, newClock(t, rdb))
		},
	} {
		before := survivor.Now()
		upset()
		newcomer := newClock(t, rdb)
		syncAll(t, false, survivor, newcomer)
		if survivor.Now().Before(before) {
			t.Errorf("%s: time stepped back", name)
		}
		lead(t, newcomer, time.Hour, time.Second+time.Since(began)) // each repair can lose the time that it takes
	}
}

func TestTheLeasePassesOnAndOnlyItsHolderSlews(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		rdb := redistest.Simulated(t)
		holder, other := newClock(t, rdb), newClock(t, rdb)
		syncAll(t, false, holder)
		shiftRecord(t, rdb, holder, time.Hour)
		record := func() int64 { n, _ := rdb.Get(t.Context(), holder.keys[0]).Int64(); return n }
		start := record()
		syncAll(t, true, holder, other)
		if got := other.Lease().Holder; got != holder.name || record() != start-slewStep {
			t.Fatalf("the holder is %q and the record moved by %d, want %q and one step", got, record()-start, holder.name)
		}
		time.Sleep(LeaseTTL + 50*time.Millisecond)
		syncAll(t, true, other)
		if got := other.Lease().Holder; got != other.name || record() != start-2*slewStep {
			t.Errorf("after the takeover the holder is %q and the record has moved by %d", got, record()-start)
		}
	})
}
