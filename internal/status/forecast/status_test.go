package forecast_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestOneOfManyTenantsDrainsWithTheLimitThatTheyShare(t *testing.T) {
	t.Parallel()
	s := newRealSite(t, map[string]throttle.Limit{"mail": {Rates: rate(2, time.Second)}, "provider": {Rates: rate(50, time.Second)}},
		worker.Rules{"send": {byTenant, {Limit: "provider"}}})
	s.batch("b", 300*30, func(i int) *asynq.Task { return taskOf("send", payload{Tenant: fmt.Sprint("t", i%300)}) })
	s.work(20)
	s.await("a sure time", func() bool { return s.status().Limits[1].ForecastNote == "" })
	status, err := s.inspector.Status(t.Context(), worker.StatusQuery{Search: "t299"})
	s.check(err)
	key := status.Limits[0].Keys[0]
	if key.Key != "t299" || key.AtLeast {
		t.Errorf("found %+v", key)
	}
	s.wantIn("the tenant's drain", key.ExpectedDrain, status.Now, time.Duration(status.Limits[1].Waiting)*time.Second/50)
	if h := s.wantHolder(status, "rate", "provider", ""); h.Waiting != status.Limits[1].Waiting || status.WaitingForLimits != h.Waiting {
		t.Errorf("the headline has %d tasks, the limit %d and the total %d", h.Waiting, status.Limits[1].Waiting, status.WaitingForLimits)
	}
}

func statusAt(t *testing.T, s sim.Scenario, at time.Duration) (status worker.Status) {
	var err error
	s.Length = at + time.Second
	sim.Run(t, s, sim.Visit{At: at, Do: func(ctx context.Context, f *sim.Fleet) { status, err = f.Inspector().Status(ctx, worker.StatusQuery{}) }})
	if err != nil {
		t.Fatal(err)
	}
	return status
}

func TestTasksThatWaitForSlotsAreCountedAsTheHeadlineSays(t *testing.T) {
	for name, needs := range map[string][]sim.Need{"under a limit": {{Limit: "api"}}, "with no limit": nil} {
		t.Run(name, func(t *testing.T) {
			status := statusAt(t, sim.Scenario{
				Workers: 1, Slots: 20, Limits: map[string]throttle.Limit{"api": {Rates: rate(100, time.Second)}},
				Types: []sim.TaskType{{Name: "call", Needs: needs, Takes: 3 * time.Second}},
				Loads: []sim.Load{{Type: "call", Tenants: sim.Tenants{Count: 1}, Each: 200}},
			}, 4500*time.Millisecond)
			h := status.Holder
			// 16 start at first, and then 19 every 3 s.
			if h == nil || h.Reason != "slots" || h.Waiting != 165 || status.WaitingForSlots != 165 || status.WaitingForLimits != 0 {
				t.Fatalf("the headline is %+v, with %d waiting for slots and %d for limits", h, status.WaitingForSlots, status.WaitingForLimits)
			}
			if said := h.Until.Sub(status.Now); h.AtLeast || !isNear(said, 25500*time.Millisecond) {
				t.Errorf("the last starts in %v: %+v", said, h)
			}
		})
	}
}

func TestParkedTasksThatWaitForSlotsDoNotCountAsWaitingForLimits(t *testing.T) {
	t.Parallel()
	for _, taskType := range []string{"send", "unlimited"} {
		s := newRealSite(t, map[string]throttle.Limit{"mail": {Rates: rate(100, time.Second)}}, perTenant)
		s.batch("b", 200, func(int) *asynq.Task { return taskOf(taskType, payload{Takes: time.Hour}) })
		s.work(20)
		s.await("full slots", func() bool {
			h := s.status().Holder
			return len(s.started()) == 16 && h != nil && h.Reason != "no workers"
		})
		status := s.status()
		if h := s.wantHolder(status, "slots", "", ""); h.Waiting != 184 || status.WaitingForSlots != 184 || status.WaitingForLimits != 0 {
			t.Errorf("%s: the headline is %+v, with %d waiting for slots and %d for limits", taskType, h, status.WaitingForSlots, status.WaitingForLimits)
		}
	}
}

