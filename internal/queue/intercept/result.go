package intercept

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

var resultScript = queue.NewScript(luaFiles, "result")

// HSet is how a handler's result is written. It is seen through an outage as the task's end is.
func (c *interceptor) HSet(ctx context.Context, key string, values ...any) (cmd *redis.IntCmd) {
	q, id, result := c.recogniseResult(key, values)
	var callbackReply []byte
	if q != nil && c.dispatcher.HasCallback(q.Name, id) {
		callbackReply = queue.CallbackReply(result)
		values = []any{"result", result, queue.CallbackReplyField, callbackReply}
	}
	_ = c.withinLease(ctx, func() error { // cmd holds the error
		if cmd = c.UniversalClient.HSet(ctx, key, values...); q != nil && redis.IsOOMError(cmd.Err()) {
			// The work is done, and would be done again if its result were refused.
			cmd = redis.NewIntResult(q.Through(nil).Run(ctx, resultScript, queue.Named("id", id, "result", result, "callbackReply", callbackReply)).Int64())
		}
		return unlessAsynqs(cmd.Err())
	})
	return cmd
}

// recogniseResult gives a nil queue for any other write.
func (c *interceptor) recogniseResult(key string, values []any) (q *queue.Queue, id string, result []byte) {
	if len(values) != 2 || values[0] != "result" {
		return nil, "", nil
	}
	result, _ = values[1].([]byte)
	for _, q := range c.byActive {
		if id, found := strings.CutPrefix(key, q.AsynqKey("t:")); found {
			return q, id, result
		}
	}
	return nil, "", nil
}
