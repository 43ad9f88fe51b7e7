package throttle

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/testkit/clocktest"
)

// spacedLimit allows so many calls a second, with no burst.
func spacedLimit(perSecond int64) Limit {
	return Limit{Rates: []Rate{{Count: perSecond, Per: time.Second, Window: Bucket, Burst: 1}}}
}

// callLog has the times at which calls were made.
type callLog struct {
	mu    sync.Mutex
	calls []*admission
}

func (c *callLog) add(tl timeline) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls, &admission{at: time.Since(tl.start), cost: 1})
}

func (c *callLog) checkGap(tl timeline, gap time.Duration) {
	tl.Helper()
	for i := 1; i < len(c.calls); i++ {
		if before, after := c.calls[i-1].at, c.calls[i].at; after-before < gap {
			tl.Errorf("calls at %s and %s are closer than %s", before, after, gap)
		}
	}
}

// waitInALoop makes calls one after another until the timeline reaches end, and gives how many.
func (tl timeline) waitInALoop(l *Limiter, need Need, end time.Duration, log *callLog) (calls int64) {
	ctx, cancel := context.WithDeadline(tl.Context(), tl.start.Add(end))
	defer cancel()
	for ; ; calls++ {
		p, err := l.Wait(ctx, need)
		if err != nil {
			if time.Since(tl.start) < end {
				tl.Error(err)
			}
			return calls
		}
		log.add(tl)
		p.Done()
	}
}

func (tl timeline) admitTasks(l *Limiter, count int, startDelay time.Duration) (admitted []*admit.Admission) {
	tasks := slices.Repeat([]admit.TaskNeeds{{Needs: []limit.Need{{Limit: "api"}}}}, count)
	for _, verdict := range l.core().AdmitBatch(tl.Context(), admit.Batch{Tasks: tasks, Party: "workers", StartDelay: startDelay}) {
		if verdict.Err != nil {
			tl.Error(verdict.Err)
		} else if verdict.Admission != nil {
			admitted = append(admitted, verdict.Admission)
		}
	}
	return admitted
}

func (tl timeline) startTask(a *admit.Admission, log *callLog) {
	if refusal, err := a.Start(tl.Context()); err != nil {
		tl.Error(err)
	} else if !refusal.Refused() {
		log.add(tl)
	}
	a.Done()
}

func TestSpacedCallsAreNeverCloserThanTheGap(t *testing.T) {
	const length, span = 2 * time.Second, 10 * ms
	second := Rate{Count: 12, Per: 300 * ms, Window: Sliding}
	for name, c := range map[string]struct {
		margin time.Duration
		rates  []Rate
	}{"alone": {}, "with a margin": {margin: 4 * ms}, "with a second window": {rates: []Rate{second}}} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					declared, random := spacedLimit(int64(time.Second/span)), dice{rand.New(rand.NewPCG(seed, 1))}
					declared.Margin, declared.Rates = c.margin, append(declared.Rates, c.rates...)
					var log callLog
					var callers sync.WaitGroup
					for range 2 + seed%2 {
						l, doubt := tl.limiter(declared), time.Duration(1+random.IntN(2000))*time.Microsecond
						l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Skew: time.Duration(random.Int64N(int64(2*doubt))) - doubt, Doubt: doubt})
						for range 3 {
							own := random.fork()
							callers.Go(func() {
								for time.Since(tl.start) < length {
									own.nap(60 * ms)
									tl.callInAnyWay(l, own, &log)
								}
							})
						}
					}
					callers.Wait()
					log.checkGap(tl, span+c.margin)
					if c.rates != nil && excess(log.calls, second, tl.start) > 0 {
						tl.Errorf("%+v was exceeded", second)
					}
					if len(log.calls) < 25 {
						tl.Errorf("only %d calls were made", len(log.calls))
					}
				})
			})
		}
	}
}

