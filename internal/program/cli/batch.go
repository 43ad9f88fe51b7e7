package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/program/jsonl"
	"github.com/sluice/sluice/scheduler"
)

const (
	// asynq's 25 retries would keep the command waiting for hours.
	batchRetries = 5
	// Replies are fetched in the order of the input, so one may wait in Redis
	// for a slower line before it, or for the command to be run again.
	replyRetention = 7 * 24 * time.Hour
)

// Batch is the batch command.
type Batch struct {
	InputFlags
	Output      string   `short:"o" placeholder:"FILE" help:"Write each line's outcome and reply here as JSON Lines; - for standard output."`
	Keep        []string `sep:"none" placeholder:"PATH" help:"Copy this field of each input line into its output line. May be repeated."`
	DryRun      bool     `help:"Send nothing. Print the first request, the cost, the limit that binds and the time."`
	First       int64    `placeholder:"N" help:"Run only the first N lines, as a sample."`
	MaxFailures int64    `placeholder:"N" help:"Stop once N lines have failed. The run can be carried on."`
	Restart     bool     `help:"Discard the unfinished run in the output's journal, and start afresh."`
	Listen      string   `placeholder:"ADDR" help:"Serve the dashboard, metrics and health checks here meanwhile."`

	outagePatience time.Duration // zero means defaultOutagePatience
}

// Validate is called by kong. A zero that was typed must not pass for no limit.
func (c *Batch) Validate(parsed *kong.Context) error {
	for _, flag := range parsed.Flags() {
		if flag.Set && (flag.Name == "first" && c.First < 1 || flag.Name == "max-failures" && c.MaxFailures < 1) {
			return fmt.Errorf("--%s must be 1 or more", flag.Name)
		}
	}
	if len(c.Keep) > 0 && c.Output == "" {
		return errors.New("--keep needs --output")
	}
	return nil
}

// Run works until each line of the file has an outcome, too many have failed,
// or an outage has held it for ten minutes.
func (c *Batch) Run(ctx context.Context) error {
	cfg, err := loadToRun(c.Config)
	if err != nil {
		return err
	}
	task, err := cfg.Task(c.Task)
	if err != nil {
		return err
	}
	cfg.Schedules = nil // only long-running workers run schedules
	r := &batchRun{flags: c, durable: cfg.Redis != nil}
	var hooks []redis.Hook
	if !r.durable {
		store, err := embedded.Start()
		if err != nil {
			return err
		}
		defer store.Close()
		cfg.Redis = config.RedisWith(store.Options())
		c.Listen = cmp.Or(c.Listen, cfg.Listen) // no other process can be serving this store
		hooks = append(hooks, &r.replies)
	} else if c.Restart && c.ID != nil {
		return errors.New("--restart discards a journal, and this batch is in Redis; to start afresh, give another --id")
	}
	if r.session, err = connect(ctx, cfg, cfg.Logger(&r.shown), c.Listen, hooks...); err != nil {
		return err
	}
	defer r.close()
	if r.in, err = r.openInput(ctx, c.File, c.Format, task); err != nil {
		return err
	}
	defer r.in.close()
	if c.DryRun {
		return r.dryRun(ctx)
	}
	if err = r.start(ctx); r.page != nil {
		r.page.End(ctx)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk is full: %w", err)
	}
	return err
}

// A batchRun is one run of the batch command.
type batchRun struct {
	*session
	flags   *Batch
	durable bool // the config names a Redis
	in      *input
	total   int64 // how many of the input's lines are run
	batch   scheduler.Batch
	output  *output
	local   *localRun // nil with Redis
	replies replyCatcher
	shown   progress
	info    atomic.Pointer[scheduler.BatchInfo] // the counts last read

	working context.Context // ends when no more calls should start
	halt    context.CancelCauseFunc
	failed  atomic.Int64 // tasks that have failed for good in this process
}

// start stores the lines and runs them. Until then the output is untouched, so an error loses nothing.
func (r *batchRun) start(ctx context.Context) (err error) {
	began := time.Now()
	r.describeBatch(ctx)
	if err := r.checkKept(ctx); err != nil {
		return err
	}
	if r.output, err = openOutput(r.flags.Output, r.flags.Keep, r.in); err != nil {
		return err
	}
	defer r.output.close()
	if !r.durable {
		if r.local, err = openLocal(ctx, r); err != nil {
			return err
		}
		defer r.local.close()
	}
	if r.in.isEmpty() {
		return errors.Join(r.output.begin(), r.finish())
	}
	if r.durable {
		sample := *r.in
		sample.total = r.total
		if _, err := r.enqueue(ctx, r.batch, &sample, &r.shown); err != nil {
			return err
		}
	}
	if err := r.run(ctx); err != nil {
		return err
	}
	info, err := r.summarise(ctx, time.Since(began))
	if err == nil {
		err = r.finish()
	}
	switch skipped := r.total - info.Done - info.Failed; {
	case err != nil:
		return err
	case skipped > 0:
		return fmt.Errorf("%d of %d tasks were cancelled", skipped, r.total)
	case info.Failed > 0:
		return fmt.Errorf("%d of %d tasks failed", info.Failed, r.total)
	}
	return nil
}

func (r *batchRun) finish() error {
	if r.local == nil {
		return nil
	}
	return r.local.finish()
}

func (r *batchRun) describeBatch(ctx context.Context) {
	r.total, r.batch = r.in.total, r.flags.batch(ctx, r.in)
	if first := r.flags.First; first > 0 && first < r.total {
		r.total, r.batch.Tasks = first, firstOf(r.batch.Tasks, first)
		r.batch.Fingerprint += fmt.Sprint(":", first)
	}
	r.batch.Options = append([]asynq.Option{asynq.MaxRetry(batchRetries)}, r.batch.Options...)
	if r.flags.Output != "" {
		r.batch.Keep = max(r.in.task.Retention, replyRetention)
		r.batch.Options = append(r.batch.Options, asynq.Retention(r.batch.Keep))
	}
}

func firstOf(tasks iter.Seq2[*asynq.Task, error], n int64) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		var given int64
		for task, err := range tasks {
			if given++; !yield(task, err) || given == n {
				return
			}
		}
	}
}

// errEnough ends a scan of the input early.
var errEnough = errors.New("enough lines were read")

// lines is the run's lineSource.
func (r *batchRun) lines(ctx context.Context, visit func(index int64, line jsonl.Line) error) error {
	if r.local != nil {
		return r.local.spool.each(ctx, visit)
	}
	index := int64(-1)
	_, err := r.in.scan(ctx, r.in.reader(), func(line jsonl.Line) error {
		if index++; index == r.total {
			return errEnough
		}
		return visit(index, line)
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// checkKept refuses a --keep that no line has, before calls are paid for whose results could not be joined.
func (r *batchRun) checkKept(ctx context.Context) error {
	for _, path := range r.flags.Keep {
		_, err := r.in.scan(ctx, r.in.reader(), func(line jsonl.Line) error {
			if gjson.GetBytes(line.Data, path).Exists() {
				return errEnough
			}
			return nil
		})
		if err == nil && r.total > 0 {
			return fmt.Errorf("--keep: no line of %s has the field %q", r.in.name, path)
		}
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
	}
	return nil
}