func TestOnePausedTaskIsNamedAndDoesNotHideABacklog(t *testing.T) {
	t.Parallel()
	s := newRealSite(t, map[string]throttle.Limit{"mail": {Rates: rate(10, time.Second)}}, perTenant)
	s.check(s.cfg.Limiter.Pause(t.Context(), "mail", "held", 0))
	s.batch("b", 3001, func(i int) *asynq.Task {
		return taskOf("send", payload{Tenant: map[bool]string{true: "held", false: "busy"}[i == 0]})
	})
	s.work(10)
	s.await("a sure time", func() bool { return !s.status().Limits[0].AtLeast })
	const note = `this leaves out 1 task, as limit mail, key "held", is paused until resumed`
	status := s.status()
	mail, h := status.Limits[0], s.wantHolder(status, "rate", "mail", "busy")
	if h.Waiting != mail.Waiting-1 || h.ForecastNote != note || mail.ForecastNote != note || !mail.ExpectedDrain.Equal(h.Until) {
		t.Errorf("the headline is %+v, and the limit %+v", h, mail.Backlog)
	}
	s.wantIn("the drain", h.Until, status.Now, time.Duration(h.Waiting)*time.Second/10)
	if b := status.Batches[0]; !b.AtLeast || b.ForecastNote != note {
		t.Errorf("the batch, which needs the paused task too, is %+v", b)
	}
}

// costOfAStatus counts what Redis does for one status, the commands of its scripts included.
func (s *site) costOfAStatus() (commands, bytes int) {
	s.status() // scripts are loaded only once
	s.check(s.rdb.ConfigResetStat(s.t.Context()).Err())
	s.status()
	stats := s.rdb.InfoMap(s.t.Context(), "stats").Val()["Stats"]
	commands, err := strconv.Atoi(stats["total_commands_processed"])
	s.check(err)
	bytes, err = strconv.Atoi(stats["total_net_output_bytes"])
	s.check(err)
	s.t.Logf("a status took %d commands, and read %d bytes", commands, bytes)
	return commands, bytes
}

func costed(rule worker.Rule) worker.Rule {
	rule.Cost = func(task *asynq.Task) (int64, error) { return payloadOf(task).Cost, nil }
	rule.Tier = func(*asynq.Task) (string, error) { return "pro", nil }
	return rule
}

func TestAStatusKnowsCostsAndTiersAndReadsNoPayload(t *testing.T) {
	t.Parallel()
	const payloadBytes = 100_000
	s := newRealSite(t, map[string]throttle.Limit{"mail": {
		Rates: rate(10, time.Hour), Tiers: map[string]throttle.Override{"pro": {Rates: []throttle.Rate{{Count: 60, Per: time.Hour, Window: throttle.Bucket, Burst: 10}}}},
	}}, worker.Rules{"send": {costed(byTenant)}})
	s.batch("b", 40, func(i int) *asynq.Task {
		return taskOf("send", payload{Cost: 1 + 8*int64(i%2), Padding: strings.Repeat("x", payloadBytes)})
	})
	if _, bytes := s.costOfAStatus(); bytes >= payloadBytes {
		t.Errorf("%d bytes were read", bytes)
	}
	status := s.status()
	s.wantIn("the drain of 200 tokens", status.Limits[0].ExpectedDrain, status.Now, 190*time.Minute)
}

func TestABacklogWithNoRecordedCostsGivesALowerBound(t *testing.T) {
	t.Parallel()
	s := newRealSite(t, map[string]throttle.Limit{"mail": {Rates: rate(10, time.Hour)}}, worker.Rules{"send": {costed(byTenant)}})
	s.batch("b", 40, func(int) *asynq.Task { return taskOf("send", payload{Cost: 5}) })
	if deleted := s.rdb.Del(t.Context(), "sluice:v1:q:{default}:asks").Val(); deleted != 1 {
		t.Fatal("no costs were kept")
	}
	s.work(10)
	s.await("the reason", func() bool { return strings.Contains(s.status().Limits[0].ForecastNote, "kept no costs") })
	if mail := s.status().Limits[0]; !mail.AtLeast {
		t.Errorf("the limit is %+v", mail.Backlog)
	}
}

func TestAStatusOfAHundredLimitsCostsAFewCommandsForEachRow(t *testing.T) {
	t.Parallel()
	const limits, keys, rows = 100, 30, 100 * 10
	declared, rules := map[string]throttle.Limit{}, worker.Rules{}
	for i := range limits {
		name := fmt.Sprint("api", i)
		declared[name], rules[name] = throttle.Limit{Rates: rate(1, time.Hour)}, []worker.Rule{{Limit: name, Key: byTenant.Key}}
	}
	s := newRealSite(t, declared, rules)
	s.batch("b", limits*keys, func(i int) *asynq.Task {
		return taskOf(fmt.Sprint("api", i%limits), payload{Tenant: fmt.Sprint("t", i/limits)})
	})
	if commands, _ := s.costOfAStatus(); commands > 12*rows {
		t.Errorf("%d commands for %d rows", commands, rows)
	}
}
