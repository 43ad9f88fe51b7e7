package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/queue"
)

const (
	// asynqReportLasts is how long asynq keeps the state that a server reports: two heartbeats.
	asynqReportLasts = 10 * time.Second
	// serversChecked bounds the look for a silent server. Those that were killed stay listed.
	serversChecked = 256
)

// silentSince gives when the latest server with no state was last heard from, or zero if all have one.
// asynq lists each server by when its state lapses, and takes it off the list when it shuts down.
func (s *snapshot) silentSince(ctx context.Context) (time.Time, error) {
	listed, err := s.rdb.ZRevRangeWithScores(ctx, queue.ServersKey, 0, serversChecked-1).Result()
	if err != nil {
		return time.Time{}, fmt.Errorf("list the workers: %w", err)
	}
	pipe, states := s.rdb.Pipeline(), make([]*redis.IntCmd, len(listed))
	for i, server := range listed {
		states[i] = pipe.Exists(ctx, fmt.Sprint(server.Member))
	}
	_, _ = pipe.Exec(ctx) // a state on a node that is away counts as missing
	for i, server := range listed {
		if states[i].Val() == 0 {
			return time.Unix(int64(server.Score), 0).Add(-asynqReportLasts), nil
		}
	}
	return time.Time{}, nil
}
