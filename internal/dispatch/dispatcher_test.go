package dispatch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneClaimAndOneCommitFillAllFreeSlots(t *testing.T) {
	for name, keys := range map[string][]string{"no limits": {unlimited}, "one key": {"a"}, "several keys": {"a", "b", "c", unlimited}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const slots = fewestSharedSlots - 1 // with more, some would be kept from tasks that may hang
				store := newStore("q")
				for _, key := range keys {
					store.enqueue(t, key, slots/len(keys))
				}
				store.enqueue(t, "later", 10)
				server := serve(t, start(t, slots, newLimiter(), store), time.Hour)
				time.Sleep(10 * time.Second)
				started, _ := server.seen()
				if claims, commits := store.calls(); len(started) != slots || claims != 1 || commits != 1 {
					t.Errorf("%d claims and %d commits started %d tasks, want 1, 1 and %d", claims, commits, len(started), slots)
				}
			})
		})
	}
}

func TestEveryTaskRunsOnceAndNeverMoreThanTheSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := newStore("first").enqueue(t, "a", 50).parked(t, "b", 50)
		second := newStore("second").enqueue(t, unlimited, 50).parked(t, "c", 50)
		server := serve(t, start(t, 7, newLimiter(), first, second), 10*time.Millisecond)
		time.Sleep(time.Second)
		started, peak := server.seen()
		want := slices.Concat(ids("a", 50), ids("b", 50), ids("c", 50), ids(unlimited, 50))
		wantIDs(t, "started", slices.Sorted(slices.Values(started)), slices.Sorted(slices.Values(want)))
		if peak != 7 {
			t.Errorf("up to %d tasks ran at once in 7 slots", peak)
		}
	})
}

func TestEventsThatComeTogetherShareOnePlan(t *testing.T) {
	const events = 10
	store := newStore("q").enqueue(t, "a", 1)
	d := New(Config{
		Limiter: newLimiter(), Queues: map[string]Queue{"q": {Store: store, Priority: 1}}, Slots: 1,
		Deferred: func(context.Context, string, string, string) {},
	})
	d.setup.Store(&Setup{Needs: needsOf, Type: knownType})
	defer d.Close()

	d.mu.Lock()
	d.planning = true
	var updates sync.WaitGroup
	for range events {
		updates.Go(func() {
			d.update(func(p *planner, _ time.Time) {
				if p.queues[0].claimsMade > 0 {
					t.Error("a plan was made while other events waited")
				}
			})
		})
	}
	for d.updates.Load() < events {
		runtime.Gosched()
	}
	d.mu.Unlock()
	updates.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.planner.queues[0].claimsMade == 0 {
		t.Error("no plan was made")
	}
}

func TestALateCommitPutsBackTheTasksWhoseSlotsWentToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, healthy := newStore("slow").enqueue(t, unlimited, 4), newStore("healthy").enqueue(t, "b", 2)
		slow.beforeCommit = firstTime(func() { time.Sleep(500 * time.Millisecond) })
		server := serve(t, start(t, 4, newLimiter(), slow, healthy), time.Hour)
		time.Sleep(time.Second)
		started, _ := server.seen()
		wantIDs(t, "started", started, []string{"b0", "b1", "unlimited0", "unlimited1"})
		wantIDs(t, "put back", slow.putBackIDs(), []string{"unlimited3", "unlimited2"})
	})
}

func TestALaneKeepsItsOrderHoweverSlowItsFirstRoundIs(t *testing.T) {
	for _, step := range []string{"admit", "commit"} {
		for name, add := range map[string]func(*fakeStore, *testing.T, string, int) *fakeStore{"parked": (*fakeStore).parked, "pending": (*fakeStore).enqueue} {
			t.Run(step+" of "+name+" tasks", func(t *testing.T) {
				for delay := basePatience / 2; delay < 3*baseClaimLife; delay += 40*time.Millisecond + delay/8 {
					synctest.Test(t, func(t *testing.T) {
						limiter, store := newLimiter(), add(newStore("q"), t, "a", 3)
						if slow := firstTime(func() { time.Sleep(delay) }); step == "admit" {
							limiter.beforeAdmit = slow
						} else {
							store.beforeCommit = slow
						}
						store.beforePark = firstTime(func() { time.Sleep(500 * time.Millisecond) })
						// The other queue's task takes the slot that the slow round loses.
						server := serve(t, start(t, 1, limiter, store, newStore("other").enqueue(t, "b", 1)), 400*time.Millisecond)
						time.Sleep(8 * time.Second)
						started, _ := server.seen()
						wantIDs(t, "started after a delay of "+delay.String(), slices.DeleteFunc(started, func(id string) bool { return id == "b0" }), ids("a", 3))
					})
				}
			})
		}
	}
}

