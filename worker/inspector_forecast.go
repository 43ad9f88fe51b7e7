package worker

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/status/forecast"
)

func (s *snapshot) forecast(ctx context.Context, query forecast.Query) (*forecast.Forecast, error) {
	query.Survey, query.Queues = s.survey, s.queues
	return s.forecasts.Read(ctx, query)
}

// addTimes takes every time of a status from one forecast, so that they agree.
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
	if h, found := f.Holder(); found {
		status.Holder = holderOf(h, status.Limits)
	}
	return nil
}

func expect(b *Backlog, e forecast.Estimate) {
	if b.Waiting > 0 {
		b.ExpectedDrain, b.AtLeast, b.ForecastNote = e.At, e.AtLeast, e.Note
	}
}

// holderOf takes the count from the holder's own row if it has one, since that was read a moment apart.
func holderOf(h forecast.Holder, limits []LimitStatus) *Holder {
	if i := slices.IndexFunc(limits, func(l LimitStatus) bool { return l.Name == h.Limit }); i >= 0 && h.AllKeys {
		h.Waiting = limits[i].Waiting
	} else if i >= 0 {
		if j := slices.IndexFunc(limits[i].Keys, func(k KeyStatus) bool { return k.Key == h.Key }); j >= 0 {
			h.Waiting = limits[i].Keys[j].Waiting
		}
	}
	if h.Waiting == 0 {
		return nil
	}
	return &Holder{Reason: h.Reason, Limit: h.Limit, Key: h.Key, Waiting: h.Waiting, Until: h.At, AtLeast: h.AtLeast, ForecastNote: h.Note}
}
