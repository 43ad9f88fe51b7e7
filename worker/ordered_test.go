package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func TestOrderHoldsWhateverBecomesOfTheFirstTask(t *testing.T) {
	again := []string{"a x 1", "a x 1", "a x 2", "a x 3"}
	for name, c := range map[string]struct {
		first func(context.Context) error
		want  []string
	}{
		"a retry":           {func(context.Context) error { return errors.New("failed") }, again},
		"a panic":           {func(context.Context) error { panic("failed") }, again},
		"pushback":          {func(ctx context.Context) error { return worker.Pushback(ctx, "", 3*time.Second) }, again},
		"a snooze":          {func(context.Context) error { return worker.Snooze(3 * time.Second) }, again},
		"it fails for good": {func(context.Context) error { return asynq.SkipRetry }, again[1:]},
		"it is revoked":     {func(context.Context) error { return asynq.RevokeTask }, again[1:]},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newPolicyFleet(t, perSecond(100), worker.Policy{Ordered: word(1)})
			f.work = func(ctx context.Context, payload string, run int) error {
				if payload == "a x 1" && run == 1 {
					return c.first(ctx)
				}
				return nil
			}
			f.add("a x 1", "a x 2", "a x 3", "b y 1", "b y 2")
			f.start()
			f.start()
			time.Sleep(time.Second)
			f.wantStarts("b", "b y 1", "b y 2")
			if len(c.want) == 3 { // the next goes at once
				f.wantStarts("a", c.want...)
			}
			f.settle()
			f.wantStarts("a", c.want...)
		})
	}
}

func TestOrderHoldsThroughAWorkersDeath(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Ordered: word(1)})
		f.work = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		server, limiter, link := f.startFarAway()
		f.add("a x 1", "a x 2", "a x 3")
		f.started(2)
		link.isCut.Store(true)
		server.Shutdown()
		limiter.Close()
		f.start()
		f.settle()
		f.wantStarts("", "a x 1", "a x 2", "a x 2", "a x 3")
	})
}

func TestASequenceGoesOnAfterItsFirstTaskIsDeletedFromOutside(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Ordered: word(1)})
		f.work = func(_ context.Context, payload string, _ int) error {
			if payload == "a x 1" {
				return worker.Snooze(time.Hour)
			}
			return nil
		}
		f.start()
		ids := f.add("a x 1", "a x 2", "a x 3", "a x 4")
		time.Sleep(time.Second)
		f.check(f.inspector.RunTask("default", ids[3]))
		f.check(f.inspector.DeleteTask("default", ids[1]))
		time.Sleep(time.Second)
		f.wantStarts("", "a x 1")
		f.check(f.inspector.DeleteTask("default", ids[0]))
		time.Sleep(8 * time.Second)
		f.wantStarts("", "a x 1", "a x 3", "a x 4")
	})
}

func TestAnExpiredTaskLetsTheNextGo(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Ordered: word(1), Expire: 10 * time.Second})
		f.work = func(_ context.Context, payload string, _ int) error {
			if payload == "a x 1" {
				return worker.Snooze(time.Hour)
			}
			return nil
		}
		f.start()
		f.add("a x 1", "a x 2")
		time.Sleep(5 * time.Second)
		f.add("a x 3")
		f.settle()
		if got := f.startsWith(""); got[len(got)-1] != "a x 3" || f.expiredCount()+len(got) != 4 {
			t.Errorf("started %q and expired %q, want the first to do both and the last to run", got, f.expired)
		}
	})
}

func TestSequencesRunSideBySideAndEachOneAtATime(t *testing.T) {
	for name, isLimited := range map[string]bool{"limited": true, "unlimited": false} {
		runSimulated(t, name, func(t *testing.T) {
			const sequences, each, work = 10, 20, 100 * time.Millisecond
			f := newPolicyFleet(t, perSecond(1000), worker.Policy{Ordered: word(1)})
			if !isLimited {
				f.rules["call"] = nil
			}
			var running sync.Map
			f.work = func(_ context.Context, payload string, _ int) error {
				sequence := strings.Fields(payload)[1]
				if other, isTaken := running.LoadOrStore(sequence, payload); isTaken {
					t.Errorf("%q began while %q ran", payload, other)
				}
				time.Sleep(work)
				running.Delete(sequence)
				return nil
			}
			for range 4 {
				f.start()
			}
			time.Sleep(time.Second)
			began := time.Now()
			for n := range each {
				for sequence := range sequences {
					f.add(fmt.Sprintf("tenant%d s%d %02d", sequence, sequence, n))
				}
			}
			f.settle()
			if took, most := time.Since(began), each*work*3/2; took > most {
				t.Errorf("it took %s, want at most %s", took, most)
			}
			f.drained(sequences * each)
			for sequence := range sequences {
				if ran := f.startsWith(fmt.Sprintf("tenant%d ", sequence)); !slices.IsSorted(ran) {
					t.Errorf("ran %q", ran)
				}
			}
		})
	}
}

func TestTasksThatWaitedBeforeTheirTypeWasOrderedKeepTheirTurn(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, every(1, 2*time.Second), worker.Policy{})
		old := f.start()
		f.add("a x 1", "a x 2", "a x 3")
		f.parked(2)
		old.Shutdown()
		f.policies = worker.Policies{"call": {Ordered: word(1)}}
		f.start()
		f.add("a x 4")
		f.settle()
		f.wantStarts("", "a x 1", "a x 2", "a x 3", "a x 4")
	})
}

func TestATaskWhoseRulePanicsKeepsItsTurn(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{Ordered: word(1)})
		mendedAt := time.Now().Add(2 * time.Second)
		f.rules["call"] = []worker.Rule{{Limit: "api", Key: func(task *asynq.Task) (string, error) {
			if string(task.Payload()) == "a x 1" && time.Now().Before(mendedAt) {
				panic("the tenant is not in the cache")
			}
			return payloadKey(task)
		}}}
		f.add("a x 1", "a x 2")
		f.start()
		f.settle()
		f.wantStarts("", "a x 1", "a x 2")
	})
}

func TestAPolicyWithAStarOrdersSeveralTypesTogether(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newPolicyFleet(t, perSecond(100), worker.Policy{})
		f.rules = worker.Rules{"order:placed": {{Limit: "api"}}, "order:paid": nil}
		f.policies = worker.Policies{"order:*": {Ordered: word(1)}}
		f.work = func(context.Context, string, int) error { time.Sleep(2 * time.Second); return nil }
		f.enqueue(1, "order:placed", "a x 1")
		f.enqueue(1, "order:paid", "a x 2")
		f.start()
		time.Sleep(time.Second)
		f.wantStarts("", "a x 1")
		f.settle()
		f.wantStarts("", "a x 1", "a x 2")
	})
}
