package worker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/stored"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/internal/status/report"
)

// policyReasons has the reason for each kind of gate at which a policy holds tasks.
var policyReasons = map[queue.GateKind]string{queue.ForHours: report.ForHours, queue.ForSnooze: report.ForSnooze, queue.ForSequence: report.ForOrder}

// policyLimits stand in place of a limit where Redis counts those tasks.
var policyLimits = []string{queue.OutOfHours, queue.Snoozed, queue.InSequence}

// addPolicyWaits reports the tasks that policies hold, and takes those out of waiting.
func (s *snapshot) addPolicyWaits(ctx context.Context, status *Status, waiting map[string]int64) error {
	status.PolicyWaits = []PolicyWait{}
	for _, pseudoLimit := range policyLimits {
		held, err := heldTypes(ctx, s, pseudoLimit, waiting)
		if err != nil {
			return err
		}
		for _, h := range held {
			gate := queue.GateOf(pseudoLimit, h.Type)
			wait := PolicyWait{Reason: policyReasons[gate.Kind], Type: gate.Name, Waiting: h.Waiting}
			if gate.Kind == queue.ForHours {
				wait.Until = time.Unix(gate.Opens, 0)
			}
			status.PolicyWaits = append(status.PolicyWaits, wait)
		}
	}
	slices.SortStableFunc(status.PolicyWaits, func(a, b PolicyWait) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return nil
}

func addWakings(status *Status, f *forecast.Forecast) {
	for i := range status.PolicyWaits {
		if wait := &status.PolicyWaits[i]; wait.Reason == report.ForSnooze {
			wait.Until, wait.AtLeast = f.Freed(queue.GateOf(queue.Snoozed, wait.Type))
		}
	}
}

// namePolicy tells whether a policy holds the task, and notes which and until when.
func (s *snapshot) namePolicy(task *TaskStatus, position survey.Position) bool {
	gates := position.Lane.Gates()
	i := slices.IndexFunc(gates, func(g queue.Gate) bool { return policyReasons[g.Kind] != "" })
	if i < 0 {
		return false
	}
	switch task.HeldFor = policyReasons[gates[i].Kind]; gates[i].Kind {
	case queue.ForHours:
		task.HeldUntil = time.Unix(gates[i].Opens, 0)
	case queue.ForSnooze: // its place is among the tasks that come when it wakes
		task.HeldUntil, task.WaitingSince = position.Since, time.Time{}
	default:
		task.ForecastNote = forecast.NoteSequence
		return true
	}
	if !task.QueuePaused {
		task.ExpectedStart, task.AtLeast, task.ForecastNote = task.HeldUntil, true, "it then gets in line at its limits"
	}
	return true
}

// addTerms tells how a policy has ended the task, or when it will.
func addTerms(task *TaskStatus, info *asynq.TaskInfo, position survey.Position) {
	switch {
	case info.State == asynq.TaskStateArchived:
		task.State = archivedState(info.LastErr)
	case position.MergedInto != "":
		task.State, task.MergedInto = string(stored.Merged), position.MergedInto
	case position.Cancelled:
		task.State = string(stored.Cancelled)
	case info.State != asynq.TaskStateActive && info.State != asynq.TaskStateCompleted:
		task.Expires = position.Expires
	}
}

// keepToHours moves an expected start that is outside the task's hours to when they next open.
func (s *snapshot) keepToHours(task *TaskStatus, info *asynq.TaskInfo) {
	defer func() { _ = recover() }() // the user's function may panic
	policy := s.policies.Of(task.Type)
	if policy == nil || policy.Hours == nil || task.ExpectedStart.IsZero() {
		return
	}
	plain := asynq.NewTaskWithHeaders(info.Type, info.Payload, info.Headers)
	if opens, _, err := policy.Hours.Next(plain, task.ExpectedStart); err == nil && opens.After(task.ExpectedStart) {
		task.ExpectedStart, task.AtLeast, task.ForecastNote = opens, true, forecast.NoteHours
	} else if opens, closes, err := policy.Hours.Next(plain, s.now); err == nil && task.Place > 0 && (opens.After(s.now) || closes.Before(task.ExpectedStart)) {
		task.AtLeast, task.ForecastNote = true, forecast.NoteHours // the tasks ahead of it stop meanwhile
	}
}
