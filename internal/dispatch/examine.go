package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/rules"
)

var errRulePanicked = errors.New("a rule's function panicked")

// ReasonRule is why a task waits whose rule has failed for a passing reason.
const ReasonRule limit.Reason = "rule"

// rulePause is the shortest wait after a rule has failed, of the task and of the lane that it was in.
const rulePause = time.Second

// examine applies the user's rules to a task, and gives it its fate.
func (d *Dispatcher) examine(task lanes.Task) *candidate {
	c := d.applyRules(task)
	switch {
	case c.fate != runs: // by its policy
	case errors.Is(c.err, errUnknownType):
		d.holdUnknown(c)
	case errors.Is(c.err, rules.ErrTemporary):
		d.postpone(c)
	case c.err != nil && !errors.Is(c.err, errRulePanicked):
		c.end(c.err)
	}
	return c
}

func (d *Dispatcher) applyRules(task lanes.Task) *candidate {
	c, now := &candidate{Task: task, setup: d.setup.Load(), fate: runs, startBy: queue.Never}, d.now()
	c.isEarly = c.Hold.NotBefore > now && c.waitsAlone()
	message, err := queue.DecodeMessage([]byte(task.Message))
	settings := c.setup.Type(message.Type)
	c.callback = settings.Policy.Callback(message.Type)
	switch c.taskType, c.err = message.Type, err; {
	case err != nil:
	case task.Call == lanes.CallAnswered: // all that is left is to record that
		c.setExpiry(queue.Expiry{Since: queue.Never})
	case !settings.Known:
		c.err = errUnknownType
		c.applyPolicy(settings.Policy, message, now)
	case settings.Once && task.Call == lanes.CallBegun:
		c.err = errCutShort
	default:
		d.findNeeds(c, message, settings.Check)
		c.applyPolicy(settings.Policy, message, now)
		c.once, c.keepsResult = settings.Once && c.err == nil, message.Retention > 0
	}
	return c
}

func (d *Dispatcher) findNeeds(c *candidate, message queue.Message, check func(payload []byte) error) {
	defer c.recoverRule()
	if check != nil {
		if c.err = check(message.Payload); c.err != nil {
			return
		}
	}
	c.needs, c.err = c.setup.Needs(message.Task())
	c.typeIsHeld, c.hasFailed = d.cfg.Limiter.HoldsType(c.needs, c.taskType), message.Retried > 0
	c.allowance = d.estimates.allowanceFor(c)
}

// recoverRule has to be deferred around the user's functions.
func (c *candidate) recoverRule() {
	if cause := recover(); cause != nil {
		c.err = fmt.Errorf("%w: %v", errRulePanicked, cause)
	}
}

// postpone has a task whose rule failed examined again later, unless that has gone on for too long.
// A lack is no fault that may never pass, but an edit that is awaited, so it has no such bound.
func (d *Dispatcher) postpone(c *candidate) {
	now, longest := d.now(), time.Minute
	if c.lack() != "" { // only the first of its tasks is tried, so that can be done often
		longest = 5 * time.Second
	}
	c.Wait = c.Wait.For(queue.RuleFails, now)
	failingFor := c.Wait.Length(now)
	if failingFor > d.cfg.HoldTimeout && c.lack() == "" {
		c.end(fmt.Errorf("still failing after %s: %w", d.cfg.HoldTimeout, c.err))
		return
	}
	c.fate, c.lookAgainAt = awaitsRule, now+min(max(failingFor/4, rulePause), longest).Microseconds()
	d.ruleWarning.Do(func() {
		d.cfg.Logger.Warn("a rule fails for now; the tasks concerned are held", "type", c.taskType, "error", c.err)
	})
}

// lack gives the text of the [rules.Lack] that the task awaits, or "".
func (c *candidate) lack() string {
	if lack, found := errors.AsType[*rules.Lack](c.err); found {
		return redact.Printable(lack.Error())
	}
	return ""
}

// ruleLane gives where a task waits whose rule has failed for now.
func (c *candidate) ruleLane() (queue.Lane, queue.Gate) {
	if lack := c.lack(); lack != "" {
		return queue.LackLane(c.taskType, lack)
	}
	return queue.RuleLane(c.taskType, c.ID)
}

// examinerAt gives examine for the tasks of one gate. They take the tiers of their lane's newest task, and their weights from those.
func (d *Dispatcher) examinerAt(claim lanes.GateClaim) func(lanes.Task) *candidate {
	var newest map[queue.Lane][]limit.Need
	for _, lane := range claim.Lanes {
		if lane.Newest == "" {
			continue
		}
		if newest == nil {
			newest = map[queue.Lane][]limit.Need{}
		}
		newest[lane.Lane] = d.applyRules(lanes.Task{Message: lane.Newest}).needs
	}
	return func(task lanes.Task) *candidate {
		c := d.examine(task)
		// A task that only the new tier rules out keeps its own, or it would fail after its wait.
		if needs := withTiersOf(newest[task.Lane], c.needs); needs != nil && d.cfg.Limiter.Check(needs) == nil {
			c.needs = needs
		}
		c.weight = d.weightAt(c, claim.Gate)
		return c
	}
}

// withTiersOf gives a copy of needs with the tiers of latest, or nil if there is nothing to follow.
func withTiersOf(latest, needs []limit.Need) []limit.Need {
	if latest == nil {
		return nil
	}
	needs = slices.Clone(needs)
	for i, need := range needs {
		if j := slices.IndexFunc(latest, func(n limit.Need) bool { return n.Limit == need.Limit && n.Key == need.Key }); j >= 0 {
			needs[i].Tier = latest[j].Tier
		}
	}
	return needs
}

// wakeForNewTiers is for tasks that were parked unasked. Their gates may sleep by the rates of another tier.
func (d *Dispatcher) wakeForNewTiers(parked []*candidate) {
	for _, c := range parked {
		for _, need := range d.cfg.Limiter.UseTiers(c.needs) {
			d.noteChange(limit.Change{Limit: need.Limit, Key: need.Key})
		}
	}
}
