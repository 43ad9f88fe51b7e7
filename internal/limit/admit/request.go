package admit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// AdmitRequest waits for the admission of one HTTP request, until giveUp unless that is zero.
// Inside a task, the task's own admission pays first, and a refusal is noted as its deferral.
func (l *Limiter) AdmitRequest(ctx context.Context, needs []limit.Need, giveUp time.Time) (Admission, limit.Refusal, error) {
	task := FromContext(ctx)
	if task == nil {
		a, refusal, err := l.Wait(ctx, needs, giveUp)
		if latest := receiptsOf(ctx); latest != nil && a.active() {
			latest.Store(newReceipt(&a, nil, nil))
		}
		return a, refusal, err
	}
	if err := l.CheckForm(needs); err != nil {
		return Admission{}, limit.Refusal{}, err
	}
	needs = task.handDown(needs)
	askedAt, payments := time.Now(), make([]payment, len(needs))
	for i, need := range needs {
		payments[i] = task.pay(l.Limit(need.Limit), need)
		l.renewAllowance(ctx, &payments[i])
	}
	a, refusal, err := l.admitRest(ctx, needs, payments, giveUp)
	if a.active() {
		receipt := newReceipt(&a, task, payments)
		task.noteMade(needs, askedAt, receipt)
		if latest := receiptsOf(ctx); latest != nil {
			latest.Store(receipt)
		}
		return a, limit.Refusal{}, nil
	}
	for _, p := range payments {
		task.undoPayment(p)
	}
	if errors.Is(err, limit.ErrUnavailable) && !refusal.Refused() {
		refusal = l.Key(needs[0].KeyName()).Refusal(limit.ReasonUnavailable, 0, outageRetry)
	}
	if refusal.Refused() {
		task.Task().NoteDeferral(refusal)
	}
	if refusal.Reason == limit.ReasonRate && err == nil {
		task.noteNoRoom(needs, refusal, giveUp)
	}
	return a, refusal, err
}

func (a *Admission) noteMade(needs []limit.Need, askedAt time.Time, receipt *Receipt) {
	a.lock()
	defer a.unlock()
	a.task.latest = receipt
	for _, need := range needs {
		log := a.task.logOf(need.KeyName())
		log.noteSpent(time.Now(), need.Tokens())
		if askedAt.After(log.refused.at) { // the handler has got past that refusal
			log.refused = refusedRequest{}
		}
	}
}

func (a *Admission) noteNoRoom(needs []limit.Need, refusal limit.Refusal, giveUp time.Time) {
	a.lock()
	defer a.unlock()
	for _, need := range needs {
		if need.KeyName() == refusal.KeyName() {
			a.task.logOf(need.KeyName()).refused = refusedRequest{at: time.Now(), giveUp: giveUp, cost: need.Tokens()}
		}
	}
}

// renewAllowance makes the tokens drawn from an allowance count from now, since that is when
// the request is made. If it cannot, the request has to pay for itself after all.
func (l *Limiter) renewAllowance(ctx context.Context, p *payment) {
	if p.fromAllowance == 0 {
		return
	}
	// The exchange is for started work, so it leaves no room for the tasks that wait to start.
	if drawn := p.share.Part(p.fromAllowance); drawn.RenewPart(ctx, ledger.StartedWork(l.process, 0, 0)) {
		p.share = drawn.StandIn(p.share.Cost)
	} else {
		p.fromAllowance = 0
	}
}

// admitRest takes what the payments leave open, and waits out any pause of the keys that they cover.
func (l *Limiter) admitRest(ctx context.Context, needs []limit.Need, payments []payment, giveUp time.Time) (Admission, limit.Refusal, error) {
	var covered counter.Shares
	var open []limit.Need
	for i, need := range needs {
		if need.Cost = need.Tokens() - payments[i].prepaid - payments[i].fromAllowance; need.Cost > 0 {
			open = append(open, need)
		} else {
			covered = append(covered, payments[i].share)
		}
	}
	for {
		var own Admission
		if len(open) > 0 {
			var refusal limit.Refusal
			var err error
			if own, refusal, err = l.Wait(ctx, open, giveUp); !own.active() {
				return Admission{}, refusal, err
			}
		}
		// Pauses are looked at last, since one may have begun during the wait.
		pause := firstPause(ctx, covered)
		if !pause.Refused() {
			if own.pool != "" {
				needs = limit.WithMember(needs, own.member)
			}
			return l.joined(needs, slices.Concat(covered, own.ownShares())), limit.Refusal{}, nil
		}
		own.Cancel()
		if !giveUp.IsZero() && pause.RetryAfter > time.Until(giveUp) {
			return Admission{}, pause, nil
		}
		select {
		case <-time.After(min(pause.RetryAfter, counter.RefusalMemory)):
		case <-ctx.Done():
			return Admission{}, pause, ctx.Err()
		}
	}
}

// joined makes one admission of shares that come in any order.
func (l *Limiter) joined(needs []limit.Need, shares counter.Shares) (a Admission) {
	for i, need := range needs {
		a.shares[i] = shares[shares.Index(need.KeyName())]
	}
	a.hold(l, needs)
	a.state = started
	return a
}

func firstPause(ctx context.Context, shares []counter.Share) limit.Refusal {
	for _, s := range shares {
		if pause := s.PauseSince(ctx); pause.Refused() && (pause.Reason != limit.ReasonOutage || !s.IsProbe()) {
			s.Key().Current().Report(pause)
			return pause
		}
	}
	return limit.Refusal{}
}

// AdmitFurther waits for room for one more request of a task whose own cost has paid for its first, such as
// the next hop of a redirect. It gives up at the deadline of ctx. A task with no limits always has room.
func AdmitFurther(ctx context.Context) (limit.Refusal, error) {
	task := FromContext(ctx)
	if task == nil || len(task.Needs()) == 0 {
		return limit.Refusal{}, nil
	}
	task.lock()
	clear(task.task.prepaid[:])
	task.unlock()
	giveUp, _ := ctx.Deadline()
	request, refusal, err := task.limiter.AdmitRequest(ctx, task.Needs(), giveUp)
	request.Done() // its slots are the task's
	return refusal, err
}
