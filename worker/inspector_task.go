package worker

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/status/forecast"
)

func (s *snapshot) task(ctx context.Context, id string) (TaskStatus, error) {
	position, found, err := s.survey.Find(ctx, id)
	if err != nil {
		return TaskStatus{}, err
	}
	if !found {
		return s.taskKeptByBatch(ctx, id)
	}
	info, err := asynq.NewInspectorFromRedisClient(s.rdb).GetTaskInfo(position.Queue(), id)
	if err != nil {
		return TaskStatus{}, fmt.Errorf("task %q: %w", id, err)
	}
	task := TaskStatus{
		Now: s.now, ID: id, Type: info.Type, Queue: info.Queue,
		QueuePaused: s.queuePaused(info.Queue), State: info.State.String(),
	}
	addLastFailure(&task, info)
	addTerms(&task, info, position)
	if position.Rank == 0 {
		if !task.QueuePaused && (info.State == asynq.TaskStateScheduled || info.State == asynq.TaskStateRetry) {
			task.ExpectedStart = info.NextProcessAt
		}
		s.keepToHours(&task, info)
		return task, nil
	}
	task.State, task.WaitingSince = "waiting", position.Since
	if nameHeldType(&task, position.Lane.Gates()) || s.namePolicy(&task, position) {
		s.keepToHours(&task, info)
		return task, nil
	}
	task.Place, task.Urgent = position.Rank, position.Lane.IsUrgent()
	if err := s.nameHolder(ctx, &task, position.HeldAt, position.Lane.Gates()); err != nil {
		return TaskStatus{}, err
	}
	if task.Pause == nil && !breakerOpen(task.API) {
		task.Alone = position.HeldAt.Kind == queue.ForTask
		if task.NeedsSlot, err = s.survey.WaitsForSlot(ctx, position, task.Type); err != nil {
			return TaskStatus{}, err
		}
	}
	if task.NeedsSlot || task.Alone {
		task.Limit, task.Key, task.API = "", "", nil
	}
	ask, _ := position.Asks.Of(task.Limit)
	task.Tier = ask.Tier
	f, err := s.forecast(ctx, forecast.Query{Lanes: []survey.QueueLane{position.QueueLane}})
	if err != nil {
		return TaskStatus{}, err
	}
	e := f.Task(position)
	task.ExpectedStart, task.AtLeast, task.ForecastNote = e.At, e.AtLeast, e.Note
	s.keepToHours(&task, info)
	return task, nil
}

// nameHolder fills in which of its gates holds a waiting task. An outage or a
// pause explains more than the gate that last refused the lane, so it is named first.
func (s *snapshot) nameHolder(ctx context.Context, task *TaskStatus, refusedAt queue.Gate, gates []queue.Gate) error {
	if limit, key := refusedAt.Split(); limit != "" {
		task.Limit, task.Key = limit, key
		if key == "" {
			task.API = s.widerAPI(limit, "")
		}
	}
	for _, gate := range gates {
		limit, key := gate.Split()
		if !s.declared(limit) {
			continue
		}
		usage, err := s.cfg.Limiter.Usage(ctx, limit, key)
		if err != nil {
			return err
		}
		if ofType := s.widerAPI(limit, task.Type); breakerOpen(ofType) && !breakerOpen(usage.API) {
			usage.API = ofType
		}
		if breakerOpen(usage.API) || (task.Pause == nil && (usage.Pause != nil || gate == refusedAt)) {
			task.Limit, task.Key, task.Pause, task.API = limit, key, usage.Pause, usage.API
		}
		if breakerOpen(task.API) {
			break
		}
	}
	return nil
}
