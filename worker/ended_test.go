package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestATaskThatCanNeverRunIsReportedWithoutTakingASlot(t *testing.T) {
	type baseKey struct{}
	rdb, errNoTenant := redistest.Client(t), errors.New("no tenant")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	limiter, err := throttle.New(rdb, throttle.Config{Limits: map[string]throttle.Limit{"api": {Concurrency: 1}}})
	check(err)
	defer limiter.Close()
	events, release := make(chan string, 2), make(chan struct{})
	server, err := worker.NewServer(rdb, asynq.Config{
		Concurrency: 1, Queues: map[string]int{"mail": 1},
		BaseContext: func() context.Context { return context.WithValue(context.Background(), baseKey{}, "base") },
		ErrorHandler: asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
			id, _ := asynq.GetTaskID(ctx)
			queue, _ := asynq.GetQueueName(ctx)
			most, _ := asynq.GetMaxRetry(ctx)
			final := errors.Is(err, errNoTenant) && errors.Is(err, asynq.SkipRetry)
			events <- fmt.Sprintf("%s %s %d %s %s %s %t %v", id, queue, most, ctx.Value(baseKey{}), task.Type(), task.Payload(), final, ctx.Err())
			<-release
		}),
	}, worker.Config{
		Limiter: limiter, Logger: slog.New(slog.DiscardHandler),
		Tasks: worker.Rules{"doomed": {{Limit: "api", Key: func(*asynq.Task) (string, error) { return "", errNoTenant }}}},
	})
	check(err)
	check(server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		events <- "ran " + task.Type()
		return nil
	})))
	defer server.Shutdown()
	defer close(release)

	// The second task gets the only slot while the ErrorHandler is still busy with the first.
	for _, step := range []struct{ taskType, want string }{{"doomed", "doomed-1 mail 7 base doomed body true <nil>"}, {"fine", "ran fine"}} {
		task := asynq.NewTask(step.taskType, []byte("body"), asynq.TaskID(step.taskType+"-1"), asynq.Queue("mail"), asynq.MaxRetry(7))
		_, err = asynq.NewClientFromRedisClient(rdb).Enqueue(task)
		check(err)
		select {
		case got := <-events:
			if got != step.want {
				t.Errorf("got %q, want %q", got, step.want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("nothing happened, want %q", step.want)
		}
	}
	info, err := asynq.NewInspectorFromRedisClient(rdb).GetTaskInfo("mail", "doomed-1")
	if check(err); info.State != asynq.TaskStateArchived || info.Retried != 0 {
		t.Errorf("the task is %+v, want it archived with no retry used", info)
	}
}
