package counter

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/telemetry"
)

// Stats is read when metrics are collected, so that an admission need not report itself.
func (lim *Limit) Stats() telemetry.LimitStats {
	// A cancelled permit is taken off the count, and a counter must not fall.
	admitted := raise(&lim.reportedAdmitted, lim.admitted.sum())
	return telemetry.LimitStats{
		Limit:        lim.Name,
		Admitted:     admitted,
		Refused:      lim.refused.Load(),
		PrefetchHits: raise(&lim.reportedHits, admitted-lim.fetched.Load()),
		Use:          lim.use(),
	}
}

func raise(highest *atomic.Int64, value int64) int64 {
	for {
		old := highest.Load()
		if value <= old || highest.CompareAndSwap(old, value) {
			return max(old, value)
		}
	}
}

// use is the share of the fullest window, as this process last saw its keys.
func (lim *Limit) use() (fullest float64) {
	now := lim.counter.env.Now().UnixMicro()
	lim.EachKey(func(k *Key) {
		k.mu.Lock()
		defer k.mu.Unlock()
		for i, used := range k.seen.Used {
			if w := k.seenUnder.Spec.WindowsFor(false)[i]; now < k.seen.LastStamp+w.Period.Microseconds() && now < k.seen.KeepUntil {
				fullest = max(fullest, min(1, float64(used)/float64(w.Size)))
			}
		}
	})
	return fullest
}
