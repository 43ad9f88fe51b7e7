package worker

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/queue"
)

const maxHeldTypes = 100

// heldTypes reads the tasks under a pseudo-limit, whose keys are their types, and takes it out of waiting.
func heldTypes[T RuleFailure | UnknownType](ctx context.Context, s *snapshot, pseudoLimit string, waiting map[string]int64) ([]T, error) {
	defer delete(waiting, pseudoLimit)
	if waiting[pseudoLimit] == 0 {
		return []T{}, nil
	}
	backlog, err := s.survey.Backlog(ctx, pseudoLimit, maxHeldTypes)
	if err != nil {
		return nil, err
	}
	types, err := s.survey.Keys(ctx, backlog, distinct(backlog.Deepest))
	if err != nil {
		return nil, err
	}
	held := []T{}
	for _, t := range types {
		held = append(held, T(UnknownType{Type: t.Key, Waiting: t.Waiting}))
	}
	slices.SortStableFunc(held, func(a, b T) int { return cmp.Compare(UnknownType(b).Waiting, UnknownType(a).Waiting) })
	return held[:min(len(held), maxHeldTypes)], nil
}

// addHeldTypes reports the tasks that wait under pseudo-limits, and takes those out of waiting.
func (s *snapshot) addHeldTypes(ctx context.Context, status *Status, waiting map[string]int64) (err error) {
	delete(waiting, queue.NoLimit) // the forecast counts them as waiting for slots
	if status.RuleFailures, err = heldTypes[RuleFailure](ctx, s, queue.RuleFailed, waiting); err != nil {
		return err
	}
	status.UnknownTypes, err = heldTypes[UnknownType](ctx, s, queue.UnknownType, waiting)
	return err
}

// nameHeldType tells whether a pseudo-limit holds the task, and notes which.
func nameHeldType(task *TaskStatus, gates []queue.Gate) bool {
	task.RuleFailed = slices.Contains(gates, queue.GateOf(queue.RuleFailed, task.Type))
	task.UnknownType = slices.Contains(gates, queue.GateOf(queue.UnknownType, task.Type))
	return task.RuleFailed || task.UnknownType
}
