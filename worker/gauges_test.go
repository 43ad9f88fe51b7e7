package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func TestGaugesCountBusySlotsAndPendingAndFailedTasks(t *testing.T) {
	t.Parallel()
	w := tracedWorker(t)
	client := asynq.NewClientFromRedisClient(w.rdb)
	for range 15 {
		if _, err := client.Enqueue(asynq.NewTask("unlimited", nil)); err != nil {
			t.Fatal(err)
		}
	}
	mayEnd, letEnd := context.WithCancel(t.Context())
	defer letEnd()
	w.start(func(context.Context, *asynq.Task) error {
		<-mayEnd.Done()
		return asynq.SkipRetry
	})
	gauges := func() [4]float64 {
		return [4]float64{w.total("sluice.slots"), w.total("sluice.slots.busy"), w.total("sluice.pending"), w.total("sluice.failed")}
	}
	w.await("4 busy slots and 11 pending tasks", func() bool { return gauges() == [4]float64{4, 4, 11, 0} })
	letEnd()
	w.await("free slots and 15 failed tasks", func() bool { return gauges() == [4]float64{4, 0, 0, 15} })
}

func TestGaugesCountHeldAndExpiredTasksApartFromFailedOnes(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := tracedOn(t, simulatedRedis(t))
		w.cfg.Policies = worker.Policies{"send": {Expire: 10 * time.Second, Hours: hoursAround(time.Hour, 2*time.Hour)}}
		for range 5 {
			if _, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(asynq.NewTask("send", []byte(`{}`))); err != nil {
				t.Fatal(err)
			}
		}
		w.start(func(context.Context, *asynq.Task) error { return nil })
		for _, want := range [][4]float64{{5, 0, 0, 0}, {0, 5, 0, 5}} {
			time.Sleep(7 * time.Second)
			got := [4]float64{w.total("sluice.held"), w.total("sluice.expired"), w.total("sluice.failed"), w.total("sluice.task.outcomes")}
			if got != want {
				t.Errorf("held, expired, failed and ended are %v, want %v", got, want)
			}
		}
	})
}
