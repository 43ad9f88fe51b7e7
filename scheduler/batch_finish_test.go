package scheduler_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

func expectFinish(t *testing.T, info scheduler.BatchInfo, want time.Duration) {
	t.Helper()
	if got := time.Until(info.ExpectedFinish); (got - want).Abs() > want/20 {
		t.Errorf("batch %s: expected to take %v, want %v", info.ID, got, want)
	}
}

func TestExpectedFinishFollowsTheLimits(t *testing.T) {
	s := newSite(t, "10/h")
	s.limits["provider"] = throttle.Limit{Rates: []throttle.Rate{{Count: 100, Per: time.Hour}}}
	s.rules["mail"] = append(s.rules["mail"], scheduler.Rule{Limit: "provider", Cost: func(*asynq.Task) (int64, error) { return 2, nil }})
	client := s.client()
	enqueue := func(id, queue string, count, tenants int) scheduler.BatchInfo {
		return must(client.EnqueueBatch(t.Context(), scheduler.Batch{
			ID: id, Options: []asynq.Option{asynq.Queue(queue)},
			Tasks: generate(count, func(index int) (*asynq.Task, error) { return mail(fmt.Sprint(index%tenants), index), nil }),
		}))
	}
	expectFinish(t, enqueue("one tenant", "a", 100, 1), 9*time.Hour)
	expectFinish(t, enqueue("behind it", "a", 50, 1), 14*time.Hour)
	expectFinish(t, must(client.Batch(t.Context(), "one tenant")), 9*time.Hour)
	expectFinish(t, enqueue("many tenants", "b", 600, 60), 14*time.Hour)

	limiter := s.limiter(s.connect())
	s.check(limiter.Pause(t.Context(), "provider", "", 0))
	s.await("the pause to show", func() bool { return must(client.Batch(t.Context(), "one tenant")).ExpectedFinish.IsZero() })
}

func TestExpectedFinishWithNoLimitsFollowsThePace(t *testing.T) {
	onSimulatedSite(t, "1/h", func(t *testing.T, s *site) {
		client := s.client()
		info := must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: generate(400, func(int) (*asynq.Task, error) {
			return asynq.NewTask("unlimited", nil), nil
		})}))
		if !info.ExpectedFinish.IsZero() {
			t.Errorf("nothing has run, yet the finish is %v", info.ExpectedFinish)
		}
		s.work(func(string) error { time.Sleep(100 * time.Millisecond); return nil })
		s.await("a run time", func() bool { info = must(client.Batch(t.Context(), "b")); return !info.ExpectedFinish.IsZero() })
		// Eight slots cannot be faster than this, and the pace so far includes every delay.
		least, most := time.Duration(info.Waiting)*100*time.Millisecond/8, time.Since(info.Created)*time.Duration(info.Waiting)/time.Duration(info.Done)
		if left := time.Until(info.ExpectedFinish); left < least/2 || left > most+time.Second {
			t.Errorf("%v left, want %v to %v: %+v", left, least, most, info)
		}
	})
}