func TestAnIdlePollTakesNoSlotFromASlowRound(t *testing.T) {
	// Some of these delays end while a poll is under way.
	for delay := 2 * basePatience; delay < 3*basePatience; delay += 7 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			limiter, store := newLimiter(), newStore("q").enqueue(t, "a", 1)
			limiter.beforeAdmit = firstTime(func() { time.Sleep(delay) })
			store.beforeClaim = func(context.Context) error {
				time.Sleep(30 * time.Millisecond)
				return nil
			}
			server := serve(t, start(t, 1, limiter, store), time.Hour)
			time.Sleep(time.Second)
			started, _ := server.seen()
			wantIDs(t, "started", started, []string{"a0"})
			if asked := limiter.timesAsked("a"); asked != 1 {
				t.Errorf("with a reply after %s, the task was admitted %d times", delay, asked)
			}
		})
	}
}

func TestATaskKeepsItsPlaceThoughItsRoundLostItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter()
		limiter.beforeAdmit = firstTime(func() { time.Sleep(5 * basePatience) })
		server := serve(t, start(t, 1, limiter, newStore("q").enqueue(t, "a", 3).enqueue(t, "b", 1)), time.Second)
		time.Sleep(time.Minute)
		started, _ := server.seen()
		wantIDs(t, "started", started, []string{"b0", "a0", "a1", "a2"})
	})
}

func TestTasksThatWaitForASlowLimiterLeaveTheirSeatsToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, store := newLimiter(), newStore("q").enqueue(t, "far-a", 1).enqueue(t, "far-b", 1)
		server := serve(t, start(t, 6, limiter, store), 20*time.Millisecond)
		time.Sleep(time.Second) // neither is a suspect now, so together they may take every seat
		limiter.farDelay.Store(int64(2 * time.Second))
		store.enqueue(t, "far-a", 5)
		time.Sleep(200 * time.Millisecond)
		store.enqueue(t, "far-b", 1)
		time.Sleep(400 * time.Millisecond)

		store.enqueue(t, "near", 8)
		time.Sleep(400 * time.Millisecond)
		started, _ := server.seen()
		wantIDs(t, "started beside the slow keys", started[2:], ids("near", 8))

		time.Sleep(10 * time.Second)
		if started, peak := server.seen(); len(started) != 16 || peak > 6 {
			t.Errorf("%d of 16 tasks started, up to %d at once", len(started), peak)
		}
	})
}

func TestAGateWhoseLimiterHangsDelaysNoOther(t *testing.T) {
	for name, add := range map[string]func(*fakeStore, *testing.T, string, int) *fakeStore{"parked": (*fakeStore).parked, "pending": (*fakeStore).enqueue} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := newLimiter()
				limiter.hangingKey = "dead"
				store := add(newStore("q"), t, "dead", 2).parked(t, "live", 20)
				other := newStore("other").parked(t, "other", 20)
				server := serve(t, start(t, 8, limiter, store, other), time.Millisecond)
				time.Sleep(basePatience) // so no booking has had to lapse
				if started, _ := server.seen(); len(started) != 40 {
					t.Errorf("%d of the 40 tasks at other gates started", len(started))
				}

				// The limiter gives up on a call after three seconds.
				before, _ := store.calls()
				time.Sleep(3 * time.Second)
				if claims, _ := store.calls(); claims-before > 100 {
					t.Errorf("%d claims in three seconds with nothing to start", claims-before)
				}
				if asked := limiter.timesAsked("dead"); asked < 1 || asked > 4 {
					t.Errorf("the hanging key was asked %d times, want at most once for each claim's life", asked)
				}
			})
		})
	}
}

