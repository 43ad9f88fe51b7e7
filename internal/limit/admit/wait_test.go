package admit

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// slowLiveChanges delays the reading of live changes, as having to connect does.
type slowLiveChanges struct{ distance }

func (s slowLiveChanges) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.Contains(cmds[0].String(), ":live ") {
			return s.distance.ProcessPipelineHook(next)(ctx, cmds)
		}
		return next(ctx, cmds)
	}
}

func TestAWaiterThatHasSleptIsNotLateForItsToken(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const trip, period = 20 * ms, time.Second
		l := limiterAway(t, redistest.Simulated(t), trip, 0, specOf(sliding(1, period)), slowLiveChanges{distance(3 * trip)})
		var last time.Time
		for i := range 6 {
			if a, refusal, err := l.Wait(t.Context(), oneCall, time.Time{}); !a.Admitted() {
				t.Fatal(refusal, err)
			}
			if lost := time.Since(last) - period; i > 2 && lost > trip/2 {
				t.Errorf("call %d came %s after its token could have opened", i, lost)
			}
			last = time.Now()
		}
	})
}
