package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/scheduler"
)

func TestBatchWaitsInOrderAndNeverInPending(t *testing.T) {
	s := newSite(t, "1/50ms")
	s.slots = 1 // handlers that run side by side may record their starts in either order
	info := must(s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 25), Options: []asynq.Option{asynq.MaxRetry(0)}}))
	if info.Total != 25 || info.Waiting != 25 || !info.Sealed || info.Ended || info.Queue != "default" {
		t.Errorf("got %+v", info)
	}
	if queue := must(s.inspector().GetQueueInfo("default")); queue.Pending != 0 || queue.Scheduled != 25 {
		t.Errorf("%d pending and %d scheduled, want 0 and 25", queue.Pending, queue.Scheduled)
	}
	s.work(nil)
	if info := s.awaitEnd("b"); info.Done != 25 || info.Waiting != 0 || !info.ExpectedFinish.IsZero() {
		t.Errorf("got %+v", info)
	}
	for index, id := range s.started() {
		if id != scheduler.BatchTaskID("b", int64(index)) {
			t.Fatalf("out of order: %v", s.started())
		}
	}
}

func TestBatchTasksArePickedUpOnce(t *testing.T) {
	onSimulatedSite(t, "50/250ms", func(t *testing.T, s *site) {
		const total = 300
		var pickups atomic.Int64
		for range 3 {
			s.work(nil, watching(func(cmd redis.Cmder) {
				// A script that makes a task active replies "started" for it.
				if script, ok := cmd.(*redis.Cmd); ok {
					pickups.Add(int64(strings.Count(fmt.Sprint(script.Val()), "started ")))
				}
			}))
		}
		must(s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", total)}))
		s.awaitEnd("b")
		if got := pickups.Load(); got < total || got > total*11/10 {
			t.Errorf("%d pickups for %d tasks", got, total)
		}
	})
}

func TestBatchKilledTwiceRunsEachTaskOnce(t *testing.T) {
	s := newSite(t, "10000/s")
	s.work(nil)
	batch := scheduler.Batch{ID: "a:1 {b}", Tasks: mails("a", 700)}
	for _, last := range []string{"a/150", "a/420"} {
		if _, err := s.client(cutAfterSending(last)).EnqueueBatch(t.Context(), batch); !errors.Is(err, errCut) {
			t.Fatalf("got %v, want the link's error", err)
		}
		if info := must(s.client().Batch(t.Context(), batch.ID)); info.Total <= 150 || info.Total >= 700 || info.Sealed || info.Ended {
			t.Fatalf("after a kill: %+v", info)
		}
	}
	must(s.client().EnqueueBatch(t.Context(), batch))
	s.awaitEnd(batch.ID)
	if info := must(s.client().EnqueueBatch(t.Context(), batch)); !info.Ended || info.Done != 700 || info.Total != 700 {
		t.Errorf("after enqueueing a finished batch again: %+v", info)
	}
	s.expectEachStartedOnce(batch.ID, 700)
}

func TestBatchFromRivalProducersWithResentCalls(t *testing.T) {
	s := newSite(t, "10000/s")
	s.work(nil)
	var producers sync.WaitGroup
	for _, stallEvery := range []int{37, 130, 1000} {
		client := s.client(&link{twice: true})
		producers.Go(func() {
			_, err := client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: generate(500, func(index int) (*asynq.Task, error) {
				if index%stallEvery == 5 {
					time.Sleep(30 * time.Millisecond)
				}
				return mail("a", index), nil
			})})
			if err != nil {
				t.Error(err)
			}
		})
	}
	producers.Wait()
	s.awaitEnd("b")
	s.expectEachStartedOnce("b", 500)
}

