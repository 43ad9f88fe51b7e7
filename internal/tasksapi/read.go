package tasksapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/problem"
	"github.com/sluice/sluice/internal/queue/stored"
)

// maxWait is a little under the minute after which many load balancers cut a silent request.
const maxWait = 55 * time.Second

var errNoTask = &problem.Problem{Status: http.StatusNotFound, Detail: "no task has this ID: it was never taken, its retention is over, or an operator dropped it"}

func (a *api) read(w http.ResponseWriter, r *http.Request, id string) (err error) {
	var wait time.Duration
	if query := r.URL.Query(); query.Has("wait") {
		if wait, err = parseDuration(query.Get("wait")); err != nil {
			return badField("wait", err.Error())
		}
	}
	ctx := r.Context()
	waiting, stop := context.WithTimeout(ctx, min(wait, maxWait))
	defer stop()
	defer context.AfterFunc(a.shutdownOf(r), stop)()

	task, err := a.get(ctx, id)
	for err == nil && !task.State.HasEnded() && waiting.Err() == nil {
		if err = a.watcher.await(waiting, task.Ref); err == nil {
			task, err = a.get(ctx, id)
		}
	}
	if err != nil {
		return err
	}
	v := viewOf(task)
	if task.State.HasEnded() {
		if v.reply, err = task.Reply(ctx); errors.Is(err, redis.Nil) {
			return errNoTask
		} else if err != nil {
			return err
		}
	} else if task.State != stored.Running && a.shutdownOf(r).Err() == nil {
		v.ExpectedStart = a.expectedStart(ctx, id)
	}
	v.write(w, http.StatusOK)
	return nil
}

// get gives errNoTask if there is none.
func (a *api) get(ctx context.Context, id string) (*stored.Task, error) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	task, err := a.store.find(ctx, id)
	if err == nil && task == nil {
		return nil, errNoTask
	}
	return task, err
}

// expectedStart is zero after an error, since the task's state is worth having without it.
func (a *api) expectedStart(ctx context.Context, id string) time.Time {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	at, _ := a.starts.get(ctx, id)
	return at.UTC().Truncate(time.Millisecond)
}

// shutdownOf gives a context that ends when the request's server begins to shut down. The server itself would wait for every long poll.
func (a *api) shutdownOf(r *http.Request) context.Context {
	server, served := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !served {
		return context.Background()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.shutdowns[server] == nil {
		ctx, cancel := context.WithCancel(context.Background())
		server.RegisterOnShutdown(cancel)
		a.shutdowns[server] = ctx
	}
	return a.shutdowns[server]
}
