package scheduler

import (
	"context"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/status/forecast"
)

// addFinishes takes the times of all the batches from one forecast.
func (c *Client) addFinishes(ctx context.Context, infos []BatchInfo) {
	var query forecast.Query
	for _, info := range infos {
		if !info.Ended {
			query.Batches = append(query.Batches, forecast.Batch{Queue: info.Queue, ID: info.ID})
		}
	}
	if len(query.Batches) == 0 || forecast.Skipped(ctx) {
		return
	}
	f, err := forecast.NewReader(c.rdb, admit.Of(c.cfg.Limiter), c.cfg.Tasks, c.policies).Read(ctx, query)
	for i := range infos {
		switch info := &infos[i]; {
		case info.Ended:
		case err != nil: // the counts are worth having without a time
			info.ForecastNote = "the limits cannot be read"
		default:
			e := f.Batch(forecast.Batch{Queue: info.Queue, ID: info.ID}, info.Waiting)
			info.ExpectedFinish, info.AtLeast, info.ForecastNote = e.At, e.AtLeast, e.Note
		}
	}
}