func TestBatchRefusesDifferentInput(t *testing.T) {
	s := newSite(t, "1/h")
	client := s.client()
	must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 150)}))
	for name, batch := range map[string]scheduler.Batch{
		"other tasks": {Tasks: mails("b", 150)},
		"fewer":       {Tasks: mails("a", 149)},
		"none":        {Tasks: mails("a", 0)},
		"more":        {Tasks: mails("a", 151)},
		"fingerprint": {Tasks: mails("a", 150), Fingerprint: "x"},
		"queue":       {Tasks: mails("a", 150), Options: []asynq.Option{asynq.Queue("other")}},
	} {
		batch.ID = "b"
		if _, err := client.EnqueueBatch(t.Context(), batch); !errors.Is(err, scheduler.ErrBatchMismatch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if all := must(client.Batches(t.Context())); len(all) != 1 || all[0].Total != 150 {
		t.Errorf("got %+v", all)
	}
}

func TestBatchStopsAtABadTask(t *testing.T) {
	s := newSite(t, "1/h")
	client := s.client()
	for want, bad := range map[string]func() (*asynq.Task, error){
		"no tenant":     func() (*asynq.Task, error) { return asynq.NewTask("mail", nil), nil },
		"disk on fire":  func() (*asynq.Task, error) { return nil, errors.New("disk on fire") },
		"is nil":        func() (*asynq.Task, error) { return nil, nil },
		"Unique":        func() (*asynq.Task, error) { return mail("a", 0, asynq.Unique(time.Hour)), nil },
		"ProcessIn":     func() (*asynq.Task, error) { return mail("a", 0, asynq.ProcessIn(time.Hour)), nil },
		`queue "other"`: func() (*asynq.Task, error) { return mail("a", 0, asynq.Queue("other")), nil },
	} {
		_, err := client.EnqueueBatch(t.Context(), scheduler.Batch{ID: want, Tasks: generate(9, func(index int) (*asynq.Task, error) {
			if index == 3 {
				return bad()
			}
			return mail("a", index), nil
		})})
		if _, cause, _ := strings.Cut(fmt.Sprint(err), "task at index 3: "); !strings.Contains(cause, want) {
			t.Errorf("%s: got %v", want, err)
		}
		if info := must(client.Batch(t.Context(), want)); info.Total != 3 || info.Sealed {
			t.Errorf("%s: got %+v", want, info)
		}
	}
}

func TestBatchRefusesBadSettings(t *testing.T) {
	client := newSite(t, "1/h").client()
	for _, c := range []struct {
		want  string
		batch scheduler.Batch
	}{
		{"ID must", scheduler.Batch{Tasks: mails("a", 1)}},
		{"ID must", scheduler.Batch{ID: "a\x1b[2J", Tasks: mails("a", 1)}},
		{"ID must", scheduler.Batch{ID: strings.Repeat("x", 201), Tasks: mails("a", 1)}},
		{"Tasks", scheduler.Batch{ID: "b"}},
		{"Keep", scheduler.Batch{ID: "b", Tasks: mails("a", 1), Keep: -time.Hour}},
		{"TaskID", scheduler.Batch{ID: "b", Tasks: mails("a", 1), Options: []asynq.Option{asynq.TaskID("x")}}},
	} {
		if _, err := client.EnqueueBatch(t.Context(), c.batch); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("got %v, want an error about %s", err, c.want)
		}
	}
	if _, err := client.Batch(t.Context(), "b"); !errors.Is(err, scheduler.ErrBatchNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestBatchIsNotSealedWhenItsContextEnds(t *testing.T) {
	client := newSite(t, "1/h").client()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := client.EnqueueBatch(ctx, scheduler.Batch{ID: "b", Tasks: func(yield func(*asynq.Task, error) bool) {
		yield(mail("a", 0), nil)
		cancel()
	}})
	if info := must(client.Batch(t.Context(), "b")); !errors.Is(err, context.Canceled) || info.Sealed {
		t.Errorf("got %v and %+v", err, info)
	}
}

func TestBatchFlushesWhileItsIteratorBlocks(t *testing.T) {
	s := newSite(t, "1/h")
	var enqueued atomic.Int64
	must(s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Progress: enqueued.Store, Tasks: generate(4, func(index int) (*asynq.Task, error) {
		s.await("the tasks so far", func() bool { return enqueued.Load() == int64(index) })
		return mail("a", index), nil
	})}))
	if enqueued.Load() != 4 {
		t.Errorf("progress ended at %d", enqueued.Load())
	}
}

func TestBatchCountsRetriesOnceAndRetriesFailures(t *testing.T) {
	s := newSite(t, "1000/s")
	client := s.client()
	var mended, flaked atomic.Bool
	s.work(func(id string) error {
		switch {
		case id == "batch:b:0" && !flaked.Swap(true):
			return errors.New("flaky")
		case (id == "batch:b:3" || id == "batch:b:10") && !mended.Load():
			return errors.New("broken")
		}
		return nil
	}, &link{twice: true})
	must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 12), Options: []asynq.Option{asynq.MaxRetry(1)}}))
	if info := s.awaitEnd("b"); info.Done != 10 || info.Failed != 2 || len(s.started()) != 15 {
		t.Fatalf("%d starts, and %+v", len(s.started()), info)
	}
	var failures []scheduler.Failure
	for failure, err := range client.BatchFailures(t.Context(), "b") {
		s.check(err)
		failures = append(failures, failure)
	}
	if want := []scheduler.Failure{{Index: 3, TaskID: "batch:b:3", Error: "broken"}, {Index: 10, TaskID: "batch:b:10", Error: "broken"}}; !slices.Equal(failures, want) {
		t.Errorf("got %v, want %v", failures, want)
	}

	if retried := must(s.client(&link{twice: true}).RetryBatch(t.Context(), "b")); retried != 2 {
		t.Errorf("retried %d, want 2", retried)
	}
	if info := s.awaitEnd("b"); info.Failed != 2 || len(s.started()) != 19 {
		t.Fatalf("each failure should have had both its tries again: %d starts, and %+v", len(s.started()), info)
	}

	inspector := s.inspector()
	s.await("the archive", func() bool { return len(must(inspector.ListArchivedTasks("default"))) == 2 })
	s.check(inspector.DeleteTask("default", "batch:b:3"))
	mended.Store(true)
	must(client.RetryBatch(t.Context(), "b"))
	if info := s.awaitEnd("b"); info.Done != 12 || info.Failed != 0 || len(must(inspector.ListArchivedTasks("default"))) != 0 {
		t.Errorf("got %+v", info)
	}
}

