package intercept

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/queue"
)

// CheckContract runs the linked asynq against no Redis at all. It fails unless
// Client recognises how asynq dequeues, forwards, completes and archives a task.
var CheckContract = sync.OnceValue(func() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return checkContract(ctx, Client)
})

// A step is a call of asynq's that Client must recognise.
type step string

const (
	dequeueStep        step = "dequeue"
	forwardStep        step = "forward"
	doneStep           step = "done"
	doneUniqueStep     step = "done with a unique lock"
	completeStep       step = "complete"
	completeUniqueStep step = "complete with a unique lock"
	archiveStep        step = "archive"
)

const probeName = "probe"

// probeTasks have no retries. Each has the step that ends it as its ID.
var probeTasks = []queue.Message{
	{ID: string(doneStep)},
	{ID: string(doneUniqueStep), UniqueLock: probeName},
	{ID: string(completeStep), Retention: time.Second},
	{ID: string(completeUniqueStep), Retention: time.Second, UniqueLock: probeName},
	{ID: string(archiveStep)},
}

// checkContract waits until ctx ends for the client that newClient makes to recognise every step.
func checkContract(ctx context.Context, newClient func(redis.UniversalClient, []*queue.Queue, Dispatcher) redis.UniversalClient) error {
	nowhere := newNowhere()
	defer func() { _ = nowhere.Close() }()
	p := newProbe(nowhere)
	server := asynq.NewServerFromRedisClient(newClient(p, []*queue.Queue{queue.New(p, keys.DefaultPrefix, probeName)}, p), asynq.Config{
		Concurrency: 1, Queues: map[string]int{probeName: 1}, LogLevel: asynq.FatalLevel,
		TaskCheckInterval: time.Millisecond, DelayedTaskCheckInterval: time.Millisecond, ShutdownTimeout: time.Second,
	})
	err := server.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		if id, _ := asynq.GetTaskID(ctx); id == string(archiveStep) {
			return errors.New("the probe's task fails on purpose")
		}
		return nil
	}))
	if err != nil {
		return err
	}
	defer server.Shutdown()
	select {
	case <-p.allSeen:
	case <-ctx.Done():
	}
	if unseen := p.unseenSteps(); unseen != "" {
		return fmt.Errorf("this version of asynq makes Redis calls that Sluice does not recognise (%s): use asynq v0.26.0, or a newer Sluice", unseen)
	}
	return nil
}

// probe is both the Redis and the Dispatcher of the check.
type probe struct {
	redis.UniversalClient
	messages chan string // of the tasks that it has yet to hand out
	allSeen  chan struct{}

	mu     sync.Mutex
	unseen []step
}

func newProbe(rdb redis.UniversalClient) *probe {
	p := &probe{
		UniversalClient: rdb, messages: make(chan string, len(probeTasks)), allSeen: make(chan struct{}),
		unseen: []step{dequeueStep, forwardStep},
	}
	for _, task := range probeTasks {
		task.Type, task.Queue = probeName, probeName
		p.messages <- task.Stub()
		p.unseen = append(p.unseen, step(task.ID))
	}
	return p
}

func (p *probe) saw(s step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.unseen, s); i >= 0 {
		if p.unseen = slices.Delete(p.unseen, i, i+1); len(p.unseen) == 0 {
			close(p.allSeen)
		}
	}
}

func (p *probe) unseenSteps() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	names := make([]string, len(p.unseen))
	for i, s := range p.unseen {
		names[i] = string(s)
	}
	return strings.Join(names, ", ")
}

// EvalSha looks for the scripts of Sluice's own that Client runs when it recognises a step.
func (p *probe) EvalSha(_ context.Context, sha string, _ []string, args ...any) *redis.Cmd {
	switch sha {
	case forwardScript.Hash():
		p.saw(forwardStep)
	case doneScript.Hash(), archiveScript.Hash():
		for _, task := range probeTasks {
			if slices.Contains(args, any(task.ID)) {
				p.saw(step(task.ID))
			}
		}
	}
	return redis.NewCmdResult(nil, redis.ErrClosed)
}

func (p *probe) Next() string {
	p.saw(dequeueStep)
	select {
	case message := <-p.messages:
		return message
	default:
		return ""
	}
}

func (p *probe) Ending(_, _ string) (parked, surelyFailed bool) { return false, true }

func (p *probe) Retry(_ context.Context, write func() error) error { return write() }

func (p *probe) HasCallback(_, _ string) bool { return false }
