package worker

import (
	"context"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/tasksapi"
)

// TasksAPI lets programs in any language submit, read and cancel tasks, at /v1/tasks and the paths below it.
// Mount it at "/v1/", or under [http.StripPrefix]. Every request needs the token; if that is empty, all are refused.
//
// It takes the types that the Config's Tasks list, so list an unlimited type with no rules. A task's reply is
// what its handler writes to [asynq.Task.ResultWriter]. Long polls end when their [http.Server] shuts down.
//
// accept may be nil. It gives a task's options, such as its queue, or refuses the task with an error that
// the caller is shown. A task that it gives no [asynq.Retention] is kept for a day after its end.
func (in *Inspector) TasksAPI(token string, accept func(*asynq.Task) ([]asynq.Option, error)) http.Handler {
	handler, _ := tasksapi.Handler(tasksapi.Config{ // NewInspector has checked the config
		Token: token, Redis: in.rdb, Workers: in.cfg.forScheduler(nil), Accept: accept,
		ExpectedStarts: func(ctx context.Context, ids []string) ([]time.Time, error) {
			return inspect(ctx, in, func(s *snapshot) ([]time.Time, error) { return s.expectedStarts(ctx, ids) })
		},
	})
	return handler
}
