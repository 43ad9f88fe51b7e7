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
	"github.com/sluice/sluice/internal/queue/batch"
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
	dequeueStep  step = "dequeue"
	forwardStep  step = "forward"
	completeStep step = "complete"
	archiveStep  step = "archive"
)

const probeName = "probe"

// The probe's tasks belong to a batch, so that Client reports how each one ended.
var succeedingID, failingID = batch.TaskID(probeName, 0), batch.TaskID(probeName, 1)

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
		if id, _ := asynq.GetTaskID(ctx); id == failingID {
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

// probeMessage encodes a task that has no retries.
func probeMessage(id string) string {
	return queue.Message{Type: probeName, ID: id, Queue: probeName}.Stub()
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
		UniversalClient: rdb, messages: make(chan string, 2), allSeen: make(chan struct{}),
		unseen: []step{dequeueStep, forwardStep, completeStep, archiveStep},
	}
	p.messages <- probeMessage(succeedingID)
	p.messages <- probeMessage(failingID)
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
	has := func(text string) bool { return slices.Contains(args, any(text)) }
	switch {
	case sha == forwardScript.Hash():
		p.saw(forwardStep)
	case has(succeedingID) && has("done"):
		p.saw(completeStep)
	case has(failingID) && has("failed"):
		p.saw(archiveStep)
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
