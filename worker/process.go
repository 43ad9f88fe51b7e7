package worker

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
)

var errUnknown = errors.New("the task was not dequeued through Sluice, so it cannot be limited")

// process is the middleware around the user's whole handler. It gives nil only if the handler
// did, or if the task has been parked, and then asynq's write of that success goes nowhere.
func (s *Server) process(ctx context.Context, task *asynq.Task) error {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	pickup := s.dispatcher.Find(queue, id)
	if pickup == nil { // asynq has ended it already, at its deadline
		return errUnknown
	}
	admission, parked, err := pickup.Start(ctx)
	if parked || err != nil {
		return err
	}
	for _, need := range pickup.Needs() {
		s.activity.Add(need.Limit, need.Key, need.Cost)
	}
	defer s.activity.Time(queue, pickup.Needs())()
	since := time.Now()
	r := run{task: task, handler: pickup.Handler(), admission: admission, history: pickup.History()}
	r.waited, r.waitedFor = pickup.Waited()
	r.giveWay, r.snooze = pickup.GiveWay, pickup.Snooze
	r.deferTask = func(ctx context.Context, why dispatch.Deferral) bool {
		why.Since = since
		return pickup.Defer(ctx, why, s.cfg.PushbackTimeout)
	}
	deferred, err := s.runner.run(dispatch.NewContext(ctx, pickup), r)
	switch {
	case deferred:
		return nil
	case isNotFound(err, task):
		s.unknown.add(task.Type())
		return pickup.LeaveUnknown(ctx)
	case err == nil:
		pickup.Finished()
	default:
		pickup.Failed(err)
	}
	return err
}
