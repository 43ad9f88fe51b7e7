package cli

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/limit/ledger"
	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/throttle"
)

func isObserved(limiter *throttle.Limiter, name string) bool {
	return admit.Of(limiter).Observes(name)
}

func isUrgent(limits []httptask.Limit) bool {
	return slices.ContainsFunc(limits, func(l httptask.Limit) bool { return l.Urgent })
}

// payloadChecker gives a check that refuses a payload which cannot be sent, or
// whose cost the bounds in force can never admit.
func payloadChecker(limiter *throttle.Limiter, task *config.Task) func(payload []byte) error {
	observed := slices.DeleteFunc(admit.Of(limiter).Names(), func(name string) bool { return !isObserved(limiter, name) })
	urgent := isUrgent(task.Limits)
	return func(payload []byte) error {
		needs, err := task.Check(payload, observed...)
		for _, need := range needs {
			spec := largestSpec(limiter, need, urgent)
			if most := spec.MaxCost(urgent); need.Cost > most {
				var why string
				if most < spec.MaxCost(true) {
					why = " outside its reserve"
				}
				if path := costField(task, need.Limit); path != "" {
					why += fmt.Sprintf("; the cost is from the field %q", path)
				}
				return fmt.Errorf("it costs %d, and limit %q admits at most %d at once%s", need.Cost, need.Limit, most, why)
			}
		}
		return err
	}
}

func costField(task *config.Task, limitName string) string {
	return task.Limits[slices.IndexFunc(task.Limits, func(l httptask.Limit) bool { return l.Name == limitName })].Cost
}

// largestSpec gives that of the need's key or, for a pool, of the member that admits most at once.
func largestSpec(limiter *throttle.Limiter, need throttle.Need, urgent bool) (largest *ledger.Spec) {
	keys := need.AnyOf
	if keys == nil {
		keys = []string{need.Key}
	}
	for _, key := range keys {
		spec := &admit.Of(limiter).InForce(limit.Need{Limit: need.Limit, Key: key, Tier: need.Tier}).Spec
		if largest == nil || spec.MaxCost(urgent) > largest.MaxCost(urgent) {
			largest = spec
		}
	}
	return largest
}

// boundsOf gives what bounds a key in the tier that its usage names.
func boundsOf(limiter *throttle.Limiter, name, key string, usage throttle.Usage) throttle.Override {
	bounds := throttle.Override{Concurrency: usage.Concurrency, Weight: usage.Weight}
	for _, use := range usage.Rates {
		bounds.Rates = append(bounds.Rates, use.Rate)
	}
	if share := admit.Of(limiter).InForce(limit.Need{Limit: name, Key: key, Tier: usage.Tier}).Spec.Reserve; share > 0 {
		bounds.Reserve = &share
	}
	return bounds
}
