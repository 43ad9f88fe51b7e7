package worker

import (
	"context"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/lanes"
	"github.com/sluice/sluice/internal/queue/stored"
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
	counts, err := stored.Count(ctx, s.queues)
	if err != nil {
		return nil, err
	}
	loads := make([]telemetry.QueueLoad, len(s.queues))
	for i, q := range s.queues {
		waiting, err := lanes.Of(q).WaitingByLimit(ctx)
		if err != nil {
			return nil, err
		}
		held := map[string]int64{}
		for _, pseudoLimit := range policyLimits {
			held[policyReasons[queue.GateOf(pseudoLimit, "").Kind]] = waiting[pseudoLimit]
		}
		loads[i] = telemetry.QueueLoad{Queue: q.Name, Pending: counts[i].Pending, Failed: counts[i].Failed, Expired: counts[i].Expired, Held: held}
	}
	return loads, nil
}
