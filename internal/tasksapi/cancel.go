package tasksapi

import (
	"context"
	"net/http"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/queue/stored"
)

func (a *api) cancel(w http.ResponseWriter, r *http.Request, id string) error {
	ctx, stop := context.WithTimeout(r.Context(), redisTimeout)
	defer stop()
	const tries = 3 // a worker may move the task between the read and the change
	for range tries {
		task, err := a.get(ctx, id)
		switch {
		case err != nil:
			return err
		case task.State == stored.Cancelled:
			viewOf(task).write(w, http.StatusOK)
			return nil
		case task.State == stored.Running || task.State.HasEnded():
			return notCancelled("its state is " + string(task.State))
		}
		result, err := stored.Cancel(ctx, *task, a.policies.Callback)
		switch {
		case err != nil:
			return err
		case result == stored.Changed:
			view{ID: id, Task: task.Message.Type, State: stored.Cancelled}.write(w, http.StatusOK)
			return nil
		}
	}
	return notCancelled("it has begun, and the API may have carried out its call")
}

func notCancelled(why string) error {
	return &problem.Problem{Status: http.StatusConflict, Detail: "the task was not cancelled: " + why}
}
