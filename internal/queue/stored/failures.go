package stored

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// These bound the cost of a sample, whatever the number and size of the tasks.
const sampleTasks, sampleBytes = 400, 2 << 20

// SampleFailures counts the failures of each queue, and reads some: the latest
// that failed, and those that will be retried first. The queues share one Redis client.
func SampleFailures(ctx context.Context, queues []*queue.Queue) ([]Counts, []Task, error) {
	if len(queues) == 0 {
		return nil, nil, nil
	}
	rdb := queues[0].Redis()
	counts, err := Count(ctx, queues)
	if err != nil {
		return nil, nil, err
	}
	sample, err := pickFailures(ctx, rdb, queues, counts)
	if err == nil {
		sample, err = withinBytes(ctx, rdb, sample)
	}
	if err != nil {
		return nil, nil, err
	}
	tasks, err := read(ctx, rdb, sample, anyTask)
	return counts, tasks, err
}

// pickFailures takes from each set in turn, so that any start of the sample covers them evenly.
func pickFailures(ctx context.Context, rdb redis.UniversalClient, queues []*queue.Queue, counts []Counts) ([]Ref, error) {
	var sets int64
	for _, count := range counts {
		sets += min(count.Retrying, 1) + min(count.Failed+count.Expired, 1)
	}
	share := max(sampleTasks/max(sets, 1), 1)
	pipe, owners, lists := rdb.Pipeline(), []*queue.Queue{}, []*redis.StringSliceCmd{}
	for i, q := range queues {
		if counts[i].Retrying > 0 {
			owners, lists = append(owners, q), append(lists, pipe.ZRange(ctx, q.AsynqKey("retry"), 0, share-1))
		}
		if counts[i].Failed+counts[i].Expired > 0 {
			owners, lists = append(owners, q), append(lists, pipe.ZRevRange(ctx, q.AsynqKey("archived"), 0, share-1))
		}
	}
	_, err := pipe.Exec(ctx)
	var sample []Ref
	for rank := range int(share) {
		for i, list := range lists {
			if rank < len(list.Val()) {
				sample = append(sample, Ref{Queue: owners[i], ID: list.Val()[rank]})
			}
		}
	}
	return sample, err
}

// withinBytes gives the start of a sample, up to the task that reaches sampleBytes.
func withinBytes(ctx context.Context, rdb redis.UniversalClient, sample []Ref) ([]Ref, error) {
	pipe, sizes := rdb.Pipeline(), make([][]*redis.IntCmd, len(sample))
	for i, ref := range sample {
		sizes[i] = append(sizes[i], pipe.HStrLen(ctx, ref.key(), "msg"))
		if id, index, inBatch := ref.batch(); inBatch {
			sizes[i] = append(sizes[i], pipe.HStrLen(ctx, ref.Queue.Key("batch-messages:"+id), index))
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	var bytes int64
	for i := range sample {
		for _, size := range sizes[i] {
			bytes += size.Val()
		}
		if bytes >= sampleBytes {
			return sample[:i+1], nil
		}
	}
	return sample, nil
}
