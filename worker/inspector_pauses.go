package worker

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/throttle"
)

// addPauses counts all pauses, and puts first those of the listed keys that the limiter's short list left out.
func (s *snapshot) addPauses(ctx context.Context, status *Status) error {
	index := admit.Of(s.cfg.Limiter).Space().Global("pauses")
	afterNow := "(" + strconv.FormatInt(s.now.UnixMicro(), 10)
	total, err := admit.Of(s.cfg.Limiter).Redis().ZCount(ctx, index, afterNow, "+inf").Result()
	if err != nil {
		return fmt.Errorf("count the pauses: %w", err)
	}
	type subject struct{ limit, key string }
	listed := map[subject]bool{}
	for _, pause := range status.Pauses {
		listed[subject{pause.Limit, pause.Key}] = true
		if pause.Cause == throttle.ReasonOperator {
			total++
		}
	}
	leftOut := []throttle.Pause{}
	for _, l := range status.Limits {
		for _, key := range l.Keys {
			if key.Pause != nil && key.Pause.Cause == throttle.ReasonPushback && !listed[subject{l.Name, key.Key}] {
				leftOut = append(leftOut, *key.Pause)
			}
		}
	}
	status.Pauses = append(leftOut, status.Pauses...)
	status.PauseCount = max(total, int64(len(status.Pauses)))
	return nil
}
