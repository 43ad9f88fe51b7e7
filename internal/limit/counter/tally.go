package counter

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/iolock"
	"github.com/sluice/sluice/internal/limit/ledger"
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

func (lim *Limit) startTally() {
	t, c := &lim.tally, lim.counter
	t.started.Do(func() {
		t.mu.Lock()
		t.running, t.admitted = true, lim.admitted.sum()
		t.mu.Unlock()
		c.env.Go(func() {
			for {
				select {
				case <-time.After(tallyInterval):
					lim.sendTally(c.env.Context())
				case <-c.env.Context().Done():
					return
				}
			}
		})
	})
}

// markWouldHold is told how many of the calls did not fit, which are the last ones.
func (k *Key) markWouldHold(shares []Share, calls int64) {
	for i := range shares {
		// A call of no known key would not have run at all.
		shares[i].wouldHold = int64(len(shares)-i) <= calls || k.Name == limit.UnknownKey
	}
}

// tallyWouldHold is given -1 for a call that was cancelled.
func (k *Key) tallyWouldHold(calls int64) {
	t, name := &k.Limit.tally, k.Name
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
func (lim *Limit) sendTally(ctx context.Context) {
	t, c := &lim.tally, lim.counter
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
	if (lim.Observes() || wouldHold != nil) && c.env.Pipe.Down(c.ledgers.TallyKey(lim.Name)) == nil {
		_ = c.ledgers.AddToTally(ctx, lim.Name, c.env.Now().UnixMicro(), calls, wouldHold)
	}
}

// Tally reads what a limit would have held, over all processes.
func (c *Counter) Tally(ctx context.Context, name string) (ledger.Tally, error) {
	if _, err := c.registry.Find(name, ""); err != nil {
		return ledger.Tally{}, err
	}
	c.Limit(name).sendTally(ctx)
	t, err := c.ledgers.ReadTally(ctx, name)
	return t, limit.Unavailable(err)
}

// RestartTally drops what a limit would have held so far.
func (c *Counter) RestartTally(ctx context.Context, name string) error {
	return limit.Unavailable(c.env.Redis.Del(ctx, c.ledgers.TallyKey(name)).Err())
}