func TestCancelBatch(t *testing.T) {
	s := newSite(t, "2/h")
	client := s.client()
	release := make(chan struct{})
	s.work(func(id string) error {
		<-release
		if id == "batch:b:0" {
			return errors.New("not to be retried")
		}
		return nil
	})
	batch := scheduler.Batch{ID: "b", Tasks: mails("a", 300)}
	must(client.EnqueueBatch(t.Context(), batch))
	s.awaitStarts(2)
	s.check(client.CancelBatch(t.Context(), "b"))
	if info := must(client.Batch(t.Context(), "b")); info.Running != 2 || info.Cancelled != 298 || info.Waiting != 0 || info.Ended {
		t.Errorf("got %+v", info)
	}
	close(release)
	if info := s.awaitEnd("b"); info.Done != 1 || info.Cancelled != 299 || len(s.started()) != 2 {
		t.Errorf("%d starts, and %+v", len(s.started()), info)
	}
	s.await("an empty queue", func() bool { return must(s.inspector().GetQueueInfo("default")).Size == 0 })
	if _, err := client.EnqueueBatch(t.Context(), batch); !errors.Is(err, scheduler.ErrBatchCancelled) {
		t.Errorf("got %v", err)
	}
}

func TestBatchEndsThoughItsTasksAreRemovedFromOutside(t *testing.T) {
	s := newSite(t, "1/h")
	must(s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 250)}))
	s.check(s.inspector().ArchiveTask("default", "batch:b:7"))
	must(s.inspector().DeleteAllScheduledTasks("default"))
	if info := s.awaitEnd("b"); info.Failed != 250 {
		t.Errorf("got %+v", info)
	}
	if retried := must(s.client().RetryBatch(t.Context(), "b")); retried != 1 {
		t.Errorf("retried %d, want only the archived task", retried)
	}
}

func TestBatchRecordExpiresAndFreesItsID(t *testing.T) {
	s := newSite(t, "1000/s")
	client, rdb := s.client(), s.connect()
	batch := scheduler.Batch{ID: "b", Tasks: mails("a", 5), Keep: time.Second, Options: []asynq.Option{asynq.MaxRetry(0), asynq.Retention(time.Hour)}}
	must(client.EnqueueBatch(t.Context(), batch))
	s.work(func(id string) error {
		if id == "batch:b:1" {
			return errors.New("broken")
		}
		return nil
	})
	s.await("the batch's keys to go", func() bool { return len(must(rdb.Keys(t.Context(), "sluice:*}:batch*").Result())) == 0 })
	batch.Keep = time.Hour
	must(client.EnqueueBatch(t.Context(), batch))
	if info := s.awaitEnd("b"); info.Done != 4 || info.Failed != 1 || len(s.started()) != 10 {
		t.Errorf("%d starts, and %+v", len(s.started()), info)
	}
}

func TestEmptyBatchEndsAtOnce(t *testing.T) {
	if info := must(newSite(t, "1/h").client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: mails("a", 0)})); !info.Ended || info.Total != 0 {
		t.Errorf("got %+v", info)
	}
}

func TestAnotherTenantStartsWhileABatchIsEnqueued(t *testing.T) {
	t.Parallel()
	for _, taskType := range []string{"mail", "unlimited"} {
		t.Run(taskType, func(t *testing.T) {
			s := newSite(t, "500/s")
			s.work(func(string) error { time.Sleep(50 * time.Millisecond); return nil })
			stock := asynq.NewClientFromRedisClient(s.connect())
			must(s.client().EnqueueBatch(t.Context(), scheduler.Batch{ID: "b", Tasks: generate(2001, func(index int) (*asynq.Task, error) {
				if index == 2000 {
					must(stock.Enqueue(mail("other", 0), asynq.TaskID("other")))
					before := len(s.started())
					s.await("the other tenant", func() bool { return slices.Contains(s.started(), "other") })
					if overtook := slices.Index(s.started(), "other") - before; overtook > 100 {
						t.Errorf("%d of the batch's tasks started first", overtook)
					}
				}
				return asynq.NewTask(taskType, fmt.Appendf(nil, "a/%d", index)), nil
			})}))
		})
	}
}

func TestBatchOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.RealCluster(t)
	s := siteOn(t, "1000/s", func() redis.UniversalClient { return cluster.Client(t) })
	client := s.client()
	s.work(nil)
	must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "}{x}", Tasks: generate(120, func(index int) (*asynq.Task, error) {
		return mail(fmt.Sprintf("{%d}", index%7), index), nil
	})}))
	must(client.EnqueueBatch(t.Context(), scheduler.Batch{ID: "c", Tasks: mails("a", 3), Options: []asynq.Option{asynq.Queue("elsewhere")}}))
	s.check(client.CancelBatch(t.Context(), "c"))
	s.awaitEnd("}{x}")
	s.expectEachStartedOnce("}{x}", 120)
	if all := must(client.Batches(t.Context())); len(all) != 2 || all[0].Cancelled != 3 || all[1].Done != 120 {
		t.Errorf("got %+v", all)
	}
}
