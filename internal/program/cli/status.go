package cli

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/sluice/sluice/internal/status/differences"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/worker"
)

// Status is the status command.
type Status struct {
	FleetFlags
	JSONFlag
	Task   string `placeholder:"ID" help:"Say what holds this one task, and when it should start."`
	Search string `placeholder:"TEXT" help:"List only the keys that contain this text."`
	Keys   int    `default:"10" help:"How many keys to list for each limit."`
}

// Run prints the state of the fleet, or of one task.
func (c *Status) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		inspector, err := worker.NewInspector(s.queue, s.options)
		if err != nil {
			return err
		}
		if c.Task != "" {
			task, err := inspector.Task(ctx, c.Task)
			if err != nil {
				return err
			}
			return printAs(c.JSONFlag, task, statusview.PrintTask)
		}
		status, err := inspector.Status(ctx, worker.StatusQuery{Search: c.Search, Keys: c.Keys})
		if err != nil {
			return err
		}
		status.Differences = differences.Of(s.fleet, s.file)
		return printAs(c.JSONFlag, status, statusview.Print)
	})
}

// JSONFlag is the flag of the commands that scripts read.
type JSONFlag struct {
	JSON bool `help:"Print JSON."`
}

// printAs prints a value as one line of JSON if the flag asks for it, else as text.
func printAs[T any](flag JSONFlag, value T, text func(io.Writer, T) error) error {
	if flag.JSON {
		return json.NewEncoder(os.Stdout).Encode(value)
	}
	return text(os.Stdout, value)
}
