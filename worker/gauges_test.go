package worker_test

import (
	"context"
	"testing"

	"github.com/hibiken/asynq"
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
