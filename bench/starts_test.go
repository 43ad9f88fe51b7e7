package main

import (
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func startsAt(milliseconds ...int64) (starts []start) {
	for _, ms := range milliseconds {
		starts = append(starts, start{At: time.UnixMilli(ms)})
	}
	return starts
}

func TestCheckLimitFailsOnAnOvershoot(t *testing.T) {
	for _, c := range []struct {
		window throttle.Window
		starts []start
		broken bool
	}{
		{throttle.Sliding, startsAt(500, 600, 1500, 1600), false},
		{throttle.Sliding, startsAt(500, 600, 1499), true},
		{throttle.Fixed, startsAt(998, 999, 1000, 1001), false},
		{throttle.Fixed, startsAt(1000, 1001, 1999), true},
	} {
		var r run
		r.checkLimit(throttle.Limit{Rates: []throttle.Rate{{Count: 2, Per: time.Second, Window: c.window}}}, c.starts)
		if broken := len(r.failures) > 0; broken != c.broken {
			t.Errorf("%s, %v: broken is %v, want %v", c.window, c.starts, broken, c.broken)
		}
	}
}

func TestUseIgnoresSpacing(t *testing.T) {
	bursts, even := use(startsAt(0, 1, 2000, 2001), 2), use(startsAt(0, 1000, 2000, 3000), 2)
	if bursts != 0.5 || even != 0.5 {
		t.Errorf("one call a second used %v in bursts and %v evenly of 2/1s, want 0.5", bursts, even)
	}
}

func TestCheckLimitFailsOnABucketsShortGaps(t *testing.T) {
	for _, c := range []struct {
		burst  int
		starts []start
		broken bool
	}{
		{1, startsAt(0, 20, 40, 500, 519), false},
		{1, startsAt(0, 20, 500, 510), true},
		{1, startsAt(0, 19, 38, 57, 76), true},
		{2, startsAt(0, 0, 20, 500, 500), false},
		{2, startsAt(0, 0, 10), true},
	} {
		var r run
		r.checkLimit(bucket(50, c.burst), c.starts)
		if broken := len(r.failures) > 0; broken != c.broken {
			t.Errorf("burst %d, %v: broken is %v, want %v", c.burst, c.starts, broken, c.broken)
		}
	}
}

func TestSteadyUseCountsEveryLateStart(t *testing.T) {
	if used := steadyUse(startsAt(0, 0, 1000, 1000, 2000, 2000), 2, time.Second); used != 1 {
		t.Errorf("full bursts used %v, want 1", used)
	}
	if used := steadyUse(startsAt(0, 0, 1000, 1500, 2000, 3000), 2, time.Second); used != 0.8 {
		t.Errorf("with every second start late, the share is %v, want 0.8", used)
	}
}
