package worker

import (
	"context"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/status/forecast"
)

func (s *snapshot) forecast(ctx context.Context, query forecast.Query) (*forecast.Forecast, error) {
	query.Survey, query.Queues = s.survey, s.queues
	return s.forecasts.Read(ctx, query)
}

// addTimes takes the times and counts of a status from one forecast, so that they agree.
func (s *snapshot) addTimes(ctx context.Context, status *Status) error {
	var query forecast.Query
	for _, limit := range status.Limits {
		for _, key := range limit.Keys {
			if key.Waiting > 0 {
				query.Keys = append(query.Keys, queue.GateOf(limit.Name, key.Key))
			}
		}
	}
	for _, batch := range status.Batches {
		if !batch.Ended {
			query.Batches = append(query.Batches, forecast.Batch{Queue: batch.Queue, ID: batch.ID})
		}
	}
	f, err := s.forecast(ctx, query)
	if err != nil {
		return err
	}
	for i := range status.Limits {
		limit := &status.Limits[i]
		expect(&limit.Backlog, f.Limit(limit.Name))
		for j, key := range limit.Keys {
			expect(&limit.Keys[j].Backlog, f.Key(queue.GateOf(limit.Name, key.Key)))
		}
	}
	for i := range status.Batches {
		batch := &status.Batches[i]
		e := f.Batch(forecast.Batch{Queue: batch.Queue, ID: batch.ID}, batch.Waiting)
		batch.ExpectedFinish, batch.AtLeast, batch.ForecastNote = e.At, e.AtLeast, e.Note
	}
	addWakings(status, f)
	status.WaitingForLimits, status.WaitingForSlots = f.Waiting()
	if h, found := f.Holder(); found {
		status.Holder = &Holder{
			Reason: h.Reason, Limit: h.Limit, Key: h.Key, Type: h.Type,
			Waiting: h.Waiting, Until: h.At, AtLeast: h.AtLeast, ForecastNote: h.Note,
		}
	}
	return nil
}

// expect replaces the count of a row too, since that was read a moment earlier.
func expect(row *Backlog, b forecast.Backlog) {
	if row.Waiting > 0 {
		row.Waiting, row.Urgent = b.Waiting, min(row.Urgent, b.Waiting)
		row.ExpectedDrain, row.AtLeast, row.ForecastNote = b.At, b.AtLeast, b.Note
	}
}
