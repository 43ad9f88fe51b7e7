package admit

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
)

// distance adds a round trip to each batch of scripts. A new connection costs nothing.
type distance time.Duration

func (distance) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (distance) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (d distance) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "evalsha" {
			time.Sleep(time.Duration(d))
		}
		return next(ctx, cmds)
	}
}

// admitStacked admits a task under two keys of which one is tight, and tells how long that took.
func admitStacked(t *testing.T, l *Limiter, trip time.Duration) (*Admission, time.Duration) {
	for i := range 8 { // for the limiter to learn the distance
		admits(t, l, strconv.Itoa(i))
	}
	shared, began := limit.Need{Limit: "api", Key: "shared"}, time.Now()
	verdict := l.AdmitBatch(t.Context(), Batch{
		Tasks: []TaskNeeds{{Needs: []limit.Need{{Limit: "api", Key: "tenant"}, shared}}}, Party: "workers", Tight: shared, StartDelay: trip,
	})[0]
	if verdict.Admission == nil {
		t.Fatalf("the task was not admitted: %+v", verdict)
	}
	return verdict.Admission, time.Since(began)
}

func TestATightKeyIsAskedBeforeTheOthers(t *testing.T) {
	const trip = 20 * time.Millisecond
	inSimulatedTime(t, sliding(10, time.Second), func(t *testing.T, l *Limiter) {
		if _, took := admitStacked(t, l, trip); took/trip != 2 {
			t.Errorf("the admission took %v, want two round trips of %v", took, trip)
		}
	}, distance(trip))
}

func TestATaskThatStartsALittleLateNeedsNoNewTokens(t *testing.T) {
	const trip = 40 * time.Millisecond
	for name, tt := range map[string]struct {
		startsAfter  time.Duration
		wantExchange bool
	}{
		"a fifth of a round trip late": {trip + trip/5, false},
		"half a round trip late":       {trip + trip/2, true},
	} {
		t.Run(name, func(t *testing.T) {
			inSimulatedTime(t, sliding(10, time.Second), func(t *testing.T, l *Limiter) {
				admission, _ := admitStacked(t, l, trip)
				time.Sleep(tt.startsAfter)
				began := time.Now()
				if refusal, err := admission.Start(t.Context()); refusal.Refused() || err != nil {
					t.Fatal(refusal, err)
				}
				if took := time.Since(began); (took > 0) != tt.wantExchange {
					t.Errorf("the start took %v", took)
				}
			}, distance(trip))
		})
	}
}
