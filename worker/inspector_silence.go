package worker

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

// asynqReportLasts is how long asynq keeps what a server reports of itself: two heartbeats.
const asynqReportLasts = 10 * time.Second

// silentSince gives the last report of the server that most recently fell silent, or zero if none has.
// asynq lists each server by when its report lapses, and takes it off the list when it shuts down.
func (s *snapshot) silentSince(ctx context.Context) (time.Time, error) {
	lapsed, err := s.rdb.ZRevRangeByScoreWithScores(ctx, queue.ServersKey,
		&redis.ZRangeBy{Min: "-inf", Max: strconv.FormatInt(s.now.Unix(), 10), Count: 1}).Result()
	if err != nil {
		return time.Time{}, fmt.Errorf("list the workers: %w", err)
	}
	if len(lapsed) == 0 {
		return time.Time{}, nil
	}
	return time.Unix(int64(lapsed[0].Score), 0).Add(-asynqReportLasts), nil
}