// callInAnyWay gets an admission by Take, Wait or a batch, and uses it at once, late or never.
func (tl timeline) callInAnyWay(l *Limiter, d dice, log *callLog) {
	var admitted []*admit.Admission
	ready := true
	switch d.IntN(4) {
	case 0:
		a, _, err := l.core().Wait(tl.Context(), []limit.Need{{Limit: "api"}}, time.Now().Add(30*ms))
		if err != nil {
			tl.Error(err)
		} else if a.Admitted() {
			admitted = append(admitted, &a)
		}
	case 1:
		admitted, ready = tl.admitTasks(l, 1+d.IntN(4), time.Duration(d.IntN(10))*ms), false
	default:
		if p, err := l.Take(tl.Context(), Need{Limit: "api"}); err != nil {
			tl.Error(err)
		} else if p.OK {
			admitted = append(admitted, &p.admission)
		}
	}
	for _, a := range admitted {
		switch roll := d.IntN(6); {
		case roll == 0:
			a.Cancel()
		case roll < 3:
			d.nap(30 * ms)
			tl.startTask(a, log)
		case !ready:
			tl.startTask(a, log)
		default:
			log.add(tl)
			a.Done()
		}
	}
}

// A process that has booked turns ahead holds the window until the last of them.
func TestBookedTurnsKeepOtherProcessesOut(t *testing.T) {
	const gap = 10 * ms
	for name, useOldPermit := range map[string]func(timeline, *Permit, *callLog){
		"after a late start": func(tl timeline, p *Permit, log *callLog) { tl.startTask(&p.admission, log) },
		"after a cancel":     func(_ timeline, p *Permit, _ *callLog) { p.Cancel() },
		"after a refund":     func(tl timeline, p *Permit, _ *callLog) { tl.must(p.Settle(tl.Context(), "api", 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				l, other := tl.limiter(spacedLimit(100)), tl.limiter(spacedLimit(100))
				old := tl.offer(l, 1, 1)
				tl.at(2 * ms)
				tasks := tl.admitTasks(l, 4, 20*ms)
				if len(tasks) != 4 {
					tl.Fatalf("%d tasks were admitted, want 4", len(tasks))
				}
				tl.at(gap) // the old permit's token has expired
				var log callLog
				useOldPermit(tl, old, &log)
				var callers sync.WaitGroup
				callers.Go(func() { tl.waitInALoop(other, Need{Limit: "api"}, 150*ms, &log) })
				for _, task := range tasks {
					tl.startTask(task, &log)
				}
				callers.Wait()
				log.checkGap(tl, gap)
				if len(log.calls) <= len(tasks)+1 {
					tl.Errorf("only %d calls were made", len(log.calls))
				}
			})
		})
	}
}

func TestALoneWaiterUsesNearlyAllOfASpacedLimit(t *testing.T) {
	for _, perSecond := range []int64{50, 100} {
		for _, doubt := range []time.Duration{0, 2 * ms} {
			t.Run(fmt.Sprintf("%d a second, clock within %s", perSecond, doubt), func(t *testing.T) {
				onTimeline(t, func(tl timeline) {
					l := tl.limiter(spacedLimit(perSecond))
					l.core().Simulate(clocktest.Clock{Start: tl.startOf(l), Doubt: doubt})
					var log callLog
					if calls := tl.waitInALoop(l, Need{Limit: "api"}, 2*time.Second, &log); calls < 2*perSecond*90/100 {
						tl.Errorf("%d calls in 2s, want at least 90%% of %d", calls, 2*perSecond)
					}
					log.checkGap(tl, time.Second/time.Duration(perSecond))
				})
			})
		}
	}
}

func TestTwoWaitingProcessesShareASpacedLimit(t *testing.T) {
	for _, perSecond := range []int64{50, 100} {
		t.Run(fmt.Sprint(perSecond, " a second"), func(t *testing.T) {
			onTimeline(t, func(tl timeline) {
				var log callLog
				var processes sync.WaitGroup
				for range 2 {
					l := tl.limiter(spacedLimit(perSecond))
					processes.Go(func() {
						if calls := tl.waitInALoop(l, Need{Limit: "api"}, 2*time.Second, &log); calls < 2*perSecond*35/100 {
							tl.Errorf("a process made %d calls in 2s, want at least 35%% of %d", calls, 2*perSecond)
						}
					})
				}
				processes.Wait()
				log.checkGap(tl, time.Second/time.Duration(perSecond))
			})
		})
	}
}
