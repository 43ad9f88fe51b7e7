// Package lanes moves a queue's tasks between asynq's pending list, the lanes
// where they wait for their limits, and asynq's active list.
//
// A worker first claims some tasks, which moves nothing. When it has asked the
// limiter, it commits: each task is started, parked or left. So a task is
// active only once it has been admitted. Times are µs on the shared clock.
package lanes

import (
	"context"
	"embed"
	"net/url"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var recheckScript = queue.NewScript(luaFiles, "recheck")

// Store is the lanes of one queue. It is safe for concurrent use.
type Store struct {
	queue  *queue.Queue
	memory *memory
}

// Of makes no Redis call.
func Of(q *queue.Queue) Store { return Store{queue: q, memory: &memory{}} }

// RoundTrip is the time that recent calls took.
func (s Store) RoundTrip() time.Duration { return s.queue.RoundTrip() }

// Recheck has the sleeping gates of a limit tried again, or all if limit is empty.
// Workers do that with the slots that due gates leave free.
func (s Store) Recheck(ctx context.Context, limit string, now int64) error {
	pattern := "*"
	if limit != "" {
		pattern = url.QueryEscape(limit) + "=*"
	}
	for cursor := "0"; ; {
		next, err := s.queue.Run(ctx, recheckScript, queue.Named("now", now, "cursor", cursor, "pattern", pattern)).Text()
		if cursor = next; err != nil || cursor == "0" {
			return err
		}
	}
}

// WaitingByLimit counts the parked tasks that pass each limit.
func (s Store) WaitingByLimit(ctx context.Context) (map[string]int64, error) {
	counts, err := s.queue.Redis().HGetAll(ctx, s.queue.Key("waiting")).Result()
	waiting := map[string]int64{}
	for escaped, count := range counts {
		limit, _ := url.QueryUnescape(escaped)
		waiting[limit], _ = strconv.ParseInt(count, 10, 64)
	}
	return waiting, err
}
