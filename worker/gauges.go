package worker

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/telemetry"
)

// observe publishes the server's gauges until stop is called.
func (s *Server) observe() (stop func(), err error) {
	stopParked, err := s.runner.telemetry.ObserveParked(s.parked)
	if err != nil {
		return nil, err
	}
	stopLoad, err := s.runner.telemetry.ObserveLoad(s.slots, s.load)
	if err != nil {
		stopParked()
		return nil, err
	}
	return func() {
		stopParked()
		stopLoad()
	}, nil
}

func (s *Server) load(ctx context.Context) ([]telemetry.QueueLoad, error) {
	pipe := s.rdb.Pipeline()
	pending, failed := make([]*redis.IntCmd, len(s.queues)), make([]*redis.IntCmd, len(s.queues))
	for i, q := range s.queues {
		pending[i], failed[i] = pipe.LLen(ctx, q.AsynqKey("pending")), pipe.ZCard(ctx, q.AsynqKey("archived"))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	loads := make([]telemetry.QueueLoad, len(s.queues))
	for i, q := range s.queues {
		loads[i] = telemetry.QueueLoad{Queue: q.Name, Pending: pending[i].Val(), Failed: failed[i].Val()}
	}
	return loads, nil
}
