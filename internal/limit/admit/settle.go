package admit

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/limit"
)

// Settle corrects the call's cost under one limit. A task's later requests then pay for
// themselves, and a Settle that follows one of those corrects that request.
func (a *Admission) Settle(ctx context.Context, name string, cost int64) error {
	if receipt := a.requestToSettle(name); receipt != nil {
		return receipt.Settle(ctx, name, cost)
	}
	// The lock is held throughout, so that no request of the task slips in ahead of a charge.
	a.lock()
	defer a.unlock()
	i, err := a.ownShares().IndexOfLimit(name, int(a.paused))
	if err != nil {
		return err
	}
	if err := checkSettled(name, cost); err != nil {
		return err
	}
	a.callMade = true
	s := &a.shares[i]
	if t := a.task; t != nil {
		if t.declared[i] == 0 { // the share is only an allowance, and the requests that drew on it are spent
			return limit.NotAdmittedUnder(name)
		}
		t.noteSettled(s.Key(), cost-(s.Cost-t.prepaid[i]))
		t.prepaid[i], t.settled[i], t.settledAfter[i] = 0, true, t.latest
	}
	return s.Settle(ctx, cost)
}

// requestToSettle gives the task's latest request, unless a Settle is about the task's own cost.
func (a *Admission) requestToSettle(name string) *Receipt {
	a.lock()
	defer a.unlock()
	t := a.task
	if t == nil || t.latest.lineOf(name) == nil {
		return nil
	}
	if i, err := a.ownShares().IndexOfLimit(name, int(a.paused)); err == nil && t.declared[i] > 0 && (!t.settled[i] || t.settledAfter[i] == t.latest) {
		return nil
	}
	return t.latest
}

func checkSettled(name string, cost int64) error {
	if cost < 0 || cost > limit.MaxCost {
		return fmt.Errorf("%w: limit %q: the cost %d is not from 0 to %d", limit.ErrInvalidNeed, name, cost, int64(limit.MaxCost))
	}
	return nil
}

// Settled gives what a task's own cost was corrected to, for each limit under which it was settled.
func (a *Admission) Settled() map[string]int64 {
	a.lock()
	defer a.unlock()
	costs := map[string]int64{}
	for i, s := range a.ownShares() {
		// Settling a request that the task's own cost paid for changes that cost too.
		if declared := a.task.declared[i]; a.task.settled[i] || declared > 0 && s.Cost != declared {
			costs[s.Key().Limit.Name] = s.Cost
		}
	}
	return costs
}
