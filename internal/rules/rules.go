// Package rules applies a user's rules to a task. Package scheduler declares them.
package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
)

// Rule has the fields of scheduler.Rule.
type Rule = struct {
	Limit    string
	Key      func(*asynq.Task) (string, error)
	AnyOf    []string
	Cost     func(*asynq.Task) (int64, error)
	Pushback bool
	Tier     func(*asynq.Task) (string, error)
	Urgent   bool
}

// ErrTemporary is described in package worker.
var ErrTemporary = errors.New("temporary failure")

// ErrElsewhere is what a command's rule gives in place of a Go function that only the workers can run.
var ErrElsewhere = fmt.Errorf("only a worker can apply this rule: %w", ErrTemporary)

// Of gives the rules of a type: its own, else those of the longest name ending in * that fits.
func Of[R any](byType map[string][]R, taskType string) []R {
	rules, _ := Find(byType, taskType)
	return rules
}

// Find is [Of], and also tells a type that is listed with no rules from one that is not listed.
func Find[R any](byType map[string]R, taskType string) (rules R, listed bool) {
	if rules, listed = byType[taskType]; listed {
		return rules, true
	}
	longest := -1
	for pattern, candidate := range byType {
		if prefix, wild := strings.CutSuffix(pattern, "*"); wild && len(prefix) > longest && strings.HasPrefix(taskType, prefix) {
			rules, longest = candidate, len(prefix)
		}
	}
	return rules, longest >= 0
}

// Needs gives what a task asks of its limits. A rule may fail, or panic, if the
// limiter only observes its limit. With no limiter, all limits count as enforced.
func Needs[R ~Rule](rules []R, task *asynq.Task, limiter *admit.Limiter) (needs []limit.Need, err error) {
	for _, r := range rules {
		var need limit.Need
		if rule := Rule(r); limiter != nil && limiter.Observes(rule.Limit) {
			need, err = observedNeed(rule, task, limiter)
		} else {
			need, err = needOf(rule, task)
		}
		if err != nil {
			return nil, fmt.Errorf("limit %q: %w", Rule(r).Limit, err)
		}
		i := slices.IndexFunc(needs, func(n limit.Need) bool { return n.Limit == need.Limit && n.Key == need.Key })
		if i < 0 {
			needs = append(needs, need)
			continue
		}
		same := &needs[i]
		same.Cost, same.Pushback, same.Urgent = same.Cost+need.Cost, same.Pushback || need.Pushback, same.Urgent || need.Urgent
		if same.Tier == "" {
			same.Tier = need.Tier
		}
	}
	return needs, nil
}

func observedNeed(r Rule, task *asynq.Task, limiter *admit.Limiter) (need limit.Need, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		if err != nil && !errors.Is(err, ErrElsewhere) {
			limiter.WarnOfRule(r.Limit, task.Type(), err)
			need, err = limit.Need{Limit: r.Limit, Key: limit.UnknownKey, Cost: 1, Pushback: r.Pushback, Urgent: r.Urgent}, nil
			if pool, err := limit.PoolName(r.AnyOf); err == nil { // the handler still needs a member
				need.Key = pool
			}
		}
	}()
	return needOf(r, task)
}

func needOf(r Rule, task *asynq.Task) (need limit.Need, err error) {
	need = limit.Need{Limit: r.Limit, Pushback: r.Pushback, Urgent: r.Urgent}
	if r.Key != nil {
		if need.Key, err = r.Key(task); err != nil {
			return need, fmt.Errorf("key: %w", err)
		}
	}
	if need.Key, err = limit.KeyOrPool(need.Key, r.AnyOf); err != nil {
		return need, err
	}
	if r.Cost != nil {
		if need.Cost, err = r.Cost(task); err != nil {
			return need, fmt.Errorf("cost: %w", err)
		}
	}
	if r.Tier != nil {
		if need.Tier, err = r.Tier(task); err != nil {
			return need, fmt.Errorf("tier: %w", err)
		}
	}
	if len(need.Key) > limit.MaxKeyBytes {
		return need, fmt.Errorf("%w: the key has %d bytes, and at most %d are allowed", limit.ErrInvalidNeed, len(need.Key), limit.MaxKeyBytes)
	}
	if need.Cost < 0 {
		return need, fmt.Errorf("%w: the cost %d is negative", limit.ErrInvalidNeed, need.Cost)
	}
	need.Cost = max(need.Cost, 1)
	return need, nil
}

// Summary is what a dispatcher has to know of the rules before it sees a task.
type Summary struct {
	Tiered bool
	// UrgentTypes start the type of every urgent task.
	UrgentTypes []string
	// EarlyTypes likewise start those whose policy acts early.
	EarlyTypes []string
}

// Summarize looks at the rules of all types.
func Summarize[R ~Rule](byType map[string][]R, policies Policies) (s Summary) {
	for name, policy := range policies {
		if policy.ActsEarly() {
			s.EarlyTypes = append(s.EarlyTypes, strings.TrimSuffix(name, "*"))
		}
	}
	for name, rules := range byType {
		s.Tiered = s.Tiered || slices.ContainsFunc(rules, func(r R) bool { return Rule(r).Tier != nil })
		if slices.ContainsFunc(rules, func(r R) bool { return Rule(r).Urgent }) {
			s.UrgentTypes = append(s.UrgentTypes, strings.TrimSuffix(name, "*"))
		}
	}
	// Workers share a search only if their lists are equal.
	slices.Sort(s.UrgentTypes)
	slices.Sort(s.EarlyTypes)
	return s
}
