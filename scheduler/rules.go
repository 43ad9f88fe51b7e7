package scheduler

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/throttle"
)

// Rule puts a type of task under one limit. Its functions must be quick, since they run more than
// once and on any worker, and Key and Cost must depend on the task alone. If one gives an error,
// the task fails without running, unless that is worker.ErrTemporary or the limit is in [throttle.Observe] mode.
type Rule struct {
	Limit string
	// Key says whose share the task takes from. With none, all tasks share the limit.
	Key func(*asynq.Task) (string, error)
	// AnyOf is a pool, in place of Key: the task runs at whichever of these keys has room, and worker.Key tells its handler
	// which. See [throttle.Need.AnyOf]. All of a type's rules with a pool must have the same members, and get the same one.
	AnyOf []string
	// Cost gives the task's tokens. With none, or for zero, the cost is 1.
	Cost func(*asynq.Task) (int64, error)
	// Pushback marks the limit that an API's pushback pauses. By default that
	// is the first with a pool, else the first with a key, else the first.
	Pushback bool
	// Tier names the key's entry in [throttle.Limit.Tiers]. It may be read from the task, or looked up. Tasks
	// that wait together follow the tier of the newest; see also [throttle.Limiter.Recheck].
	Tier func(*asynq.Task) (string, error)
	// Urgent puts the task ahead of all others, at all its limits; see [throttle.Need.Urgent].
	Urgent bool
}

// Rules gives the limits of each type of task. A type that ends in * stands
// for all that start with it; the exact type wins, then the longest. A type with
// no rules of its own takes those of the [asynq.ServeMux] pattern that handles it, unless
// it is listed here with none. Tasks of other types are not limited.
type Rules map[string][]Rule

// Validate refuses rules that name a limit which the limiter does not have, or that give a limit's keys a tier for some types only.
func (r Rules) Validate(limiter *throttle.Limiter) error {
	declared := admit.Of(limiter).Names()
	for _, taskType := range slices.Sorted(maps.Keys(r)) {
		if count := len(r[taskType]); count > throttle.MaxNeeds {
			return fmt.Errorf("task type %q has %d limits, and at most %d are allowed", taskType, count, throttle.MaxNeeds)
		}
		for _, rule := range r[taskType] {
			if !slices.Contains(declared, rule.Limit) {
				return fmt.Errorf("task type %q uses the limit %q, which is not among the limiter's %q", taskType, rule.Limit, declared)
			}
		}
		if err := checkPools(r[taskType]); err != nil {
			return fmt.Errorf("task type %q: %w", taskType, err)
		}
	}
	return r.checkTiers()
}

func checkPools(rules []Rule) error {
	var needs []limit.Need
	for _, rule := range rules {
		if rule.AnyOf == nil {
			continue
		}
		pool, err := limit.PoolName(rule.AnyOf)
		if rule.Key != nil {
			err = errors.New("the rule has both Key and AnyOf, and the pool's member is the key")
		}
		if err != nil {
			return fmt.Errorf("limit %q: %w", rule.Limit, err)
		}
		needs = append(needs, limit.Need{Limit: rule.Limit, Key: pool})
	}
	return limit.CheckOnePool(needs)
}

// checkTiers refuses a limit whose keys have tiers in some rules only. A task with none would take its tenant out of its tier.
func (r Rules) checkTiers() error {
	tiered, plain := map[string]string{}, map[string]string{} // a task type, by limit
	for _, taskType := range slices.Sorted(maps.Keys(r)) {
		for _, rule := range r[taskType] {
			if keyed := rule.Key != nil || rule.AnyOf != nil; keyed && rule.Tier != nil {
				tiered[rule.Limit] = taskType
			} else if keyed {
				plain[rule.Limit] = taskType
			}
			if tiered[rule.Limit] != "" && plain[rule.Limit] != "" {
				return fmt.Errorf("task type %q has no tier at the limit %q, and %q has one: give it to both, since a key has one tier at a time",
					plain[rule.Limit], rule.Limit, tiered[rule.Limit])
			}
		}
	}
	return nil
}
