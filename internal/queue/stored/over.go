package stored

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// AreOver tells of each task whether it has ended or is gone. Unless one is gone, it takes three commands.
func AreOver(ctx context.Context, q *queue.Queue, ids []string) ([]bool, error) {
	hashes := make([]string, len(ids))
	for i, id := range ids {
		hashes[i] = Ref{q, id}.key()
	}
	pipe := q.Redis().Pipeline()
	completed, archived := pipe.ZMScore(ctx, q.AsynqKey("completed"), ids...), pipe.ZMScore(ctx, q.AsynqKey("archived"), ids...)
	existing := pipe.Exists(ctx, hashes...)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	exists := make([]*redis.IntCmd, len(ids))
	if existing.Val() < int64(len(ids)) {
		for i, hash := range hashes {
			exists[i] = pipe.Exists(ctx, hash)
		}
	}
	_, err := pipe.Exec(ctx)
	over := make([]bool, len(ids))
	for i := range ids {
		over[i] = completed.Val()[i] != 0 || archived.Val()[i] != 0 || exists[i] != nil && exists[i].Val() == 0
	}
	return over, err
}
