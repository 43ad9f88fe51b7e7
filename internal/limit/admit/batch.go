package admit

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/counter"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// TaskNeeds is what one task asks of its limits.
type TaskNeeds struct {
	Needs []limit.Need
	// Allowance is taken as well, for requests that an earlier run of the task could not make.
	// Its key may be one of the needs'. What the task's requests leave of it goes back.
	Allowance limit.Need
	// Place is when the task was first seen, on the shared clock. Urgent tasks go in that order.
	Place int64
	// HeldType is the task's type, if the task waits apart because HoldsType.
	HeldType string
	// MoreBehind is set on the last of a lane's tasks in the batch, if that lane has more.
	MoreBehind bool
	// HasFailed means that an earlier run failed or was refused. Such a task avoids a pool's members that are in trouble.
	HasFailed bool
}

// Batch asks for the admission of some tasks, in order.
type Batch struct {
	Tasks []TaskNeeds
	// Party names whose tasks these are. Parties that wait for a key take turns at it. It has no spaces.
	Party string
	// Tight is the key that is likely to refuse, if one is known. Only its Limit and Key count.
	Tight limit.Need
	// Urgent means that the tasks go ahead of other parties', and MoreWait that others wait behind them at Tight.
	Urgent, MoreWait bool
	// OtherLanesWait means that lanes with no task in the batch wait at Tight.
	OtherLanesWait bool
	// Weight is that of all the party's tenants that wait at Tight, or 0.
	Weight float64
	// StartDelay is how long it takes to start the tasks, once they are admitted.
	StartDelay time.Duration
	// Probe means that the task was picked to probe an open breaker. No other may, unless it is likely to pass.
	Probe bool
	// IsPassedSlot means that a concurrency slot was kept for the task; see [limit.EndedSlot].
	IsPassedSlot bool
}

// Verdict is the answer for one task of a Batch: an admission, a refusal or a final error.
type Verdict struct {
	Admission *Admission
	// Refusal has ReasonUnavailable, with the cause in Err, if Redis could not be asked.
	Refusal limit.Refusal
	Err     error
	// Room is how many more such tasks the admitted task's keys seemed to have room for, and RoomInRates the same if slots were no bound.
	Room, RoomInRates int64
	// Prospects are those of the key Tight, with its room counted in such tasks.
	Prospects counter.Prospects
}

// AdmitBatch takes from each key once for all the tasks. No task is admitted ahead of an earlier one
// on the same key that was refused by it. Each admission must be started, or else cancelled.
func (l *Limiter) AdmitBatch(ctx context.Context, b Batch) []Verdict {
	calls, allowances := make([]call, len(b.Tasks)), make([]allowancePart, len(b.Tasks))
	for i, task := range b.Tasks {
		calls[i].needs, allowances[i] = l.withAllowance(task, b.Urgent)
		calls[i].since, calls[i].heldType, calls[i].moreBehind = task.Place, task.HeldType, task.MoreBehind
		calls[i].hasFailed = task.HasFailed
	}
	t := terms{party: ledger.Party{Name: b.Party, LongestAbsence: counter.LongestSaving}, longestWait: counter.LongestAhead, batch: &b}
	if b.Urgent { // its gate sleeps until there is room, however long that is
		t.party = ledger.Urgent(b.Party, 366*ledger.Day)
	}
	t.line = lineState{at: b.Tight.KeyName(), moreWait: b.MoreWait, othersWait: b.OtherLanesWait, weight: b.Weight}
	t.party.Grace = ledger.MinGrace + 2*b.StartDelay
	if !b.Probe {
		t.probe = ledger.NoProbe
	}
	l.admit(ctx, calls, t)
	verdicts := make([]Verdict, len(calls))
	var prospects counter.Prospects
	tight := l.Cached(t.line.at)
	if tight != nil {
		prospects = l.prospectsOf(t.line.at)
	}
	for i := range calls {
		c := &calls[i]
		verdicts[i] = Verdict{Refusal: c.refusal, Err: c.err}
		if j := slices.Index(c.keys[:], tight); tight != nil && j >= 0 {
			verdicts[i].Prospects = prospects
			verdicts[i].Prospects.Room /= c.needs[j].Tokens()
		}
		if c.stopped() {
			continue
		}
		a := c.admission // a copy, so that a long task does not keep the whole batch in memory
		a.paused = uint8(limit.PausedByDefault(b.Tasks[i].Needs))
		a.shares[allowances[i].need].Cost -= allowances[i].tokens
		a.shares[allowances[i].need].Allowance = allowances[i].tokens
		a.forTask(b.Tasks[i].Needs)
		verdicts[i].Admission = &a
		// With no RoomInRates, no concurrency slot is passed on to a task whose member has yet to be picked.
		if verdicts[i].Room = c.room; a.pool == "" {
			verdicts[i].Room, verdicts[i].RoomInRates = c.roomAtKeys()
		}
	}
	return verdicts
}

// allowancePart is the part of one need that is a task's allowance.
type allowancePart struct {
	need   int
	tokens int64
}

// withAllowance adds the allowance to the needs, as far as its limit could ever admit it.
func (l *Limiter) withAllowance(task TaskNeeds, urgent bool) ([]limit.Need, allowancePart) {
	allowance := task.Allowance
	if allowance.Cost < 1 || !l.Declares(allowance.Limit) || l.Observes(allowance.Limit) {
		return task.Needs, allowancePart{}
	}
	most := func(need limit.Need) (tokens int64) {
		for _, need.Key = range limit.Members(need.Key) {
			tokens = max(tokens, l.InForce(need).Spec.MaxCost(urgent))
		}
		return min(tokens, limit.MaxCost)
	}
	needs := slices.Clone(task.Needs)
	i := slices.IndexFunc(needs, func(n limit.Need) bool { return n.KeyName() == allowance.KeyName() })
	switch {
	case i >= 0:
		tokens := max(0, min(allowance.Cost, most(needs[i])-needs[i].Tokens()))
		needs[i].Cost = needs[i].Tokens() + tokens
		return needs, allowancePart{i, tokens}
	case len(needs) < limit.MaxNeeds && limit.CheckOnePool(append(needs, allowance)) == nil:
		needs, i = append(needs, allowance), len(needs)
		l.WithLatestTiers(needs[i:]) // only the task's requests name the tier
		needs[i].Cost = min(allowance.Cost, most(needs[i]))
		return needs, allowancePart{i, needs[i].Cost}
	}
	return needs, allowancePart{}
}

func (c *call) roomAtKeys() (inAll, inRates int64) {
	inAll, inRates = limit.MaxCost, limit.MaxCost
	for i, k := range c.keys[:len(c.needs)] {
		if k.Spaced() {
			return 0, 0
		}
		if !c.observed[i] {
			tokens, slots := k.RoomLeft()
			inRates = min(inRates, tokens/c.needs[i].Tokens())
			inAll = min(inAll, inRates, slots)
		}
	}
	return inAll, inRates
}
