package activity

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/keys"
)

// reportingLag is how long it takes until every worker has reported a second.
const reportingLag = flushEvery + 1200*time.Millisecond

// Reader reads what the fleet's recorders wrote.
type Reader struct {
	rdb   redis.UniversalClient
	space keys.Space
}

// NewReader makes no Redis call.
func NewReader(rdb redis.UniversalClient, space keys.Space) Reader {
	return Reader{rdb: rdb, space: space}
}

// History is a limit's recent past, with one entry for each second.
type History struct {
	// Start is the Unix time of the first entry.
	Start    int64   `json:"start"`
	Admitted []int64 `json:"admitted"`
	// Waiting is -1 for a second in which the backlog was not sampled.
	Waiting []int64 `json:"waiting"`
}

// History covers the Span up to the last second that all workers have reported.
func (r Reader) History(ctx context.Context, limit string, now time.Time) (History, error) {
	const seconds = int64(Span / time.Second)
	start := now.Add(-reportingLag).Unix() - seconds + 1
	minutes := map[int64]*redis.MapStringStringCmd{}
	pipe := r.rdb.Pipeline()
	for second := start - start%60; second < start+seconds; second += 60 {
		minutes[second/60] = pipe.HGetAll(ctx, historyKey(r.space, limit, second))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return History{}, fmt.Errorf("read the history of limit %q: %w", limit, err)
	}
	history := History{Start: start}
	for second := start; second < start+seconds; second++ {
		fields := minutes[second/60].Val()
		history.Admitted = append(history.Admitted, numberOr(fields[admittedField(second)], 0))
		history.Waiting = append(history.Waiting, numberOr(fields[waitingField(second)], -1))
	}
	return history, nil
}

func numberOr(field string, missing int64) int64 {
	if n, err := strconv.ParseInt(field, 10, 64); err == nil {
		return n
	}
	return missing
}

// Busiest lists the keys of a limit that were admitted in this minute or the
// last, highest cost first.
func (r Reader) Busiest(ctx context.Context, limit string, now time.Time) ([]string, error) {
	pipe := r.rdb.Pipeline()
	this := pipe.ZRangeWithScores(ctx, busiestKey(r.space, limit, now.Unix()), 0, MaxKeys)
	last := pipe.ZRangeWithScores(ctx, busiestKey(r.space, limit, now.Unix()-60), 0, MaxKeys)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("read the busiest keys of limit %q: %w", limit, err)
	}
	costs := map[string]float64{}
	for _, entry := range slices.Concat(this.Val(), last.Val()) {
		costs[fmt.Sprint(entry.Member)] += entry.Score
	}
	return slices.SortedFunc(maps.Keys(costs), func(a, b string) int {
		return cmp.Or(cmp.Compare(costs[b], costs[a]), cmp.Compare(a, b))
	}), nil
}
