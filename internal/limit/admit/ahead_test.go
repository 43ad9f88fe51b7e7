package admit

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

var oneCall = []limit.Need{{Limit: "api"}}

// admitTasks asks for tasks that need so long to start, which makes it look about four times as far ahead.
func admitTasks(t *testing.T, l *Limiter, count int, startDelay time.Duration) []Verdict {
	return l.AdmitBatch(t.Context(), Batch{
		Tasks: slices.Repeat([]TaskNeeds{{Needs: oneCall}}, count), Party: "workers", Tight: oneCall[0], StartDelay: startDelay,
	})
}

func mustTake(t *testing.T, l *Limiter) *Admission {
	t.Helper()
	a, refusal, err := l.Take(t.Context(), oneCall)
	if !a.Admitted() {
		t.Fatalf("the call was not admitted: %+v, %v", refusal, err)
	}
	return &a
}

func TestATakeAheadWhoseReplyIsLostHoldsNoSlot(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		var armed atomic.Bool
		spec := withSlots(specOf(sliding(1, 100*ms)), 1)
		l := limiterAway(t, redistest.Simulated(t), ms, 0, spec, resender{picks: func() bool { return armed.Swap(false) }})
		mustTake(t, l).Done()
		armed.Store(true)
		if v := admitTasks(t, l, 1, 50*ms)[0]; v.Admission != nil {
			t.Fatal("the call that was sent twice was admitted, so this shows nothing")
		}
		time.Sleep(300 * ms)
		mustTake(t, l).Done()
	})
}

func TestAChargePastABurstOfOneHoldsTheNextCall(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const gap, realCost = 20 * ms, 5
		l := limiterAway(t, redistest.Simulated(t), ms, 0, specOf(bucket(1, gap, 1)))
		first := admitTasks(t, l, 1, 50*ms)[0].Admission
		if _, err := first.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		if err := first.Settle(t.Context(), "api", realCost); err != nil {
			t.Fatal(err)
		}
		next := admitTasks(t, l, 1, 50*ms)[0].Admission
		if refusal, err := next.Start(t.Context()); refusal.Refused() || err != nil {
			t.Fatal(refusal, err)
		}
		if waited := time.Since(began); waited < realCost*gap {
			t.Errorf("the next call started after %s, before the %d tokens of the first had drained", waited, realCost)
		}
	})
}

func TestALateCallDoesNotStartBesideOneThatTookItsPlaceAhead(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const period = 100 * ms
		store, spec := redistest.Simulated(t), specOf(sliding(1, period))
		late := mustTake(t, limiterAway(t, store, ms, 0, spec))
		ahead := admitTasks(t, limiterAway(t, store, ms, 0, spec), 1, 50*ms)[0].Admission
		aheadAt := time.Now().Add(ahead.OpensIn())
		time.Sleep(period / 2)
		if refusal, err := late.Start(t.Context()); refusal.Refused() || err != nil {
			t.Fatal(refusal, err)
		}
		if apart := time.Since(aheadAt).Abs(); apart < period {
			t.Errorf("the two calls start %s apart", apart)
		}
	})
}

func TestARefundLeavesNoGapInAnotherVersionsWindow(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		store := redistest.Simulated(t)
		hourly := limiterAway(t, store, ms, 0, specOf(sliding(10, time.Hour)))
		quick := limiterAway(t, store, ms, 0, specOf(sliding(1, 100*ms)))
		mustTake(t, quick)
		mustTake(t, hourly)
		ahead := admitTasks(t, quick, 1, 50*ms)[0].Admission
		if ahead.OpensIn() == 0 {
			t.Fatal("the token was not taken ahead")
		}
		time.Sleep(400 * ms)
		lastAt := time.Now()
		mustTake(t, quick)
		ahead.Cancel()
		time.Sleep(time.Second)
		reading, err := hourly.ReadKey(t.Context(), oneCall[0])
		if err != nil {
			t.Fatal(err)
		}
		epochs := reading.Outlooks()[0].Epochs
		if counted := time.UnixMicro(epochs[len(epochs)-1].Ends).Sub(lastAt); reading.Used[0] != 3 || counted < time.Hour {
			t.Errorf("%d of 3 calls count, the last for %s", reading.Used[0], counted)
		}
	})
}

