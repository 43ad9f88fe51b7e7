package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/embedded"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/queue/batch"
	"github.com/sluice/sluice/internal/redact"
)

// Batch is the batch command.
type Batch struct {
	InputFlags
	Output       string   `short:"o" placeholder:"FILE" help:"Write each line's outcome and reply here: a table for FILE.csv or FILE.tsv, else JSON Lines; - for standard output."`
	Keep         []string `sep:"none" placeholder:"PATH" help:"Copy this field of each input line into the output. May be repeated. Without it, a table gets every field."`
	Column       []column `sep:"none" placeholder:"NAME=PATH" help:"Give a table this field of the reply, in place of the whole reply. May be repeated."`
	DryRun       bool     `help:"Send nothing. Print the first request, the cost, the limit that binds and the time."`
	First        int      `placeholder:"N" help:"Run only the first N lines, as a sample. A later command does not call them again."`
	MaxFailures  int64    `placeholder:"N" help:"Stop once N lines have failed. The same command carries on."`
	RetryUnknown bool     `help:"Send again the calls that may have been carried out."`
	Restart      bool     `help:"Discard the answers so far, and call every line again."`
	Listen       string   `placeholder:"ADDR" help:"Serve the dashboard, metrics and health checks here meanwhile."`

	outagePatience time.Duration // zero means defaultOutagePatience
}

// Validate is called by kong. A zero that was typed must not pass for no limit.
func (c *Batch) Validate(parsed *kong.Context) error {
	for _, flag := range parsed.Flags() {
		if flag.Set && (flag.Name == "first" && c.First < 1 || flag.Name == "max-failures" && c.MaxFailures < 1) {
			return fmt.Errorf("--%s must be 1 or more", flag.Name)
		}
	}
	return c.checkOutputFlags()
}

// Run calls the lines that have no answer. It stops early if too many fail, or if an outage holds it for ten minutes.
func (c *Batch) Run(ctx context.Context) error {
	cfg, err := loadToRun(c.Config)
	if err != nil {
		return err
	}
	task, err := cfg.Task(c.Task)
	if err != nil {
		return err
	}
	if c.ID != nil {
		if err := batch.CheckID(*c.ID); err != nil {
			return err
		}
	}
	cfg.Schedules = nil // only long-running workers run schedules
	r := &batchRun{flags: c, ended: make(chan struct{}, 1)}
	r.store = &redisStore{run: r}
	if cfg.Redis == nil && task.Notify != nil {
		return fmt.Errorf("task %q has notify, and with no redis its callbacks would be lost when this command ends; set redis, or take notify out", task.Type)
	}
	if cfg.Redis == nil {
		store, err := embedded.Start()
		if err != nil {
			return err
		}
		defer store.Close()
		cfg.Redis = config.RedisWith(store.Options())
		c.Listen = cmp.Or(c.Listen, cfg.Listen) // no other process can be serving this store
		r.store = &localStore{run: r}
	}
	if r.session, err = connect(ctx, cfg, cfg.Logger(&r.shown), c.Listen); err != nil {
		return err
	}
	defer r.close()
	if r.in, err = r.openInput(ctx, c.File, c.Format, task); err != nil {
		return err
	}
	defer r.in.close()
	if err = r.start(ctx); r.page != nil {
		r.page.End(ctx)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk is full: %w", err)
	}
	return err
}

// A batchRun is one batch command. The journal has the outcomes of every command of its run.
type batchRun struct {
	*session
	flags   *Batch
	in      *input
	store   batchStore
	journal *journal.Journal
	output  *output
	shown   progress

	spool  *journal.Scratch // the payloads, so that the run does not depend on the file
	lines  []line           // all of the input's
	wanted int              // how many of the first lines are to have an answer

	batch batch.Indexed
	tasks []int // for each index of the batch, the place of its line in lines, or noLine

	working    context.Context // ends when no more calls should start
	halt       context.CancelCauseFunc
	failedHere atomic.Int64  // lines that have newly failed in this process's worker
	ended      chan struct{} // told of each outcome

	mu          sync.Mutex // guards the fields below, and each line's open
	tally       tally      // of the wanted lines; those that are open count as unfinished
	newFailures int64
}

// start changes nothing until it knows that no answer would be lost or paid for again.
func (r *batchRun) start(ctx context.Context) (err error) {
	began := time.Now()
	if r.output, err = r.openOutput(); err != nil {
		return err
	}
	if err := r.openJournal(); err != nil {
		return err
	}
	if err := r.readLines(ctx); err != nil {
		return err
	}
	if err := r.output.chooseColumns(); err != nil {
		return err
	}
	if err := r.takeUp(ctx); err != nil {
		return err
	}
	if err := r.sayMissingRows(); err != nil {
		return err
	}
	if r.flags.DryRun {
		return r.printWorkload(ctx)
	}
	r.introduce()
	var stopped error
	if r.tally[journal.Unfinished] > 0 {
		// An output that cannot be written shows itself before anything is paid.
		if err := r.output.refresh(); err != nil {
			return err
		}
		stopped = r.run(ctx)
	} else if err := r.store.submit(ctx); err != nil {
		return err
	}
	if failure := errors.Join(r.journal.Sync(), r.output.finish()); failure != nil && stopped != nil {
		// The cause is not wrapped, or an interruption would hide the failure.
		stopped = fmt.Errorf("%s; also, %w", stopped.Error(), failure)
	} else if failure != nil {
		stopped = failure
	}
	return cmp.Or(stopped, r.summarise(time.Since(began)))
}

// say prints a line on standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, redact.Printable(fmt.Sprintf(format, args...)))
}
