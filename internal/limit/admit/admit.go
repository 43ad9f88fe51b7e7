package admit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// call is one call or task on its way through admit.
type call struct {
	needs []limit.Need
	// For each need: its key, and the stage in which that is asked.
	keys   callKeys
	stages [limit.MaxNeeds]int
	// observed has the needs whose limits were not enforced when the call came.
	observed [limit.MaxNeeds]bool
	// since is when a task or an urgent call began to wait, on the shared clock.
	since int64
	// moreBehind means that the call's lane goes on past it, with calls that are not in this admit.
	moreBehind bool
	// opens is the local time until which its shares so far make it wait, or 0. The share that does so lasts until expires.
	opens, expires time.Duration
	// refusedAt has the needs whose keys Redis refused. Several can be, and refusal names only one.
	refusedAt [limit.MaxNeeds]bool

	// heldType is the type of a task that has to pass that type's ledger.
	heldType string
	passed   []*counter.Key // the scopes that let it through

	// hasFailed is [TaskNeeds.HasFailed].
	hasFailed bool
	// isOffer means that another member of its pool may take the call, if this one refuses. memberProbe then says whether it may probe this one.
	isOffer     bool
	memberProbe ledger.Probe
	// room is [Verdict.Room], for a call that asked for a pool.
	room int64

	admission Admission
	refusal   limit.Refusal
	err       error
}

type callKeys [limit.MaxNeeds]*counter.Key

func (c *call) stopped() bool { return c.refusal.Refused() || c.err != nil }

// demandOn is what the calls ask of one key, and that key's answer.
type demandOn struct {
	key   *counter.Key
	costs []int64
	// For each cost: the call that asks, and which of its needs this is.
	askers []asker

	shares  []counter.Share
	refusal limit.Refusal
	err     error
}

type asker struct {
	call *call
	need int
}

// The keys are asked in stages, and those of one stage side by side.
const (
	stageLikelyToRefuse = iota // so that the others are spared a take and a refund, and know when the calls start
	stageRates
	stageSlots    // late, because a slot that must go back costs a round trip and wakes others
	stageObserved // last, so that only calls which will be made are counted
	stageCount
)

// admitAtKeys is admit for calls that ask for no pool. Each key serves the calls in their order, with one take for all of them.
func (l *Limiter) admitAtKeys(ctx context.Context, calls []call, t terms) {
	l.resolve(ctx, calls, t)
	stages := l.stagesOf(calls, t)
	for stage := range stageCount {
		if stages[stage] {
			laterStages := t.laterOffers
			for _, used := range stages[stage+1:] {
				if used {
					laterStages++
				}
			}
			l.ask(ctx, t.demands(calls, stage), t, laterStages)
		}
	}
	l.passScopes(ctx, calls, t)
	if t.party.LongestAbsence > 0 {
		l.withdraw(ctx, calls, t)
	}
	var refunded []*counter.Key
	for i := range calls {
		if c := &calls[i]; !c.stopped() {
			c.admission.hold(l, c.needs)
			c.admission.urgent = t.party.IsUrgent()
			c.admission.ownShares().CountAdmitted(ctx)
		} else {
			for _, s := range c.admission.ownShares() {
				refunded = append(refunded, s.Key())
			}
			c.admission.ownShares().PutBack()
		}
	}
	for i := range calls {
		if c := &calls[i]; c.refusal.Refused() && c.err == nil {
			k := l.Key(c.refusal.KeyName())
			if !c.isOffer {
				k.Report(c.refusal)
			}
			if slices.Contains(refunded, k) { // by a call ahead of this one, which another key refused
				c.refusal.RetryAfter = time.Microsecond
			}
		}
	}
}

