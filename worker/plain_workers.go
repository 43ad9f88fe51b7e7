package worker

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/queue/plain"
)

const plainWorkerWarning = "a plain asynq worker shares a queue, and runs the tasks that it takes with no limit unless it uses worker.Middleware: " +
	"stop it, or start it with worker.NewServer"

// warnOfPlainWorkers logs each plain asynq worker on the server's queues once, until ctx ends.
func (s *Server) warnOfPlainWorkers(ctx context.Context) {
	const pause = 5 * time.Second
	var queues []string
	for _, q := range s.queues {
		queues = append(queues, q.Name)
	}
	finder := plain.NewFinder(s.rdb, queues)
	for {
		found, err := finder.FindNew(ctx, s.cfg.Limiter.Now())
		if err != nil && ctx.Err() == nil { // the dispatcher warns of an outage
			s.cfg.Logger.Debug("could not look for plain asynq workers", "cause", err)
		}
		for _, w := range found {
			s.cfg.Logger.Warn(plainWorkerWarning, "host", w.Host, "pid", w.PID, "queue", strings.Join(w.Queues, ","))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// plainWorkers leaves out the servers that it cannot read, since the rest of a status is of use without them.
func (s *snapshot) plainWorkers(ctx context.Context) []PlainWorker {
	servers, _ := plain.Servers(ctx, s.rdb)
	workers := []PlainWorker{}
	for _, w := range plain.InFleet(servers) {
		workers = append(workers, PlainWorker{Host: w.Host, PID: w.PID, Queues: w.Queues})
	}
	return workers
}
