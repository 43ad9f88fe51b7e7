package stored

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// Counts are one queue's tasks by their state. Failed includes Unknown, and MergedToday goes by the day in UTC.
type Counts struct{ Pending, Retrying, Failed, Expired, MergedToday int64 }

// Count takes at least one queue. They share a Redis client.
func Count(ctx context.Context, queues []*queue.Queue) ([]Counts, error) {
	const mostChecked = 200
	type replies struct {
		pending, retrying, archived, expired *redis.IntCmd
		sample                               *redis.ZSliceCmd
		merged                               *redis.SliceCmd
	}
	pipe, read := queues[0].Redis().Pipeline(), make([]replies, len(queues))
	for i, q := range queues {
		read[i] = replies{
			pending: pipe.LLen(ctx, q.AsynqKey("pending")), retrying: pipe.ZCard(ctx, q.AsynqKey("retry")),
			archived: pipe.ZCard(ctx, q.AsynqKey("archived")), expired: pipe.ZCard(ctx, q.Key("expired")),
			sample: pipe.ZRandMemberWithScores(ctx, q.Key("expired"), mostChecked),
			merged: pipe.MGet(ctx, q.Key("merged:"+time.Now().UTC().Format(time.DateOnly))),
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	counts := make([]Counts, len(queues))
	for i, r := range read {
		expired, err := stillArchived(ctx, queues[i], r.expired.Val(), r.sample.Val())
		if err != nil {
			return nil, err
		}
		expired = min(expired, r.archived.Val())
		text, _ := r.merged.Val()[0].(string)
		merged, _ := strconv.ParseInt(text, 10, 64) // there is none before the day's first merge
		counts[i] = Counts{Pending: r.pending.Val(), Retrying: r.retrying.Val(), Failed: r.archived.Val() - expired, Expired: expired, MergedToday: merged}
	}
	return counts, nil
}

// stillArchived corrects the count of expired tasks by a sample of them. asynq's own
// Inspector takes tasks out of the archive alone, and failures must not hide behind those.
func stillArchived(ctx context.Context, q *queue.Queue, expired int64, sample []redis.Z) (int64, error) {
	if len(sample) == 0 {
		return 0, nil
	}
	ids := make([]string, len(sample))
	for i, z := range sample {
		ids[i], _ = z.Member.(string)
	}
	scores, err := q.Redis().ZMScore(ctx, q.AsynqKey("archived"), ids...).Result()
	var found int64
	for i, score := range scores {
		if score == sample[i].Score {
			found++
		}
	}
	return expired * found / int64(len(sample)), err
}