func TestAQueueWhoseStoreIsAwayDelaysNoOther(t *testing.T) {
	fail := func(context.Context) error { return errors.New("connection refused") }
	for name, breakStore := range map[string]func(*fakeStore){
		"claims hang":  func(s *fakeStore) { s.beforeClaim = hang },
		"claims fail":  func(s *fakeStore) { s.beforeClaim = fail },
		"commits hang": func(s *fakeStore) { s.beforeCommit = hang },
		"commits fail": func(s *fakeStore) { s.beforeCommit = fail },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// The broken queue has the higher priority, and enough tasks to fill the slots many times.
				broken, healthy := newStore("broken").enqueue(t, "a", 500), newStore("healthy").enqueue(t, "b", 100)
				breakStore(broken)
				server := serve(t, start(t, 4, newLimiter(), broken, healthy), time.Millisecond)
				time.Sleep(300 * time.Millisecond)
				if started, _ := server.seen(); len(started) != 100 {
					t.Errorf("%d of the healthy queue's 100 tasks started", len(started))
				}
				time.Sleep(3 * time.Second)
				if claims, commits := broken.calls(); claims > 15 || commits > 60 {
					t.Errorf("the broken queue got %d claims and %d commits in three seconds", claims, commits)
				}
				if claims, _ := healthy.calls(); claims > 150 {
					t.Errorf("the healthy queue got %d claims for 100 tasks", claims)
				}
			})
		})
	}
}

func TestAQueueIsServedAgainOnceItsStoreIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, backAt := newStore("q").enqueue(t, "a", 20), time.Now().Add(time.Minute)
		store.beforeCommit = func(context.Context) error {
			if time.Now().Before(backAt) {
				return errors.New("connection refused")
			}
			return nil
		}
		server := serve(t, start(t, 30, newLimiter(), store), time.Hour)
		time.Sleep(time.Until(backAt) + retryPause + 30*trip) // some were parked behind the slow round, and their gate widens step by step
		started, _ := server.seen()
		wantIDs(t, "started", started, ids("a", 20))
		for _, key := range []string{"b", "c", "d"} {
			want := append(started, key+"0")
			store.enqueue(t, key, 1)
			time.Sleep(retryPause)
			started, _ = server.seen()
			wantIDs(t, "started", started, want)
		}
	})
}

func TestAStrictOrderEmptiesEachQueueBeforeTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		high, middle, low := newStore("z").enqueue(t, "high", 12), newStore("a").parked(t, "middle", 12), newStore("m").enqueue(t, "low", 12)
		server := serve(t, start(t, 1, newLimiter(), high, middle, low), 10*time.Millisecond)
		time.Sleep(time.Second)
		started, _ := server.seen()
		wantIDs(t, "started", started, slices.Concat(ids("high", 12), ids("middle", 12), ids("low", 12)))
	})
}

func TestAFullKeyIsNotAskedAgainUntilItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter("a")
		server := serve(t, start(t, 4, limiter, newStore("q").enqueue(t, "a", 100).enqueue(t, "b", 1)), time.Millisecond)
		time.Sleep(time.Minute)
		started, _ := server.seen()
		wantIDs(t, "started while the key was full", started, []string{"b0"})
		if asked := limiter.timesAsked("a"); asked != 1 {
			t.Errorf("the full key was asked %d times", asked)
		}
		limiter.makeRoom("a")
		time.Sleep(time.Second)
		started, _ = server.seen()
		wantIDs(t, "started", started, append([]string{"b0"}, ids("a", 100)...))
	})
}

