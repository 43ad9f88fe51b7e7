package worker

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/status/report"
)

// heldTypes reads the tasks under a pseudo-limit, whose keys are their types, and takes it out of waiting.
func heldTypes(ctx context.Context, s *snapshot, pseudoLimit string, waiting map[string]int64) ([]UnknownType, error) {
	defer delete(waiting, pseudoLimit)
	if waiting[pseudoLimit] == 0 {
		return []UnknownType{}, nil
	}
	backlog, err := s.survey.Backlog(ctx, pseudoLimit, report.MostHeldTypes)
	if err != nil {
		return nil, err
	}
	types, err := s.survey.Keys(ctx, backlog, distinct(backlog.Deepest))
	if err != nil {
		return nil, err
	}
	held := []UnknownType{}
	for _, t := range types {
		held = append(held, UnknownType{Type: t.Key, Waiting: t.Waiting})
	}
	slices.SortStableFunc(held, func(a, b UnknownType) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return held[:min(len(held), report.MostHeldTypes)], nil
}

// addHeldTypes reports the tasks that wait under pseudo-limits, and takes those out of waiting.
func (s *snapshot) addHeldTypes(ctx context.Context, status *Status, waiting map[string]int64) (err error) {
	delete(waiting, queue.NoLimit) // the forecast counts them as waiting for slots
	failing, err := heldTypes(ctx, s, queue.RuleFailed, waiting)
	if err != nil {
		return err
	}
	status.RuleFailures = []RuleFailure{}
	for _, held := range failing {
		taskType, lack := queue.SplitLack(held.Type)
		status.RuleFailures = append(status.RuleFailures, RuleFailure{Type: taskType, Reason: lack, Waiting: held.Waiting})
	}
	status.UnknownTypes, err = heldTypes(ctx, s, queue.UnknownType, waiting)
	return err
}

// nameHeldType tells whether a pseudo-limit holds the task, and notes which.
func nameHeldType(task *TaskStatus, gates []queue.Gate) bool {
	for _, gate := range gates {
		if gate.Kind == queue.ForRule {
			task.RuleFailed = true
			_, task.RuleReason = queue.SplitLack(gate.Name)
		}
	}
	task.UnknownType = slices.Contains(gates, queue.GateOf(queue.UnknownType, task.Type))
	return task.RuleFailed || task.UnknownType
}
