package tasksapi

import (
	"context"
	_ "embed"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/stored"
)

//go:embed claim.lua
var claimLua string

var claimScript = redis.NewScript(claimLua)

// A store makes an ID name one task, whatever its queue. asynq keeps IDs apart only within a queue.
type store struct {
	rdb    *gatheringClient
	space  keys.Space
	finder batcher[string, *stored.Task]
	queues atomic.Pointer[queueList] // as the finder last read them
}

type queueList struct {
	names  []string
	readAt time.Time
}

func newStore(rdb redis.UniversalClient, space keys.Space) *store {
	s := &store{rdb: newGatheringClient(rdb), space: space}
	s.finder.send = s.findAll
	s.queues.Store(&queueList{})
	return s
}

// find gives nil if no queue has the task.
func (s *store) find(ctx context.Context, id string) (*stored.Task, error) {
	return s.finder.get(ctx, id)
}

func (s *store) findAll(ctx context.Context, ids []string) ([]*stored.Task, error) {
	readAt := time.Now()
	names, err := queue.RegisteredQueues(ctx, s.rdb)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	s.queues.Store(&queueList{names, readAt})
	var refs []stored.Ref
	for _, name := range names {
		q := queue.New(s.rdb, s.space, name)
		for _, id := range ids {
			refs = append(refs, stored.Ref{Queue: q, ID: id})
		}
	}
	tasks, err := stored.Read(ctx, refs...)
	found := make([]*stored.Task, len(ids))
	for i, id := range ids {
		if at := slices.IndexFunc(tasks, func(t stored.Task) bool { return t.ID == id }); at >= 0 {
			found[i] = &tasks[at]
		}
	}
	return found, err
}

// prepare comes before a task is enqueued. It gives any task that has the ID in another queue, and perhaps
// one in the same. If it gives none, no other queue gets the ID for some seconds. The ID may be empty.
func (s *store) prepare(ctx context.Context, queueName, id string) (earlier *stored.Task, err error) {
	const listLife, claimRetry = time.Second, 20 * time.Millisecond
	for {
		holder := queueName
		if id != "" {
			claim := pipe.Call{Script: claimScript, Keys: []string{s.space.Global("id:" + queue.Digest(id))}, Args: []any{queueName}}
			if holder, err = s.rdb.pipe.Run(ctx, claim).Text(); err != nil {
				return nil, err
			}
		}
		// An ID in a queue that is newer than the list still has its claim.
		list := s.queues.Load()
		if holder != queueName || id != "" && len(list.names) > 1 || time.Since(list.readAt) > listLife || !slices.Contains(list.names, queueName) {
			if earlier, err = s.find(ctx, id); earlier != nil || err != nil {
				return earlier, err
			}
		}
		if holder == queueName {
			return nil, s.register(ctx, queueName)
		}
		time.Sleep(claimRetry) // the other queue's task is on its way
	}
}

// register is also needed when Redis has lost its data, or find would not look in the queue.
func (s *store) register(ctx context.Context, queueName string) error {
	if slices.Contains(s.queues.Load().names, queueName) {
		return nil
	}
	return queue.New(s.rdb, s.space, queueName).Register(ctx)
}
