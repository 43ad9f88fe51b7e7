package limit

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit/bucket"
	"github.com/sluice/sluice/internal/limit/iolock"
)

const (
	tallyInterval = 500 * time.Millisecond
	// maxTallyKeys keeps one write short. The calls of further keys are counted under otherKeys.
	maxTallyKeys = 2000
	otherKeys    = "(others)"
)

// tally gathers what an observed limit would have held in this process, until it is added to the fleet's in Redis.
type tally struct {
	started sync.Once
	sending iolock.Mutex // held throughout a write, so that a reader can wait for it

	mu        sync.Mutex
	running   bool
	admitted  int64 // the limit's count at the last write
	wouldHold map[string]int64
}

func (lim *limit) startTally() {
	t, l := &lim.tally, lim.limiter
	t.started.Do(func() {
		t.mu.Lock()
		t.running, t.admitted = true, lim.admitted.sum()
		t.mu.Unlock()
		l.background.run(func() {
			for {
				select {
				case <-time.After(tallyInterval):
					lim.sendTally(l.background.ctx)
				case <-l.background.ctx.Done():
					return
				}
			}
		})
	})
}

// markWouldHold is told how many of the calls did not fit, which are the last ones.
func (k *key) markWouldHold(shares []share, calls int64) {
	for i := range shares {
		// A call of no known key would not have run at all.
		shares[i].wouldHold = int64(len(shares)-i) <= calls || k.name == UnknownKey
	}
}

func (a *Admission) reportWouldHold(ctx context.Context) {
	for _, s := range a.ownShares() {
		if k := s.grant.key; s.wouldHold {
			k.limit.limiter.metrics.WouldHold(ctx, k.limit.name, k.name, 1)
			k.tallyWouldHold(1)
		}
	}
}

// tallyWouldHold is given -1 for a call that was cancelled.
func (k *key) tallyWouldHold(calls int64) {
	t, name := &k.limit.tally, k.name
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.wouldHold == nil {
		t.wouldHold = map[string]int64{}
	}
	if t.wouldHold[name] == 0 && len(t.wouldHold) >= maxTallyKeys {
		name = otherKeys
	}
	t.wouldHold[name] += calls
}

// sendTally may fail, which leaves the tally short.
func (lim *limit) sendTally(ctx context.Context) {
	t, l := &lim.tally, lim.limiter
	t.sending.Lock()
	defer t.sending.Unlock()
	t.mu.Lock()
	admitted, wouldHold := lim.admitted.sum(), t.wouldHold
	calls := admitted - t.admitted
	if !t.running || calls == 0 && wouldHold == nil {
		t.mu.Unlock()
		return
	}
	t.admitted, t.wouldHold = admitted, nil
	t.mu.Unlock()
	if (lim.observes() || wouldHold != nil) && l.pipe.Down(l.buckets.TallyKey(lim.name)) == nil {
		_ = l.buckets.AddToTally(ctx, lim.name, l.Now().UnixMicro(), calls, wouldHold)
	}
}

// Tally reads what a limit would have held, over all processes.
func (l *Limiter) Tally(ctx context.Context, limit string) (bucket.Tally, error) {
	lim, err := l.find(limit, "")
	if err != nil {
		return bucket.Tally{}, err
	}
	lim.sendTally(ctx)
	t, err := l.buckets.ReadTally(ctx, limit)
	return t, unavailable(err)
}
