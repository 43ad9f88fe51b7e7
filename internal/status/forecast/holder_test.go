package forecast_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var perTenant = worker.Rules{"send": {byTenant}}

func (s *site) wantHolder(status worker.Status, reason, limit, key string) worker.Holder {
	s.t.Helper()
	if h := status.Holder; h == nil || h.Reason != reason || h.Limit != limit || h.Key != key || h.Waiting == 0 {
		s.t.Fatalf("the holder is %+v, want %q at %q, key %q", h, reason, limit, key)
	}
	return *status.Holder
}

func (s *site) wantIn(what string, at, now time.Time, want time.Duration) {
	s.t.Helper()
	if got := at.Sub(now); (got - want).Abs() > max(want/10, 2*time.Second) {
		s.t.Errorf("%s is in %v, want %v", what, got, want)
	}
}

func TestOneSlowKeyAmongBusierOnesSetsTheLimitsTime(t *testing.T) {
	t.Parallel()
	// With 400 keys, not all are read.
	for keys, each := range map[int]int{10: 30, 300: 21} {
		s := newRealSite(t, map[string]throttle.Limit{"mail": {
			Rates: rate(5, time.Second), Overrides: map[string]throttle.Override{"slow": {Rates: rate(1, time.Minute)}},
		}}, perTenant)
		s.batch("fast", keys*each, func(i int) *asynq.Task { return taskOf("send", payload{Tenant: fmt.Sprint("t", i%keys)}) })
		s.batch("slow", 20, func(int) *asynq.Task { return taskOf("send", payload{Tenant: "slow"}) })
		status := s.status()
		s.wantIn("with no worker, the drain", status.Limits[0].ExpectedDrain, status.Now, 19*time.Minute)
		if h := s.wantHolder(status, "no workers", "", ""); !h.AtLeast || h.Waiting != int64(s.total) {
			t.Errorf("the holder is %+v", h)
		}

		s.work(10)
		var first time.Time
		s.await("the slow key's first task, and a run time", func() bool {
			for _, st := range s.started() {
				if st.tenant == "slow" {
					first = st.at
				}
			}
			status = s.status()
			return !first.IsZero() && !status.Limits[0].AtLeast
		})
		drain := status.Limits[0].ExpectedDrain
		s.wantIn("the drain", drain, first, 19*time.Minute)
		if h := s.wantHolder(status, "rate", "mail", "slow"); !h.Until.Equal(drain) || !status.Batches[0].ExpectedFinish.Equal(drain) {
			t.Errorf("the same tasks end at %v for the limit, %v for the holder and %v for the batch", drain, h.Until, status.Batches[0].ExpectedFinish)
		}
		task, err := s.inspector.Task(t.Context(), scheduler.BatchTaskID("slow", 19))
		s.check(err)
		batch, err := s.client.Batch(t.Context(), "slow")
		s.check(err)
		if task.ExpectedStart.Sub(drain).Abs() > time.Second || batch.ExpectedFinish.Sub(drain).Abs() > time.Second {
			t.Errorf("the limit drains at %v, its last task starts at %v and its batch at %v", drain, task.ExpectedStart, batch.ExpectedFinish)
		}
	}
}

func TestSlotsThatNeverComeFreeGiveNoTime(t *testing.T) {
	t.Parallel()
	s := newRealSite(t, map[string]throttle.Limit{"mail": {Rates: rate(1000, time.Second)}}, perTenant)
	s.batch("b", 10, func(int) *asynq.Task { return taskOf("send", payload{Tenant: "acme", Takes: time.Hour}) })
	s.work(2)
	s.await("full slots", func() bool {
		h := s.status().Holder
		return len(s.started()) == 2 && h != nil && h.Reason != "no workers"
	})
	status := s.status()
	if h := s.wantHolder(status, "slots", "", ""); h.Waiting != 8 || !h.Until.IsZero() || !strings.Contains(h.ForecastNote, "how long tasks run") {
		t.Errorf("the holder is %+v", h)
	}
	if b := status.Batches[0]; !b.ExpectedFinish.IsZero() || b.ForecastNote != status.Holder.ForecastNote {
		t.Errorf("the batch is %+v", b)
	}
}

func TestWhatHasNoEndGivesNoTimeAndSaysWhy(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		stop   func(*site) error
		holder worker.Holder
	}{
		"key": {
			func(s *site) error { return s.cfg.Limiter.Pause(s.t.Context(), "mail", "t0", 0) },
			worker.Holder{Reason: "pause", Limit: "mail", Key: "t0", Waiting: 5, ForecastNote: `limit mail, key "t0", is paused until resumed`},
		},
		"limit": {
			func(s *site) error { return s.cfg.Limiter.Pause(s.t.Context(), "mail", "", 0) },
			worker.Holder{Reason: "pause", Limit: "mail", Waiting: 10, ForecastNote: "limit mail is paused until resumed"},
		},
		"queue": {
			func(s *site) error { return asynq.NewInspectorFromRedisClient(s.rdb).PauseQueue("default") },
			worker.Holder{Reason: "queue paused", Waiting: 10, ForecastNote: `queue "default" is paused`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, map[string]throttle.Limit{"mail": {Rates: rate(1, time.Hour)}}, perTenant)
			s.batch("b", 10, func(i int) *asynq.Task { return taskOf("send", payload{Tenant: fmt.Sprint("t", i%2)}) })
			s.check(tt.stop(s))
			if h := s.status().Holder; h == nil || *h != tt.holder {
				t.Errorf("the holder is %+v, want %+v", h, tt.holder)
			}
			task, err := s.inspector.Task(t.Context(), scheduler.BatchTaskID("b", 0))
			if err != nil || !task.ExpectedStart.IsZero() || task.ForecastNote != tt.holder.ForecastNote {
				t.Errorf("the task is %+v, %v", task, err)
			}
			if mail := s.status().Limits[0]; !mail.ExpectedDrain.IsZero() || mail.ForecastNote != tt.holder.ForecastNote {
				t.Errorf("the limit is %+v", mail.Backlog)
			}
			if b, err := s.client.Batch(t.Context(), "b"); err != nil || !b.ExpectedFinish.IsZero() || b.ForecastNote != tt.holder.ForecastNote {
				t.Errorf("the batch is %+v, %v", b, err)
			}
		})
	}
}

func TestABatchDoesNotFinishBeforeItsRetries(t *testing.T) {
	t.Parallel()
	s := newSite(t, map[string]throttle.Limit{"mail": {Rates: rate(100, time.Second)}}, perTenant)
	s.refuse = func(context.Context) error { return context.Canceled }
	s.batch("b", 1, func(int) *asynq.Task { return taskOf("send", payload{Tenant: "acme"}) })
	s.work(1)
	var status worker.Status
	s.await("a retry", func() bool { return s.status().Queues[0].Retrying == 1 })
	if status = s.status(); !status.Batches[0].AtLeast || status.Batches[0].ExpectedFinish.Sub(status.Now) < 5*time.Second {
		t.Errorf("the batch is %+v at %v", status.Batches[0], status.Now)
	}
}
