package intercept

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// TaskContexts gives a context for each task, in which [asynq.GetTaskID] and its like work. They have
// the values of base, and never end. Only a server can make such a context, so this runs one on no Redis.
func TaskContexts(base context.Context, tasks []queue.Message) ([]context.Context, error) {
	nowhere := newNowhere()
	defer func() { _ = nowhere.Close() }()
	server := asynq.NewServerFromRedisClient(&dealer{UniversalClient: nowhere, tasks: tasks}, asynq.Config{
		Concurrency: len(tasks), LogLevel: asynq.FatalLevel, TaskCheckInterval: time.Millisecond,
		BaseContext: func() context.Context { return context.WithoutCancel(base) },
	})
	contexts, made := make([]context.Context, len(tasks)), make(chan struct{}, len(tasks))
	err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		index, err := strconv.Atoi(task.Type())
		contexts[index] = context.WithoutCancel(ctx)
		made <- struct{}{}
		return err
	}))
	if err != nil {
		return nil, err
	}
	defer server.Shutdown()
	patience := time.After(time.Minute)
	for range tasks {
		select {
		case <-made:
		case <-patience:
			return nil, errors.New("asynq made no context for a task")
		}
	}
	return contexts, nil
}

// dealer hands out each task once, with its index in place of its type.
type dealer struct {
	redis.UniversalClient
	tasks []queue.Message
	dealt atomic.Int64
}

func (d *dealer) EvalSha(_ context.Context, sha string, _ []string, _ ...any) *redis.Cmd {
	if sha != asynqDequeueSHA {
		return redis.NewCmdResult("OK", nil)
	}
	index := int(d.dealt.Add(1)) - 1
	if index >= len(d.tasks) {
		return redis.NewCmdResult(nil, redis.Nil)
	}
	task := d.tasks[index]
	task.Type = strconv.Itoa(index)
	return redis.NewCmdResult(task.Stub(), nil)
}

// newNowhere gives a client whose every call fails at once.
func newNowhere() *redis.Client {
	// The address is never dialled. With none, go-redis would look up "localhost" for each client.
	return redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", MaxRetries: -1, Dialer: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		return ours, theirs.Close()
	}})
}
