package stored

import (
	"context"
	"crypto/rand"
	"embed"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var (
	retryScript = queue.NewPutScript(luaFiles, "change", "retry")
	dropScript  = queue.NewPutScript(luaFiles, "change", "drop")
)

// A Result is what became of one task that was to be retried or dropped.
type Result byte

// The results, as lua/change.lua writes them.
const (
	Changed        Result = 'y'
	MovedOn        Result = 'm' // it is no longer in the state in which it was read
	BatchCancelled Result = 'c'
)

// Retry puts a page of failed or retrying tasks back in line. A batch's failed tasks go straight
// to the lane that routeOf gives, at consecutive places from now on. The others become pending,
// as do those whose expiry a worker has to note.
func Retry(ctx context.Context, page []Task, routeOf func(Task) queue.Route, callbacks Callbacks, now time.Time) ([]Result, error) {
	args := queue.PutArgs(now, "attempt", rand.Text())
	for i, t := range page {
		var route queue.Route
		var callback *queue.Callback
		if _, _, inBatch := t.batch(); inBatch && t.State.inAsynq() == Failed {
			route, callback = routeOf(t), callbacks(t.Message.Type)
			route.ViaPending = route.ViaPending || t.State == Expired || !t.Message.Deadline.IsZero()
		}
		args = args.Item("tasks", "id", t.ID, "state", string(t.State.inAsynq()), "freshStart", t.Message.FreshStart()).With(route.Fields(now.UnixMicro() + int64(i))...)
		args = args.With(callback.Fields(t.Message)...)
	}
	results, err := page[0].Queue.Run(ctx, retryScript, args).Text()
	return []Result(results), err
}

// Callbacks gives what follows each task of a type, or nil.
type Callbacks func(taskType string) *queue.Callback

func (c Callbacks) fields(t Task) []any {
	if t.State.HasEnded() {
		return nil
	}
	return c(t.Message.Type).Fields(t.Message)
}

// Drop deletes a page of failed, retrying or waiting tasks.
func Drop(ctx context.Context, page []Task, callbacks Callbacks) (results []Result, err error) {
	for len(results) < len(page) && err == nil {
		args := queue.PutArgs(time.Time{}, "attempt", rand.Text())
		for _, t := range page[len(results):] {
			args = args.Item("tasks", "id", t.ID, "state", string(t.State.inAsynq())).With(callbacks.fields(t)...)
		}
		var reply string
		reply, err = page[0].Queue.Run(ctx, dropScript, args).Text()
		results = append(results, []Result(reply)...)
	}
	return results, err
}

// Cancel ends a task that is waiting, scheduled or retrying. The task stays for its retention, unless it
// is a batch's. The result is also [MovedOn] if an earlier run's call may have been carried out.
func Cancel(ctx context.Context, t Task, callbacks Callbacks) (Result, error) {
	args := queue.PutArgs(time.Time{}, "attempt", rand.Text()).Item("tasks", "id", t.ID, "state", string(t.State), "sparesCall", true).With(callbacks.fields(t)...)
	if now := time.Now(); t.Message.Retention > 0 {
		args = args.With("keptUntil", now.Add(t.Message.Retention).Unix(), "completion", queue.Completion(now))
	}
	reply, err := t.Queue.Run(ctx, dropScript, args).Text()
	if err != nil {
		return 0, err
	}
	return Result(reply[0]), nil
}
