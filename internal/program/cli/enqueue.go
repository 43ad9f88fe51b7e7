package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/records"
	"github.com/sluice/sluice/scheduler"
)

// InputFlags are the flags that enqueue and batch share.
type InputFlags struct {
	ConfigFlag
	Task   string         `short:"t" required:"" placeholder:"TYPE" help:"The task type, from the config's tasks."`
	ID     *string        `placeholder:"ID" help:"Names the batch. The same ID and lines carry on where an interrupted run stopped."`
	Format records.Format `placeholder:"FORMAT" help:"jsonl, json (an array), csv, tsv or xlsx. By default the file's extension decides."`
	File   string         `arg:"" help:"A CSV, TSV, Excel, JSON or JSON Lines file of payloads, or - for standard input."`
}

// Enqueue is the enqueue command.
type Enqueue struct{ InputFlags }

// Run enqueues the file as one batch.
func (c *Enqueue) Run(ctx context.Context) error {
	return c.with(ctx, func(s *session) error {
		task, err := s.cfg.Task(c.Task)
		if err != nil {
			return err
		}
		in, err := s.openInput(ctx, c.File, c.Format, task)
		if err != nil {
			return err
		}
		defer in.close()
		if in.isEmpty() {
			return nil
		}
		info, err := s.enqueue(ctx, c.batch(ctx, in), in, &progress{})
		if err != nil {
			return err
		}
		return printBatch(os.Stdout, info)
	})
}

func (f InputFlags) batch(ctx context.Context, in *input) scheduler.Batch {
	id := strings.ToLower(rand.Text()[:12])
	if f.ID != nil { // an empty one, as from an unset shell variable, is refused later
		id = *f.ID
	}
	return scheduler.Batch{ID: id, Fingerprint: in.fingerprint, Tasks: in.tasks(ctx), Options: in.task.Options}
}

func (in *input) isEmpty() bool {
	if in.total == 0 {
		fmt.Fprintln(os.Stderr, "The input has no lines; there is nothing to do.")
	}
	return in.total == 0
}

func (s *session) enqueue(ctx context.Context, batch scheduler.Batch, in *input, shown *progress) (scheduler.BatchInfo, error) {
	// Print the ID first, so that the user can resume even after kill -9.
	fmt.Fprintf(os.Stderr, "Enqueueing %s. If this is interrupted, run it again with --id %q\n", tasks(in.total), batch.ID)
	shown.start(in.total)
	defer shown.stop()
	batch.Progress = func(enqueued int64) { shown.show(enqueued, "enqueued", "") }
	info, err := s.client.EnqueueBatch(ctx, batch)
	if errors.Is(err, scheduler.ErrBatchMismatch) {
		err = fmt.Errorf("batch %q was begun with other lines, or for another task type or queue; give the same again, or another --id", batch.ID)
	}
	return info, err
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
