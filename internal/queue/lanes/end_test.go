package lanes

import (
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/queue/schedule"
)

func endMove(task Task, reason string) Move {
	return Move{Action: End, Task: task, From: task.Lane, Reason: reason}
}

func (f *fixture) wantOutcomes(c Commit, want ...Outcome) {
	f.t.Helper()
	var got []Outcome
	for _, result := range f.commit(c) {
		got = append(got, result.Outcome)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("outcomes %q, want %q", got, want)
	}
}

func TestAnEndedTaskIsArchivedAndCountedOnce(t *testing.T) {
	eachOddID(t, func(f *fixture, id string) {
		f.park(id, DefaultWidth, id+"parked")
		f.enqueue(id + "pending")
		claim := f.claim(2)
		c := Commit{
			Attempt: "once", Gates: []GateUpdate{{Gate: gateFor(id), Due: f.now, Width: DefaultWidth}},
			Moves: []Move{endMove(claim.Pending[0], "no \xff key"), endMove(tasksAt(claim.Gates[0])[0], "no \xff key")},
		}
		f.wantOutcomes(c, Ended, Ended)
		f.wantNoChange("*", func() { f.wantOutcomes(c, Ended, Ended) })
		c.Attempt = "another"
		f.wantOutcomes(c, Left, Left)

		inspector := asynq.NewInspectorFromRedisClient(f.rdb)
		archived, err := inspector.ListArchivedTasks("default")
		f.check(err)
		for _, task := range archived {
			if task.LastErr != "no \uFFFD key" || task.Retried != 0 || time.Since(task.LastFailedAt) > time.Hour {
				f.t.Errorf("archived %+v", task)
			}
		}
		info, err := inspector.GetQueueInfo("default")
		f.check(err)
		if len(archived) != 2 || info.Size != 2 || info.Processed != 2 || info.Failed != 2 || info.ProcessedTotal != 2 || info.FailedTotal != 2 {
			f.t.Errorf("%d tasks are archived, and the queue is %+v", len(archived), info)
		}
		f.claim(2)
		if left := f.dump(f.queue.Key("*")); len(left) > 0 {
			f.t.Errorf("keys are left: %v", left)
		}
	})
}

func TestATaskThatChangedAfterItsClaimIsNotEnded(t *testing.T) {
	for name, change := range map[string]func(f *fixture) error{
		"its payload was mended": func(f *fixture) error {
			return asynq.NewInspectorFromRedisClient(f.rdb).UpdateTaskPayload("default", "task", []byte("mended"))
		},
		"its call was answered": func(f *fixture) error { return f.KeepAnswer(f.t.Context(), "task", Answer{}) },
		"its queue was paused":  func(f *fixture) error { return asynq.NewInspectorFromRedisClient(f.rdb).PauseQueue("default") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.park("a", DefaultWidth, "task")
			task := tasksAt(f.claim(1).Gates[0])[0]
			f.check(change(f))
			f.wantOutcomes(Commit{Moves: []Move{endMove(task, "no key")}}, Left)
			f.wantState("task", asynq.TaskStateScheduled)
		})
	}
}

func TestAnEndedTaskCountsInItsBatchOrSchedule(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	now := time.UnixMicro(f.now)
	encode := func(id string) *queue.Encoded {
		task, err := queue.Encode(asynq.NewTask("call", nil), asynq.TaskID(id))
		f.check(err)
		return task
	}
	chunk := batch.Chunk{Batch: "b", Keep: time.Hour, Last: true}
	for index := range int64(2) {
		chunk.Tasks = append(chunk.Tasks, batch.Task{Task: encode(batch.TaskID("b", index)), Route: queue.Route{Lane: batch.Lane("b")}})
	}
	_, err := batch.Append(ctx, f.queue, chunk, now)
	f.check(err)
	nightly, run := schedule.New(f.queue, "nightly"), schedule.RunID("nightly", now)
	_, err = nightly.ClaimTick(ctx, schedule.Claim{Tick: now, Run: run, Task: encode(run)}, now)
	f.check(err)

	claim := f.claim(4)
	lines := tasksAt(claim.Gates[0])
	moves := []Move{endMove(claim.Pending[0], "no key"), endMove(lines[0], "no key"), endMove(lines[1], "outcome unknown: cut short")}
	f.wantOutcomes(Commit{Moves: moves}, Ended, Ended, Ended)

	if state, err := batch.Read(ctx, f.queue, "b"); err != nil || state.Failed != 2 || state.Unknown != 1 || !state.Ended {
		t.Errorf("the batch is %+v (%v), want it ended with two failures, one of them unknown", state, err)
	}
	if state, err := nightly.Read(ctx); err != nil || state.Noted != (schedule.Report{State: schedule.RunFailed, Error: "no key"}) {
		t.Errorf("the schedule is %+v (%v), want its run failed", state, err)
	}
}

func TestAWidthReadsBackAsItWasSet(t *testing.T) {
	for _, width := range []Width{{Open: true}, DefaultWidth, {Tasks: 1}, {Tasks: 64}} {
		f := newFixture(t)
		f.park("a", width, "task")
		if got := f.claim(0).View.FirstWidth; got != width {
			t.Errorf("the width is %+v, want %+v", got, width)
		}
		if stored := f.rdb.HExists(t.Context(), f.queue.Key("width"), gateFor("a").String()).Val(); stored == (width == DefaultWidth) {
			t.Errorf("the width %+v is stored: %t, though only the default is left out", width, stored)
		}
	}
}
