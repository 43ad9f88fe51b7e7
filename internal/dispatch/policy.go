package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/rules"
)

// ReasonHours is why a task waits whose type may not start at this time of day.
const ReasonHours limit.Reason = "hours"

// applyPolicy follows the rules, and may give the task another fate than they did. policy is nil if this worker does not list the type.
func (c *candidate) applyPolicy(policy *rules.Policy, message queue.Message, now int64) {
	defer c.recoverRule()
	if c.noteExpiry(policy, message, now) {
		c.err = expired(message)
		return
	}
	mayYetRun := errors.Is(c.err, errUnknownType) || errors.Is(c.err, rules.ErrTemporary) || errors.Is(c.err, errRulePanicked)
	if policy == nil || c.err != nil && !mayYetRun {
		return
	}
	// Without its keys, a task's twins are not known.
	joinsSequence := !c.InSequence && (policy.Ordered != nil || policy.Merge != nil && c.err == nil)
	switch {
	case joinsSequence:
		c.findSequence(policy, message)
	case policy.Hours != nil && c.err == nil && !c.isEarly:
		c.checkHours(policy.Hours, message, now)
	}
}

// noteExpiry works out when the task expires, and tells whether it has.
func (c *candidate) noteExpiry(policy *rules.Policy, message queue.Message, now int64) (hasExpired bool) {
	next := queue.Expiry{Since: cmp.Or(c.Expiry.Since, c.dueSince(now)), At: queue.Never}
	switch {
	case next.Since == queue.Never:
	case policy == nil: // a worker that lists the type has said
		next.At = cmp.Or(c.Expiry.At, queue.Never)
	case policy.Expire > 0:
		next.At = min(next.Since+policy.Expire.Microseconds(), queue.Never)
	}
	if !message.Deadline.IsZero() {
		next.At = min(next.At, message.Deadline.UnixMicro())
		hasExpired = !time.Now().Before(message.Deadline) // asynq goes by this process's clock
	}
	c.startBy = next.At
	if next.At == queue.Never {
		next.At = 0
	}
	c.setExpiry(next)
	return hasExpired || c.startBy <= now
}

func (c *candidate) setExpiry(next queue.Expiry) {
	if next.At != c.Expiry.At {
		c.newExpiry = &next
	}
}

// dueSince gives when the task was first due. asynq notes that by the producer's clock, not by the shared one.
func (c *candidate) dueSince(now int64) int64 {
	if c.PendingSince == 0 {
		return min(cmp.Or(c.Place, now), now)
	}
	return now - max(time.Since(time.Unix(0, c.PendingSince)), 0).Microseconds()
}

func expired(message queue.Message) error {
	if message.Retried == 0 || message.ErrorMsg == "" {
		return outcome.ErrExpired
	}
	return fmt.Errorf("%w again; its last error: %s", outcome.ErrExpired, message.ErrorMsg)
}

func (c *candidate) findSequence(policy *rules.Policy, message queue.Message) {
	ordered, merge, err := policy.Values(message.Task())
	if err != nil {
		c.err = err
		return
	}
	twin := queue.Digest(c.taskType, tenantOf(c.needs), merge)
	c.fate, c.membership = joins, &queue.Membership{Sequence: queue.SequenceName(policy.Name, ordered), Retention: message.Retention}
	if policy.Ordered == nil {
		c.membership.Sequence = queue.SequenceName(policy.Name, twin)
	}
	// A task that has failed before is older than its place says, and must not replace a newer one.
	if policy.Merge != nil && c.err == nil && message.LastFailed.IsZero() {
		c.membership.Twin = twin
	}
}

// tenantOf names the keys that a task's rules have read from it, so that no tenant's task replaces another's.
// Pools and shared limits are left out, or a change to those would let an old task run after its newer twin.
func tenantOf(needs []limit.Need) string {
	var gates []queue.Gate
	for _, need := range needs {
		if need.Key != "" && !limit.IsPool(need.Key) {
			gates = append(gates, queue.GateOf(need.Limit, need.Key))
		}
	}
	return queue.LaneOf(gates...).String()
}

func (c *candidate) checkHours(hours *rules.Hours, message queue.Message, now int64) {
	opens, closes, err := hours.Next(message.Task(), time.UnixMicro(now))
	switch {
	case err != nil:
		c.err = err
	case opens.UnixMicro() > now:
		c.fate, c.lookAgainAt = awaitsHours, opens.UnixMicro()
	default:
		c.startBy = min(c.startBy, closes.UnixMicro())
	}
}

// join puts a task in its sequence. It goes to its own lane when it is the first there.
func (d *decision) join(c *candidate) {
	lane := cmp.Or(c.ownLane(), queue.NoLimitLane(c.taskType))
	d.move(c, lanes.Move{Action: lanes.Join, Parking: lanes.Parking{Lane: lane}, Membership: c.membership})
}

func (c *candidate) hoursParking() lanes.Parking {
	lane, gate := queue.HoursLane(c.taskType, time.UnixMicro(c.lookAgainAt))
	return lanes.Parking{Lane: lane, Gate: gate, Due: c.lookAgainAt}
}

// parkUntilOpen moves a task out of the way of other types, until its hours open.
func (d *decision) parkUntilOpen(c *candidate) {
	if to := c.hoursParking(); to.Lane == c.from {
		d.move(c, lanes.Move{Action: lanes.Leave})
	} else {
		c.Wait.Since = min(c.Wait.Since+c.lookAgainAt-d.now, c.lookAgainAt) // closed hours are no part of its time of being pushed back
		d.move(c, lanes.Move{Action: lanes.Park, Parking: to})
	}
}