// resolve finds each call's keys, and stops the calls whose answer is known without Redis.
func (l *Limiter) resolve(ctx context.Context, calls []call, t terms) {
	// Each kind of refresh is made once for all the calls.
	var refreshed, refreshedBriefly bool
	var refreshErr error
	// A key that refuses a call refuses those behind it too, or they would overtake.
	var refusedBy map[*counter.Key]limit.Refusal
	refuseLaterCalls := func(k *counter.Key, refusal limit.Refusal) {
		if refusedBy == nil && len(calls) > 1 {
			refusedBy = map[*counter.Key]limit.Refusal{}
		}
		if refusedBy != nil {
			refusedBy[k] = refusal
		}
	}
	for i := range calls {
		c := &calls[i]
		if c.err = l.CheckForm(c.needs); c.err != nil {
			continue
		}
		for j, need := range c.needs {
			k := l.Key(need.KeyName())
			if c.keys[j] = k; tierShutsOut(k, need.Tier, calls[:i]) {
				c.refusal = k.Refusal(limit.ReasonRate, need.Tokens(), 0)
				refuseLaterCalls(k, c.refusal)
			} else {
				k.UseTier(need.Tier)
			}
		}
		if c.stopped() {
			continue
		}
		if !refreshedBriefly && l.ObservesAll(c.needs) {
			refreshedBriefly = true
			l.RefreshBriefly(ctx)
		}
		if !l.ObservesAll(c.needs) {
			if c.err = l.checkNodes(c, t); c.err != nil {
				continue
			}
			if !refreshed {
				refreshed, refreshErr = true, l.Refresh(ctx)
			}
			if refreshErr != nil {
				c.fail(c.keys[0], refreshErr)
				continue
			}
		}
		if c.err = l.CheckCosts(c.needs); c.err != nil {
			continue
		}
		c.admission.count = uint8(len(c.needs))
		for j, k := range c.keys[:len(c.needs)] {
			k.Limit.WarnOfTier(k.Tier())
			if c.observed[j] = k.Limit.Observes(); c.observed[j] {
				continue
			}
			if c.refusal = refusedBy[k]; !c.refusal.Refused() {
				c.refusal = k.KnownRefusal(c.needs[j].Tokens(), t.party, t.lender.slotOn(k) != nil || t.isPassedSlot())
			}
			if c.refusal.Refused() {
				refuseLaterCalls(k, c.refusal)
			} else {
				c.refusal = l.knownHold(c, j, t)
			}
			if c.refusal.Refused() {
				break
			}
		}
	}
}

// checkNodes keeps a batch from waiting for a node that is known to be down.
func (l *Limiter) checkNodes(c *call, t terms) error {
	if t.batch == nil {
		return nil
	}
	for _, k := range c.keys[:len(c.needs)] {
		if err := l.env.Pipe.Down(k.RedisKey); err != nil && !k.Limit.Observes() {
			c.fail(k, limit.Unavailable(err))
			break
		}
	}
	return c.err
}

// outageRetry is when to ask again for a key whose Redis did not answer.
const outageRetry = 250 * time.Millisecond

// fail stops a call with an error. Its refusal names the key that could not be asked.
func (c *call) fail(k *counter.Key, err error) {
	c.refusal, c.err = k.Refusal(limit.ReasonUnavailable, 0, outageRetry), err
}

func (l *Limiter) stageOf(k *counter.Key, t terms) int {
	switch {
	case k.Limit.Observes():
		return stageObserved
	case k.KeyName() == t.line.at:
		return stageLikelyToRefuse
	case k.Bounds().Spec.Slots > 0 && !t.isPassedSlot():
		return stageSlots
	}
	return stageRates
}

func (l *Limiter) stagesOf(calls []call, t terms) (used [stageCount]bool) {
	for i := range calls {
		if c := &calls[i]; !c.stopped() {
			for j, k := range c.keys[:len(c.needs)] {
				// The stage is noted now, since a live change could move the key to one that is over.
				c.stages[j] = l.stageOf(k, t)
				used[c.stages[j]] = true
			}
		}
	}
	return used
}

// demands gathers, by key, what the calls that are still going ask in one stage.
func (t terms) demands(calls []call, stage int) (demands []demandOn) {
	for i := range calls {
		c := &calls[i]
		for j, k := range c.keys[:min(len(c.needs), limit.MaxNeeds)] {
			if c.stopped() || c.stages[j] != stage {
				continue
			}
			at := slices.IndexFunc(demands, func(d demandOn) bool { return d.key == k })
			if at < 0 {
				at, demands = len(demands), append(demands, demandOn{key: k})
			}
			d := &demands[at]
			d.costs, d.askers = append(d.costs, min(c.needs[j].Tokens(), limit.MaxCost)), append(d.askers, asker{c, j})
		}
	}
	return demands
}

