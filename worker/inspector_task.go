package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/survey"
	"github.com/sluice/sluice/internal/status/forecast"
)

// An inLine is a task that waits for its turn, so that only a forecast can tell its start.
type inLine struct {
	survey.Position
	info *asynq.TaskInfo
}

// locate gives what is known of a task without a forecast, and its place if it needs one.
func (s *snapshot) locate(ctx context.Context, id string) (TaskStatus, *inLine, error) {
	position, found, err := s.survey.Find(ctx, id)
	if err != nil {
		return TaskStatus{}, nil, err
	}
	if !found {
		task, err := s.taskKeptByBatch(ctx, id)
		return task, nil, err
	}
	info, err := asynq.NewInspectorFromRedisClient(s.rdb).GetTaskInfo(position.Queue(), id)
	if err != nil {
		return TaskStatus{}, nil, fmt.Errorf("task %q: %w", id, err)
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
		return task, nil, nil
	}
	task.State, task.WaitingSince = "waiting", position.Since
	if nameHeldType(&task, position.Lane.Gates()) || s.namePolicy(&task, position) {
		s.keepToHours(&task, info)
		return task, nil, nil
	}
	task.Place, task.Urgent = position.Rank, position.Lane.IsUrgent()
	return task, &inLine{position, info}, nil
}

func (s *snapshot) addStart(task *TaskStatus, place *inLine, f *forecast.Forecast) {
	e := f.Task(place.Position)
	task.ExpectedStart, task.AtLeast, task.ForecastNote = e.At, e.AtLeast, e.Note
	s.keepToHours(task, place.info)
}

func (s *snapshot) task(ctx context.Context, id string) (TaskStatus, error) {
	task, place, err := s.locate(ctx, id)
	if place == nil {
		return task, err
	}
	if err := s.nameHolder(ctx, &task, place.HeldAt, place.Lane.Gates()); err != nil {
		return TaskStatus{}, err
	}
	if task.Pause == nil && !breakerOpen(task.API) {
		task.Alone = place.HeldAt.Kind == queue.ForTask
		if task.NeedsSlot, err = s.survey.WaitsForSlot(ctx, place.Position, task.Type); err != nil {
			return TaskStatus{}, err
		}
	}
	if task.NeedsSlot || task.Alone {
		task.Limit, task.Key, task.API = "", "", nil
	}
	ask, _ := place.Asks.Of(task.Limit)
	task.Tier = ask.Tier
	f, err := s.forecast(ctx, forecast.Query{Lanes: []survey.QueueLane{place.QueueLane}})
	if err != nil {
		return TaskStatus{}, err
	}
	s.addStart(&task, place, f)
	return task, nil
}

// expectedStarts takes the times of many tasks from one forecast. A task that cannot be read has none.
func (s *snapshot) expectedStarts(ctx context.Context, ids []string) (starts []time.Time, err error) {
	const readAtOnce = 4 // hides round trips, and leaves most connections to the workers
	tasks, places := make([]TaskStatus, len(ids)), make([]*inLine, len(ids))
	var group errgroup.Group
	group.SetLimit(readAtOnce)
	for i, id := range ids {
		group.Go(func() error {
			tasks[i], places[i], _ = s.locate(ctx, id)
			return nil
		})
	}
	_ = group.Wait()
	var query forecast.Query
	for _, place := range places {
		if place != nil {
			query.Lanes = append(query.Lanes, place.QueueLane)
		}
	}
	var f *forecast.Forecast
	if len(query.Lanes) > 0 {
		if f, err = s.forecast(ctx, query); err != nil {
			return nil, err
		}
	}
	for i, task := range tasks {
		if places[i] != nil {
			s.addStart(&task, places[i], f)
		}
		starts = append(starts, task.ExpectedStart)
	}
	return starts, nil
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
