package main

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/testkit/mockapi"
	"github.com/sluice/sluice/throttle"
)

// start is the moment that an admitted call began, by its caller's own clock.
type start = mockapi.Call

func sortStarts(starts []start) {
	slices.SortFunc(starts, func(a, b start) int { return a.At.Compare(b.At) })
}

// startsBetween copies the starts from one moment up to, but not including, another.
func startsBetween(starts []start, from, to time.Time) []start {
	return slices.DeleteFunc(slices.Clone(starts), func(s start) bool { return s.At.Before(from) || !s.At.Before(to) })
}

// gaps are the times between sorted starts.
func gaps(starts []start) (between []time.Duration) {
	for i := 1; i < len(starts); i++ {
		between = append(between, starts[i].At.Sub(starts[i-1].At))
	}
	return between
}

// busiest is the most starts of one key in any span of per.
func busiest(starts []start, per time.Duration) (most int) {
	for _, own := range mockapi.ByKey(starts) {
		first := 0
		for last := range own {
			for own[last].At.Sub(own[first].At) >= per {
				first++
			}
			most = max(most, last-first+1)
		}
	}
	return most
}

// busiestAligned is the most starts of one key in a fixed window.
func busiestAligned(starts []start, per time.Duration) (most int) {
	for _, own := range mockapi.ByKey(starts) {
		windows := map[int64]int{}
		for _, s := range own {
			window := s.At.UnixNano() / int64(per)
			windows[window]++
			most = max(most, windows[window])
		}
	}
	return most
}

// use is the share of a limit a second that a backlog used. It counts whole
// seconds' worth of starts, which favours neither bursts nor even spacing.
func use(starts []start, perSecond int) float64 {
	seconds := (len(starts) - 1) / perSecond
	return float64(seconds) / starts[seconds*perSecond].At.Sub(starts[0].At).Seconds()
}

// steadyUse is the share that a backlog used of a limit of count starts in each period. It takes the mean
// time from each start of the first period to the start in the same place of the last. So a first burst
// gains nothing, every late start counts, and no run that kept the limit gets more than 1.
func steadyUse(starts []start, count int, period time.Duration) float64 {
	periods := len(starts)/count - 1
	var took time.Duration
	for i := range count {
		took += starts[periods*count+i].At.Sub(starts[i].At)
	}
	return float64(periods*count) * period.Seconds() / took.Seconds()
}

// mostEarly is the longest time by which a start of one key came before a bucket had a token for it.
func mostEarly(starts []start, bucket throttle.Rate) (most time.Duration) {
	gap := bucket.Per / time.Duration(bucket.Count)
	for _, own := range mockapi.ByKey(starts) {
		full := own[0].At // when the bucket is full again
		for _, s := range own {
			if s.At.After(full) {
				full = s.At
			}
			full = full.Add(gap)
			most = max(most, full.Sub(s.At)-time.Duration(bucket.Burst)*gap)
		}
	}
	return most
}

// startJitter is allowed for in a bucket's gaps, because a handler reads the clock a moment after its admission.
const startJitter = 2 * time.Millisecond

func (r *run) checkLimit(limit throttle.Limit, starts []start) {
	for key, own := range mockapi.ByKey(starts) {
		if override, ok := limit.Overrides[key]; ok {
			r.checkRates(override.Rates, own)
		}
	}
	r.checkRates(limit.Rates, slices.DeleteFunc(slices.Clone(starts), func(s start) bool {
		_, overridden := limit.Overrides[s.Key]
		return overridden
	}))
}

func (r *run) checkRates(rates []throttle.Rate, starts []start) {
	for _, rate := range rates {
		count := busiest
		if rate.Window == throttle.Fixed {
			count = busiestAligned
		}
		if most := count(starts, rate.Per); most > int(rate.Count+rate.Burst) {
			r.failf("%d calls started in one period of the %s limit %s", most, rate.Window, rate)
		}
		if rate.Window != throttle.Bucket {
			continue
		}
		if early := mostEarly(starts, rate); early > startJitter {
			r.failf("a call started %s before the bucket %s had a token for it", exactMillis(early), rate)
		}
	}
}