// ask asks all the keys at once, and hands their shares and refusals to the calls.
func (l *Limiter) ask(ctx context.Context, demands []demandOn, t terms, laterStages int) {
	if len(demands) == 1 {
		l.acquire(ctx, &demands[0], t, laterStages)
	} else {
		l.acquireAll(ctx, demands, t, laterStages)
	}
	for _, d := range demands {
		for i, asker := range d.askers {
			asker.call.refusedAt[asker.need] = i == len(d.shares)
			switch c := asker.call; {
			case i < len(d.shares):
				c.admission.shares[asker.need] = d.shares[i]
				if opens := d.shares[i].Opens(); opens > c.opens {
					c.opens, c.expires = opens, d.shares[i].Expires()
				}
			case c.stopped():
			case d.err != nil:
				c.fail(d.key, d.err)
			default:
				c.refusal = d.refusal
			}
		}
	}
}

// acquireAll is a function of its own so that a lone demand does not pay for what its goroutines share.
func (l *Limiter) acquireAll(ctx context.Context, demands []demandOn, t terms, laterStages int) {
	var asking sync.WaitGroup
	for i := range demands {
		asking.Go(func() { l.acquire(ctx, &demands[i], t, laterStages) })
	}
	asking.Wait()
}

func (l *Limiter) acquire(ctx context.Context, d *demandOn, t terms, laterStages int) {
	trip := d.key.RoundTrip()
	o := counter.Order{Costs: d.costs, Party: t.party, NeededFor: time.Duration(laterStages) * trip, Slot: t.lender.slotOn(d.key), Probe: t.probe}
	o.IsPassedSlot = t.isPassedSlot()
	if first := d.askers[0]; first.call.isOffer && first.call.needs[first.need].IsMember {
		o.Probe = first.call.memberProbe
	}
	o.Party.Grace, o.Party.Weight = o.Party.Grace+2*trip, l.weightOf(d, t.line)
	if first := d.askers[0]; first.call.observed[first.need] {
		d.shares = d.key.CountOnly(ctx, o)
		return
	}
	if o.Party.IsUrgent() {
		for _, a := range d.askers {
			o.Since = append(o.Since, a.call.since)
		}
		o.MoreWait = t.line.moreWait && d.key.KeyName() == t.line.at
	}
	var startDelay time.Duration
	if t.batch != nil {
		startDelay = cmp.Or(t.batch.StartDelay, trip) // the queue's distance is not known at first
	}
	o.NeededFor += startDelay
	// These times are means. A token that expires just too soon counts several round trips longer, for its exchange.
	o.NeededFor += o.NeededFor / 4
	// The horizon lies beyond the time in which these calls can start by as much as the next ask takes to come.
	nextAsk := time.Duration(1+laterStages)*trip + 3*startDelay + askingSlack
	t.setTimes(&o, d, min(trip+max(trip, o.NeededFor)+nextAsk, t.longestWait))
	d.shares, d.refusal, d.err = d.key.Acquire(ctx, o)
}

// weightOf gives the party's weight at the demand's key, or 0 for the default. That is the sum
// of its tenants' where they wait, and elsewhere the one that these tokens have between them.
func (l *Limiter) weightOf(d *demandOn, line lineState) float64 {
	if line.weight > 0 && d.key.KeyName() == line.at {
		return line.weight
	}
	var tokens, turns float64
	for i, a := range d.askers {
		tokens += float64(d.costs[i])
		turns += float64(d.costs[i]) / cmp.Or(l.WeightAt(a.call.needs, d.key.Limit.Name, d.key.Name), 1)
	}
	if turns != tokens {
		return tokens / turns
	}
	return 0
}

// tierShutsOut tells whether a change to a tier would leave the key too small for one of some calls. They
// share one take with the call that names the tier, so that one has to wait until they have had theirs.
func tierShutsOut(k *counter.Key, tier string, ahead []call) bool {
	if len(ahead) == 0 || tier == k.Tier() || k.Limit.Observes() {
		return false
	}
	spec := &k.Limit.Rules().Of(k.Name, tier).Spec
	for i := range ahead {
		c := &ahead[i]
		if j := slices.Index(c.keys[:], k); j >= 0 && !c.stopped() && c.needs[j].Tokens() > spec.MaxCost(limit.AnyUrgent(c.needs)) {
			return true
		}
	}
	return false
}