func TestAChangeBetweenARefusalAndItsCommitWakesTheGate(t *testing.T) {
	for name, add := range map[string]func(*fakeStore, *testing.T, string, int) *fakeStore{"parked": (*fakeStore).parked, "pending": (*fakeStore).enqueue} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter, store := newLimiter("a"), add(newStore("q"), t, "a", 1)
				store.beforeCommit = firstTime(func() {
					limiter.makeRoom("a")
					time.Sleep(20 * trip) // the wake that the change itself causes is over before the gate sleeps
				})
				server := serve(t, start(t, 4, limiter, store), time.Millisecond)
				time.Sleep(100 * time.Millisecond)
				started, _ := server.seen()
				wantIDs(t, "started", started, []string{"a0"})
			})
		})
	}
}

func TestAStepOfTheClockDoesNotLengthenAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, store := newLimiter("a"), newStore("q").parked(t, "a", 1)
		limiter.beforeAdmit = firstTime(func() { limiter.step.Add(int64(30 * time.Minute)) })
		roomAt := time.Now().Add(time.Hour)
		start(t, 1, limiter, store)
		time.Sleep(time.Second)
		store.mu.Lock()
		defer store.mu.Unlock()
		if late := time.UnixMicro(store.gates[gateFor("a")].due).Sub(roomAt); late.Abs() > time.Second {
			t.Errorf("the gate is due %s after its room", late)
		}
	})
}

func TestStopPutsBackTheTasksThatAsynqWasNotHanded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore("q").enqueue(t, "a", 10)
		d := start(t, 4, newLimiter(), store)
		handed := decode(t, d.Next())
		synctest.Wait()
		d.Stop()
		if d.Next() != "" {
			t.Error("asynq was handed a task after Stop")
		}
		d.Ending("q", handed.ID)
		time.Sleep(time.Second)
		wantIDs(t, "put back", store.putBackIDs(), []string{"a3", "a2", "a1"})
		if claims, _ := store.calls(); claims != 1 {
			t.Errorf("%d claims, want none after Stop", claims)
		}
	})
}

func TestTasksThatStartDuringStopArePutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore("q").enqueue(t, "a", 2)
		store.beforeCommit = firstTime(func() { time.Sleep(10 * time.Millisecond) })
		d := start(t, 4, newLimiter(), store)
		time.Sleep(8 * time.Millisecond)
		d.Close()
		wantIDs(t, "put back", store.putBackIDs(), []string{"a1", "a0"})
	})
}

func TestASlotIsFreedWhenAsynqDropsATaskSilently(t *testing.T) {
	for name, c := range map[string]struct {
		handlerRuns time.Duration
		freedAfter  time.Duration
	}{
		"before its handler": {0, forgetUnstarted},
		"after its handler":  {5 * time.Minute, 5*time.Minute + forgetAfterEnd},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := start(t, 1, newLimiter(), newStore("q").enqueue(t, "a", 3))
				dropped := decode(t, d.Next())
				if c.handlerRuns > 0 {
					ctx, cancel := context.WithTimeout(t.Context(), c.handlerRuns)
					defer cancel()
					if _, parked, err := d.Find("q", dropped.ID).Start(ctx); parked || err != nil {
						t.Fatalf("Start: parked %t, error %v", parked, err)
					}
				}
				server := serve(t, d, time.Hour)
				time.Sleep(c.freedAfter - time.Second)
				started, _ := server.seen()
				wantIDs(t, "started while the slot was taken", started, nil)

				time.Sleep(2 * time.Second)
				d.Ending("q", dropped.ID) // too late to free the slot a second time
				time.Sleep(time.Second)
				started, _ = server.seen()
				wantIDs(t, "started", started, []string{"a1"})
			})
		})
	}
}

func TestATaskEditedBetweenClaimAndCommitIsNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, edited := newStore("q").enqueue(t, "a", 3), encode(t, "q", "another key", "a0")
		store.beforeCommit = firstTime(func() {
			store.mu.Lock()
			defer store.mu.Unlock()
			store.pending[0] = edited
		})
		server := serve(t, start(t, 2, newLimiter(), store), time.Hour)
		time.Sleep(time.Second)
		started, _ := server.seen()
		wantIDs(t, "started", started, []string{"a1", "a2"})
		wantIDs(t, "put back", store.putBackIDs(), []string{"a0"})
	})
}
