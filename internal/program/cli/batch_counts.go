package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/throttle"
)

// countsPath is the same for a batch and a proxy, so that each goes by what the other has spent.
func countsPath(configFile, limitName string) (string, error) {
	return stateFile("counts", absolute(configFile), limitName)
}

// openCounts takes a limit's counts from the state folder into the embedded store, and keeps other commands from the limit.
func (r *batchRun) openCounts(ctx context.Context, name string) (*journal.Counts, error) {
	path, err := countsPath(r.flags.Config, name)
	if err == nil && !r.flags.DryRun {
		err = r.lock(path)
	}
	if errors.Is(err, journal.ErrLocked) {
		return nil, fmt.Errorf("another batch is using limit %q of %s; wait for it to end, or add redis to the config so that both can share the limit", name, r.flags.Config)
	} else if err != nil {
		return nil, err
	}
	recent := newRecentSpends(r.limiter)
	counts, err := journal.OpenCounts(path, recent.add)
	if err != nil {
		return nil, err
	}
	r.onClose(counts.Close)
	if old := r.journal.Old(); old != nil {
		for _, spend := range old.Spent {
			if spend.Limit == name {
				recent.add(spend)
			}
		}
	}
	spent := recent.sorted()
	if !r.flags.DryRun {
		if err := counts.Replace(spent); err != nil {
			return nil, err
		}
	}
	return counts, r.restoreCounts(ctx, spent)
}

// recentSpends keeps what the limits still count. Calls whose ages are within 1% of each
// other are merged into the latest, so that a million calls come to a few hundred.
type recentSpends struct {
	limiter *admit.Limiter
	now     int64
	merged  map[spendGroup]journal.Spend
}

func newRecentSpends(limiter *throttle.Limiter) recentSpends {
	return recentSpends{limiter: admit.Of(limiter), now: limiter.Now().UnixMicro(), merged: map[spendGroup]journal.Spend{}}
}

type spendGroup struct {
	key, tier string
	urgent    bool
	age       int
}

func (r recentSpends) add(s journal.Spend) {
	s.At = min(s.At, r.now) // the machine's clock may have been set back
	age := time.Duration(r.now-s.At) * time.Microsecond
	period, drain := memoryOf(&r.limiter.InForce(limit.Need{Limit: s.Limit, Key: s.Key, Tier: s.Tier}).Spec)
	if age >= period+drain {
		return
	}
	// The oldest calls are merged into one, which fills a token bucket as far as they can have left it.
	g := spendGroup{s.Key, s.Tier, s.Urgent, int(100 * math.Log1p(10*min(age, period).Seconds()))}
	s.At, s.Tokens = max(s.At, r.merged[g].At), s.Tokens+r.merged[g].Tokens
	r.merged[g] = s
}

// sorted gives the spends in order of time.
func (r recentSpends) sorted() []journal.Spend {
	maps.DeleteFunc(r.merged, func(_ spendGroup, s journal.Spend) bool { return s.Tokens <= 0 })
	return slices.SortedFunc(maps.Values(r.merged), func(a, b journal.Spend) int { return cmp.Compare(a.At, b.At) })
}

// memoryOf gives the longest that any window counts a token, and the longest that a token bucket takes to drain.
func memoryOf(spec *ledger.Spec) (period, drain time.Duration) {
	for _, w := range spec.Windows {
		span := time.Duration(float64(w.Period) * float64(w.Size) / float64(w.Count))
		if w.Kind == ledger.Drains {
			drain = max(drain, span)
		}
		period = max(period, span+span/24+spec.Margin) // a day can have 25 hours
	}
	return period, drain
}

// restoreCounts charges an empty store with what earlier runs spent, each at its own time.
func (s *session) restoreCounts(ctx context.Context, spent []journal.Spend) error {
	limiter, calls := admit.Of(s.limiter), pipe.New(s.limits)
	defer calls.Close()
	space := admit.Of(s.limiter).Space()
	buckets := ledger.NewStore(calls, space)
	for _, spend := range spent {
		bounds := limiter.InForce(limit.Need{Limit: spend.Limit, Key: spend.Key, Tier: spend.Tier})
		at := ledger.At{Key: space.Ledger(spend.Limit, spend.Key), Spec: &bounds.Spec, Now: spend.At, Stamp: spend.At}
		charge := ledger.Correction{Tokens: ledger.Tokens{Count: spend.Tokens, Urgent: spend.Urgent}, IsSettlement: true}
		if _, err := buckets.Correct(ctx, at, charge); err != nil {
			return err
		}
	}
	return nil
}
