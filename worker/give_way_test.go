package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const exportSteps, exportStep = 20, 250 * time.Millisecond

// exportFleet runs tasks of the key "long" in steps, with a checkpoint after each. Other tasks end at once.
type exportFleet struct {
	*fleet
	steps atomic.Int64
	// onError gives what the handler makes of an error from Checkpoint. With nil it carries on.
	onError func(error) error
	// neverResumes means that the handler does not read its checkpoint.
	neverResumes bool
}

func newExportFleet(t *testing.T, slots int) *exportFleet {
	f := &exportFleet{fleet: newSimulatedFleet(t, perSecond(1000)), onError: func(err error) error { return err }}
	f.asynq.Concurrency, f.rules["free"], f.handle = slots, nil, f.export
	return f
}

func (f *exportFleet) export(ctx context.Context, task *asynq.Task) error {
	if string(task.Payload()) != "long" {
		return nil
	}
	var step int
	if !f.neverResumes {
		saved, err := worker.LastCheckpoint(ctx)
		if err != nil {
			return err
		}
		step, _ = strconv.Atoi(string(saved))
	}
	for step < exportSteps {
		time.Sleep(exportStep)
		step++
		f.steps.Add(1)
		if err := worker.Checkpoint(ctx, []byte(strconv.Itoa(step))); err != nil {
			if _, waits := errors.AsType[*throttle.LimitedError](err); !waits {
				f.t.Errorf("Checkpoint gave %v, want a LimitedError", err)
			}
			if err = f.onError(err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *exportFleet) finishes(exports int) {
	f.t.Helper()
	f.parked(0)
	f.costNothing()
	if steps := f.steps.Load(); steps != int64(exports*exportSteps) {
		f.t.Errorf("%d exports took %d steps, want %d each", exports, steps, exportSteps)
	}
}

func TestATaskGivesUpItsSlotAtACheckpointWhenOthersWait(t *testing.T) {
	for name, c := range map[string]struct {
		taskType, otherQueue string
		onError              func(error) error
	}{
		"with a limit":     {"call", "default", nil},
		"with none":        {"free", "default", nil},
		"to another queue": {"call", "second", nil},
		"hiding the cause": {"call", "default", func(error) error { return errors.New("the export failed") }},
		"with SkipRetry":   {"call", "default", func(err error) error { return fmt.Errorf("%w: %w", err, asynq.SkipRetry) }},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newExportFleet(t, 2)
			f.asynq.Queues = map[string]int{"default": 1, c.otherQueue: 1}
			if c.onError != nil {
				f.onError = c.onError
			}
			f.enqueue(2, c.taskType, "long", asynq.MaxRetry(0))
			f.start()
			time.Sleep(1500 * time.Millisecond)
			f.enqueue(1, "call", "short", asynq.Queue(c.otherQueue))
			time.Sleep(2 * exportStep)
			if short, long := f.startsOf("short"), f.startsOf("long"); short != 1 || long != 3 {
				t.Errorf("%d starts of the short task and %d of the long ones, want 1 and 3", short, long)
			}
			f.finishes(2)
		})
	}
}

func TestATaskKeepsItsSlotAtACheckpoint(t *testing.T) {
	for name, arrange := range map[string]func(*exportFleet){
		"if nobody waits": func(f *exportFleet) { f.start() },
		"if only tasks of its own lane wait": func(f *exportFleet) {
			f.enqueue(1, "call", "long")
			f.parkAll("api", func() { f.parked(2) })
		},
		"if its handler ignores the error": func(f *exportFleet) {
			f.onError = func(error) error { return nil }
			f.enqueue(1, "call", "short")
			f.start()
		},
		"if its handler would start over": func(f *exportFleet) {
			f.neverResumes = true
			f.enqueue(1, "call", "short")
			f.start()
		},
	} {
		runSimulated(t, name, func(t *testing.T) {
			f := newExportFleet(t, 1)
			f.enqueue(1, "call", "long", asynq.MaxRetry(0))
			arrange(f)
			f.started(1)
			f.until("all are done", func() bool { time.Sleep(exportStep); return f.queue().Size == 0 })
			f.finishes(f.startsOf("long"))
			if pickups, done := f.pickups.Load(), f.queue().ProcessedTotal; pickups != int64(done) {
				t.Errorf("%d tasks took %d pickups", done, pickups)
			}
		})
	}
}
