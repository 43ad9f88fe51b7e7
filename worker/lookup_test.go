package worker_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/lookup"
	"github.com/sluice/sluice/worker"
)

func TestTasksThatLoseTheirRowLeaveASharedLaneAndComeBackInOrder(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, every(1, 2*time.Second))
		path := filepath.Join(t.TempDir(), "shops.csv")
		write := func(rows string) { f.check(os.WriteFile(path, []byte("shop,host\n"+rows), 0o600)) }
		write("a,a.test\nb,b.test\n")
		shops, err := lookup.Open(path, lookup.Config{Columns: []string{"host"}, Logger: slog.New(slog.DiscardHandler)})
		f.check(err)
		defer shops.Close()
		f.rules["call"] = []worker.Rule{{Limit: "api", Key: func(task *asynq.Task) (string, error) {
			_, err := shops.Row(string(task.Payload()))
			return "", err
		}}}
		f.timeout = time.Minute
		f.start()
		f.enqueue(1, "call", "b")
		f.started(1)
		waiting := f.enqueue(40, "call", "a", asynq.MaxRetry(0))
		f.enqueue(1, "call", "b")
		f.parked(41)

		write("b,b.test\n")
		since := time.Now()
		f.started(2)
		if took := time.Since(since); took > 2500*time.Millisecond || slices.Contains(waiting, idsOf(f.api.Calls())[1]) {
			t.Errorf("after %v the calls are %v, want the next token to go to the tenant with a row", took, idsOf(f.api.Calls()))
		}

		time.Sleep(5 * time.Minute) // longer than any other rule may fail
		f.complaints.Store(0)
		write("a,a.test\nb,b.test\n")
		since = time.Now()
		f.started(3)
		if took := time.Since(since); took > 7*time.Second {
			t.Errorf("the first task started %v after its row was added", took)
		}
		time.Sleep(2 * time.Minute)
		f.complaints.Store(0)
		if got := idsOf(f.api.Calls())[2:]; !slices.Equal(got, waiting) {
			t.Errorf("the tasks ran as %v, want %v", got, waiting)
		}
	})
}
