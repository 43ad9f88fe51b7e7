package counter

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Shares are those of one call, at its different keys.
type Shares []Share

// SpendPrefetched is the hot path. It fills a share for each need from memory alone,
// and counts the call as admitted. Else it takes nothing and tells false.
func (c *Counter) SpendPrefetched(ctx context.Context, needs []limit.Need, into Shares) bool {
	stripe, opens, expires := ownStripe(), time.Duration(0), time.Duration(math.MaxInt64)
	for i := range needs {
		need := &needs[i]
		k := c.Cached(limit.KeyName{Limit: need.Limit, Key: need.Key})
		if k == nil || need.Cost < 0 || k.Tier() != need.Tier || !k.prefetched.Load().spendQuickly(max(need.Cost, 1), stripe, &into[i]) {
			into[:i].PutBack()
			return false
		}
		opens, expires = max(opens, into[i].grant.opens), min(expires, into[i].grant.expires)
	}
	// The clock is read last, so that no token is spent after its life.
	if now := c.env.Local(); now < opens || now >= expires {
		into.PutBack()
		return false
	}
	into.countAdmitted(ctx, stripe)
	return true
}

// CountAdmitted adds the call to the metrics, and to the tally of each observed limit that would have held it.
func (shares Shares) CountAdmitted(ctx context.Context) { shares.countAdmitted(ctx, 0) }

func (shares Shares) countAdmitted(ctx context.Context, stripe int) {
	for i := range shares {
		s, k := &shares[i], shares[i].grant.key
		k.Limit.admitted[stripe].Add(1)
		if k.env.KeyLabels {
			k.env.Metrics.KeyAdmitted(ctx, k.Limit.Name, k.Name, s.Cost)
		}
		if s.wouldHold {
			k.env.Metrics.WouldHold(ctx, k.Limit.Name, k.Name, 1)
			k.tallyWouldHold(1)
		}
	}
}

// Cancel is PutBack for a call that was counted as admitted.
func (shares Shares) Cancel() {
	for _, s := range shares {
		if !s.standIn {
			s.grant.key.Limit.admitted[0].Add(-1)
		}
		if s.wouldHold {
			s.grant.key.tallyWouldHold(-1)
		}
	}
	shares.PutBack()
}

// PutBack gives back all tokens and slots, and empties the shares. Some may be empty already.
func (shares Shares) PutBack() {
	for i := range shares {
		if s := &shares[i]; s.grant != nil {
			s.release(s.Cost + s.Allowance)
			*s = Share{}
		}
	}
}

// End frees the slots and gives back what is left of an allowance. The costs stay spent.
func (shares Shares) End() {
	for i := range shares {
		if s := &shares[i]; s.grant.slot != nil || s.grant.turn != nil || s.Allowance > 0 {
			s.release(s.Allowance)
			s.Allowance = 0
		}
	}
}

// KeepSlots has the slots renewed until ctx ends. Those of a task are then freed in the background.
func (shares Shares) KeepSlots(ctx context.Context, isTask bool) {
	for _, s := range shares {
		if s.grant.slot != nil && !s.standIn {
			s.grant.slot.keepUntilDone(ctx, isTask)
		}
	}
}

// Index gives the place of the share at a key, or -1.
func (shares Shares) Index(name limit.KeyName) int {
	return slices.IndexFunc(shares, func(s Share) bool { return s.grant.key.KeyName() == name })
}

// IndexOfLimit gives the place of the first share under a limit, or byDefault if name is empty.
func (shares Shares) IndexOfLimit(name string, byDefault int) (int, error) {
	if len(shares) > 0 && name == "" {
		return byDefault, nil
	}
	if i := slices.IndexFunc(shares, func(s Share) bool { return s.grant.key.Limit.Name == name }); i >= 0 {
		return i, nil
	}
	return 0, limit.NotAdmittedUnder(name)
}
