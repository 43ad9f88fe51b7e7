package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/rules"
)

// Policy says what becomes of a type's tasks while they wait. The zero value lets them wait for
// as long as it takes. Its functions must be quick and depend on the task alone. If one gives an
// error, the task fails without running.
type Policy struct {
	// Expire is how long a task is worth starting, from when it was due. One that still waits then,
	// even for a retry, is archived with worker.ErrExpired, unless it has saved a checkpoint.
	Expire time.Duration
	// Merge names what a task updates. Of a queue's waiting tasks with the same type, keys and name,
	// only the newest runs, in the place of the oldest. One that comes while its twin runs goes afterwards.
	Merge func(*asynq.Task) (string, error)
	// Ordered names a task's sequence. A queue's tasks with the same policy and name run one at a
	// time and in order: the next starts only when the last is done or has failed for good.
	Ordered func(*asynq.Task) (string, error)
}

// Policies gives the policy of each type of task. Its names match types as those of [Rules] do.
type Policies map[string]Policy

// checked gives the policies as the dispatcher takes them.
func (p Policies) checked() (rules.Policies, error) {
	checked := rules.Policies{}
	for _, name := range slices.Sorted(maps.Keys(p)) {
		policy := p[name]
		if policy.Expire < 0 {
			return nil, fmt.Errorf("the policy of %q: Expire is %s, and must not be negative", name, policy.Expire)
		}
		checked[name] = rules.Policy{Name: name, Expire: policy.Expire, Merge: policy.Merge, Ordered: policy.Ordered}
	}
	return checked, nil
}
