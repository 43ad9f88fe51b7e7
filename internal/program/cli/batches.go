package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/forecast"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/throttle"
)

// Batches is the group of commands on batches that are already enqueued.
type Batches struct {
	Show     showBatches   `cmd:"" help:"Show the counts of one batch, or of all."`
	Failures batchFailures `cmd:"" help:"List the tasks of a batch that failed, or whose outcome is unknown."`
	Retry    retryBatch    `cmd:"" help:"Run the failed tasks of a batch again, but none whose outcome is unknown."`
	Cancel   cancelBatch   `cmd:"" help:"Drop the tasks of a batch that have not started."`
}

type showBatches struct {
	FleetFlags
	JSONFlag
	ID string `arg:"" optional:"" help:"The batch's ID."`
}

func (c *showBatches) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) (err error) {
		batches := make([]scheduler.BatchInfo, 1)
		if c.ID == "" {
			batches, err = s.client.Batches(ctx)
		} else {
			batches[0], err = s.client.Batch(ctx, c.ID)
		}
		if err != nil {
			return err
		}
		if len(batches) == 0 {
			fmt.Fprintln(os.Stderr, "There are no batches.")
		}
		for _, info := range batches {
			if err := printAs(c.JSONFlag, info, printBatch); err != nil {
				return err
			}
		}
		return nil
	})
}

func printBatch(w io.Writer, info scheduler.BatchInfo) error {
	text := fmt.Sprintf("batch %s: %s, %d waiting, %d running, %d done, %d failed",
		redact.Printable(info.ID), tasks(info.Total), info.Waiting, info.Running, info.Done, info.Failed-info.Unknown)
	if info.Unknown > 0 {
		text += fmt.Sprintf(", %d unknown", info.Unknown)
	}
	if info.Skipped > 0 {
		text += fmt.Sprintf(", %d skipped", info.Skipped)
	}
	if info.Cancelled > 0 {
		text += fmt.Sprintf(", %d cancelled", info.Cancelled)
	}
	switch {
	case info.Ended:
		text += "; ended"
	case !info.Sealed:
		text += "; not all of it is enqueued"
	case info.AtLeast:
		text += "; will not finish before " + info.ExpectedFinish.Local().Format(time.RFC3339) + ": " + redact.Printable(info.ForecastNote)
	case !info.ExpectedFinish.IsZero():
		text += "; expected to finish at " + info.ExpectedFinish.Local().Format(time.RFC3339)
	case info.ForecastNote != "":
		text += "; no forecast: " + redact.Printable(info.ForecastNote)
	}
	if info.API != nil {
		text += "\n  " + describeAPI(*info.API)
	}
	_, err := fmt.Fprintln(w, text)
	return err
}

// describeAPI says how an API holds a batch back, and what it last said.
func describeAPI(api throttle.APIState) string {
	text := statusview.Subject(api) + ": "
	if breakerOpen(&api) {
		text += "the API is " + statusview.Condition(&api) + " since " + api.DownSince.Local().Format(time.RFC3339) + "; "
	} else if api.LearntRate > 0 {
		text += statusview.Condition(&api) + "; "
	}
	return text + "the last trouble was " + statusview.Words(api)
}

// BatchArg names the batch that a command acts on.
type BatchArg struct {
	FleetFlags
	ID string `arg:"" help:"The batch's ID."`
}

type batchFailures struct {
	BatchArg
	JSONFlag
}

func (c *batchFailures) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		for failure, err := range s.client.BatchFailures(ctx, c.ID) {
			if err == nil {
				err = printAs(c.JSONFlag, failure, printFailure)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func printFailure(w io.Writer, f scheduler.Failure) error {
	_, err := fmt.Fprintln(w, redact.Printable(fmt.Sprintf("payload %d (task %s): %s", f.Index+1, f.TaskID, f.Error)))
	return err
}

type retryBatch struct{ BatchArg }

func (c *retryBatch) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		n, err := s.client.RetryBatch(ctx, c.ID)
		if n > 0 || err == nil {
			fmt.Println(tasks(n), "will run again")
		}
		if err != nil {
			return err
		}
		info, err := s.client.Batch(forecast.Skip(ctx), c.ID)
		if info.Unknown > 0 {
			fmt.Println(tasks(info.Unknown), "with an unknown outcome will not; worker tasks retry --state unknown sends such calls again")
		}
		return err
	})
}

type cancelBatch struct{ BatchArg }

func (c *cancelBatch) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		if err := s.client.CancelBatch(ctx, c.ID); err != nil {
			return err
		}
		info, err := s.client.Batch(ctx, c.ID)
		if err != nil {
			return err
		}
		return printBatch(os.Stdout, info)
	})
}
