package cli

import (
	"net/http"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/worker"
)

// tasksAPI takes the types that the inspector was made for, and refuses the payloads that worker enqueue would.
func (s *session) tasksAPI(inspector *worker.Inspector, types map[string]*config.Task) http.Handler {
	return inspector.TasksAPI(s.cfg.Token, func(submitted *asynq.Task) ([]asynq.Option, error) {
		task := types[submitted.Type()]
		return task.Options, payloadChecker(s.limiter, task)(submitted.Payload())
	})
}