// takeAheadUnderAReserve fills what a reserve of 2 leaves of 10 a second, and takes as much again ahead. It gives the first call.
func takeAheadUnderAReserve(t *testing.T) (*Limiter, *Admission) {
	l := limiterAway(t, redistest.Simulated(t), ms, 0, specOf(sliding(10, time.Second)).WithReserve(0.2))
	first := mustTake(t, l)
	for range 7 {
		mustTake(t, l)
	}
	time.Sleep(900 * ms)
	if last := admitTasks(t, l, 8, 50*ms)[7].Admission; last.OpensIn() == 0 {
		t.Fatal("the tokens were not taken ahead")
	}
	return l, first
}

func countUrgentTakes(t *testing.T, l *Limiter) (admitted int) {
	for range 5 {
		if a, _, _ := l.Take(t.Context(), []limit.Need{{Limit: "api", Urgent: true}}); a.Admitted() {
			admitted++
		}
	}
	return admitted
}

func TestTokensTakenAheadLeaveUrgentCallsExactlyTheirReserve(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		l, _ := takeAheadUnderAReserve(t)
		if got := countUrgentTakes(t, l); got != 2 {
			t.Errorf("%d urgent calls were admitted, want 2", got)
		}
	})
}

func TestTokensTakenAheadHideNoChargeFromUrgentCalls(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		l, first := takeAheadUnderAReserve(t)
		if err := first.Settle(t.Context(), "api", 2); err != nil {
			t.Fatal(err)
		}
		if got := countUrgentTakes(t, l); got != 1 {
			t.Errorf("%d urgent calls were admitted beside 9 tokens of 10, want 1", got)
		}
	})
}

func TestNoTokenIsTakenAheadOfAnUrgentTaskThatCameAfterTheLastOne(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		l := limiterAway(t, redistest.Simulated(t), ms, 0, specOf(sliding(1, time.Second)))
		urgent := Batch{Tasks: []TaskNeeds{{Needs: oneCall, Place: l.Now().UnixMicro()}}, Party: "alerts", Urgent: true}
		if first, second := l.AdmitBatch(t.Context(), urgent)[0], l.AdmitBatch(t.Context(), urgent)[0]; first.Admission == nil || second.Admission != nil {
			t.Fatalf("want one urgent task admitted and one refused, got %+v and %+v", first, second)
		}
		time.Sleep(900 * ms)
		if admitTasks(t, l, 1, 50*ms)[0].Admission != nil {
			t.Error("an ordinary task took the token that the urgent one waits for")
		}
	})
}

// lateReply holds back the reply to one take, and does something meanwhile.
type lateReply struct {
	distance
	meanwhile *atomic.Pointer[func()]
}

func (l lateReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if strings.Contains(cmds[0].String(), "callId") {
			if act := l.meanwhile.Swap(nil); act != nil {
				(*act)()
			}
		}
		return err
	}
}

func TestATakeWhoseReplyIsLateDoesNotWaitForAnotherToken(t *testing.T) {
	redistest.InBubble(t, func(t *testing.T) {
		const period, delay = 200 * ms, 100 * ms
		store, spec := redistest.Simulated(t), specOf(sliding(1, period))
		other, late := limiterAway(t, store, ms, 0, spec), lateReply{meanwhile: new(atomic.Pointer[func()])}
		l := limiterAway(t, store, ms, 0, spec, late)
		mustTake(t, l)
		time.Sleep(2 * period)
		late.meanwhile.Store(new(func() {
			time.Sleep(delay)
			if admitTasks(t, other, 1, 50*ms)[0].Admission == nil {
				t.Error("no token was taken ahead")
			}
		}))
		began := time.Now()
		if _, _, err := l.Take(t.Context(), oneCall); err != nil || time.Since(began) > delay+20*ms {
			t.Errorf("Take took %s and gave the error %v, after a reply that was %s late", time.Since(began), err, delay)
		}
	})
}
