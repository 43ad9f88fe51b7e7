package worker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
)

func TestShutdownWaitsUntilEveryFinishedTaskIsRecorded(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const tasks = 4
		f := newSimulatedFleet(t, perSecond(100))
		f.moveRedisAway(50 * time.Millisecond)
		var ends atomic.Int64
		release := make(chan struct{})
		// The last ones end while the write of the first is under way.
		f.handle = func(context.Context, *asynq.Task) error {
			<-release
			time.Sleep(time.Duration(ends.Add(1)) * time.Millisecond)
			return nil
		}
		f.enqueue(tasks, "call", "a")
		server := f.start()
		f.started(tasks)
		close(release)
		server.Shutdown()
		if q := f.queue(); q.Size != 0 || q.ProcessedTotal != tasks {
			t.Errorf("the queue is %+v, want it empty with %d processed", q, tasks)
		}
		f.costNothing()
	})
}
