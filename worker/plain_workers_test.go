package worker_test

import (
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

// logLines takes what a slog handler writes, which is one line at a time.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAServerWarnsOnceOfEachPlainWorkerOnItsQueues(t *testing.T) {
	simulate(t, func(t *testing.T) {
		f := newSimulatedFleet(t, perSecond(1))
		startPlain := func(queue string) {
			plain := asynq.NewServerFromRedisClient(f.rdb, asynq.Config{Queues: map[string]int{queue: 1}, LogLevel: asynq.FatalLevel})
			f.check(plain.Start(f))
			t.Cleanup(plain.Shutdown)
		}
		f.start()
		startPlain("reports")
		startPlain("default")

		warnings := make(logLines, 100)
		server, err := worker.NewServer(f.workerRedis, asynq.Config{Queues: map[string]int{"default": 1, "sms": 1}}, worker.Config{
			Limiter: f.limiter(), Logger: slog.New(slog.NewTextHandler(warnings, &slog.HandlerOptions{Level: slog.LevelWarn})),
		})
		f.check(err)
		f.check(server.Start(f))
		t.Cleanup(server.Shutdown)
		host, err := os.Hostname()
		f.check(err)
		nextWarningNames := func(queue string) {
			t.Helper()
			want := fmt.Sprintf("worker.NewServer\" host=%s pid=%d queue=%s\n", host, os.Getpid(), queue)
			select {
			case line := <-warnings:
				if !strings.HasSuffix(line, want) {
					t.Fatalf("logged %q, want a warning that ends in %q", line, want)
				}
			case <-time.After(fleetPatience):
				t.Fatalf("no warning names the queue %s", queue)
			}
		}

		nextWarningNames("default")
		// The look that finds the next worker sees the first again.
		startPlain("sms")
		nextWarningNames("sms")
		if len(warnings) > 0 {
			t.Errorf("it also logged %q", <-warnings)
		}
	})
}

func TestStatusListsOnlyThePlainWorkersThatShareAQueueWithSluice(t *testing.T) {
	f := newFleet(t, perSecond(1))
	f.start()
	for _, queue := range []string{"default", "reports"} {
		plain := asynq.NewServerFromRedisClient(f.rdb, asynq.Config{Queues: map[string]int{queue: 1}, LogLevel: asynq.FatalLevel})
		f.check(plain.Start(f))
		t.Cleanup(plain.Shutdown)
	}
	f.until("asynq lists all three", func() bool { servers, _ := f.inspector.Servers(); return len(servers) == 3 })
	inspector, err := worker.NewInspector(f.rdb, worker.Config{Limiter: f.limiter()})
	f.check(err)
	status, err := inspector.Status(t.Context(), worker.StatusQuery{})
	f.check(err)
	host, err := os.Hostname()
	f.check(err)
	if want := []worker.PlainWorker{{Host: host, PID: os.Getpid(), Queues: []string{"default"}}}; !reflect.DeepEqual(status.PlainWorkers, want) {
		t.Errorf("the status lists %+v, want %+v", status.PlainWorkers, want)
	}
}
