package worker

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/plain"
)

const plainWorkerWarning = "a plain asynq worker shares a queue, and runs the tasks that it takes with no limit unless it uses worker.Middleware: " +
	"stop it, or start it with worker.NewServer"

// watchPlainWorkers logs each plain asynq worker on the server's queues once, and offers them
// the tasks that the server does not know, until ctx ends.
func (s *Server) watchPlainWorkers(ctx context.Context) {
	const betweenLooks = 5 * time.Second
	finder := plain.NewFinder(s.rdb, s.queueNames)
	for ctx.Err() == nil {
		found, err := finder.FindNew(ctx, s.cfg.Limiter.Now())
		if err != nil && ctx.Err() == nil { // the dispatcher warns of an outage
			s.cfg.Logger.Debug("could not look for plain asynq workers", "cause", err)
		}
		for _, w := range found {
			s.cfg.Logger.Warn(plainWorkerWarning, "host", w.Host, "pid", w.PID, "queue", strings.Join(w.Queues, ","))
		}
		untilNextLook, cancel := context.WithTimeout(ctx, betweenLooks)
		for _, q := range s.queues {
			if finder.Shares(q.Name) {
				go s.keepOffering(untilNextLook, q)
			}
		}
		<-untilNextLook.Done()
		cancel()
	}
}

func (s *Server) keepOffering(ctx context.Context, q *queue.Queue) {
	const pause = 250 * time.Millisecond
	for {
		if err := plain.Offer(ctx, q, s.cfg.Limiter.Now()); err != nil && ctx.Err() == nil {
			s.cfg.Logger.Debug("could not offer tasks to plain asynq workers", "queue", q.Name, "cause", err)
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
