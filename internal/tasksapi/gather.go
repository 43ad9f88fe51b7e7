package tasksapi

import (
	"context"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit/pipe"
	"github.com/sluice/sluice/internal/queue"
)

// A gatheringClient has the tasks that are submitted to a queue at the same time share a script.
type gatheringClient struct {
	redis.UniversalClient
	pipe    *pipe.Pipe
	byQueue *xsync.Map[string, *batcher[queue.NewTask, string]]
}

func newGatheringClient(rdb redis.UniversalClient) *gatheringClient {
	return &gatheringClient{rdb, pipe.New(rdb), xsync.NewMap[string, *batcher[queue.NewTask, string]]()}
}

// Gather implements [queue.Gatherer].
func (c *gatheringClient) Gather(ctx context.Context, q *queue.Queue, task queue.NewTask) (state string, err error) {
	puts, _ := c.byQueue.LoadOrCompute(q.Name, func() (*batcher[queue.NewTask, string], bool) {
		return &batcher[queue.NewTask, string]{send: q.Through(c.pipe).Put}, false
	})
	return puts.get(ctx, task)
}
