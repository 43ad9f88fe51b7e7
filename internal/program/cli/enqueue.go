package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/records"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/scheduler"
)

// InputFlags are the flags that enqueue and batch share.
type InputFlags struct {
	ConfigFlag
	Task   string         `short:"t" required:"" placeholder:"TYPE" help:"The task type, from the config's tasks."`
	ID     *string        `placeholder:"ID" help:"Names the batch. With Redis, the same ID and lines are one batch, on whichever machine."`
	Format records.Format `placeholder:"FORMAT" help:"jsonl, json (an array), csv, tsv or xlsx. By default the file's extension decides."`
	File   string         `arg:"" help:"A CSV, TSV, Excel, JSON or JSON Lines file of payloads, or - for standard input."`
}

// Enqueue is the enqueue command.
type Enqueue struct {
	InputFlags
	Notify *string `placeholder:"TYPE" help:"Enqueue a task of this type once, with the batch's counts, when the batch ends."`
}

// Run enqueues the file as one batch.
func (c *Enqueue) Run(ctx context.Context) error {
	return c.with(ctx, func(s *session) error {
		task, err := s.cfg.Task(c.Task)
		if err != nil {
			return err
		}
		var notify *asynq.Task
		if c.Notify != nil {
			if notify, err = s.cfg.Notify(*c.Notify, task, ""); err != nil {
				return fmt.Errorf("--notify: %w", err)
			}
		}
		in, err := s.openInput(ctx, c.File, c.Format, task)
		if err != nil {
			return err
		}
		defer in.close()
		if notify == nil && in.isEmpty() {
			return nil
		}
		return c.enqueue(ctx, s, in, notify)
	})
}

// enqueue names a batch with no --id after its input, so that the same command finds it again.
func (c *Enqueue) enqueue(ctx context.Context, s *session, in *input, notify *asynq.Task) error {
	id := c.idOr(in.fingerprint[:16])
	if c.ID == nil {
		// An error, so that a job which means to enqueue the same lines each day does not quietly stop.
		if earlier, err := s.client.Batch(forecast.Skip(ctx), id); err == nil && earlier.Sealed {
			return fmt.Errorf("these lines were all enqueued at %s, as batch %s, so none was added; to run them again, give a new --id",
				earlier.Created.Local().Format(time.RFC3339), id)
		}
	}
	say("Enqueueing %s as batch %q. If this is interrupted, the same command enqueues the rest.", tasks(in.total), id)
	if path := in.task.Policy.Merge; path != "" {
		say("A batch's tasks are never merged away, so every line runs, one at a time for each %s.", path)
	}
	var shown progress
	shown.start(in.total)
	info, err := s.client.EnqueueBatch(ctx, scheduler.Batch{
		ID: id, Fingerprint: in.fingerprint, Tasks: in.tasks(ctx), Options: in.task.Options, Notify: notify,
		Progress: func(enqueued int64) { shown.show(enqueued, "enqueued", "") },
	})
	shown.stop()
	switch {
	case errors.Is(err, scheduler.ErrBatchMismatch):
		return batchMismatch(id)
	case errors.Is(err, scheduler.ErrBatchCancelled):
		return fmt.Errorf("%w; to run every line again, give a new --id", err)
	case err != nil:
		return err
	}
	return printBatch(os.Stdout, info)
}

func batchMismatch(id string) error {
	return fmt.Errorf("batch %q was begun with other lines, or for another task or queue; give the same again, or another --id", id)
}

// idOr keeps an empty --id, as from an unset shell variable, so that it is refused.
func (f InputFlags) idOr(fallback string) string {
	if f.ID == nil {
		return fallback
	}
	return *f.ID
}

func (in *input) isEmpty() bool {
	if in.total == 0 {
		fmt.Fprintln(os.Stderr, "The input has no lines; there is nothing to do.")
	}
	return in.total == 0
}

// openInput judges the lines by the limits as they now stand, live changes included.
func (s *session) openInput(ctx context.Context, name string, format records.Format, task *config.Task) (*input, error) {
	if err := s.loadLiveChanges(ctx); err != nil {
		return nil, err
	}
	return openInput(ctx, name, format, task, s.limiter)
}

func tasks(n int64) string {
	if n == 1 {
		return "1 task"
	}
	return fmt.Sprint(n, " tasks")
}
