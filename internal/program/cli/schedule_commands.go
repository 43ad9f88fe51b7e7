package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/internal/declared"
	"github.com/sluice/sluice/internal/limit/admit"
	"github.com/sluice/sluice/internal/redact"
	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/scheduler"
)

// Schedules is the group of commands on schedules.
type Schedules struct {
	List listSchedules `cmd:"" default:"withargs" help:"Show how each schedule's latest run stands, and when the next is due."`
	Run  runSchedule   `cmd:"" help:"Enqueue a run of a schedule now."`
}

type listSchedules struct {
	FleetFlags
	JSONFlag
}

func (c *listSchedules) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		client, err := s.clientWith(s.options.Schedules)
		if err != nil {
			return err
		}
		schedules, err := client.Schedules(ctx)
		switch {
		case err != nil:
			return err
		case len(schedules) == 0:
			fmt.Fprintln(os.Stderr, "There are no schedules.")
			return nil
		case !c.JSON:
			return statusview.PrintSchedules(os.Stdout, schedules, s.limiter.Now())
		}
		for _, info := range schedules {
			if err := printAs(c.JSONFlag, info, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

type runSchedule struct {
	FleetFlags
	JSONFlag
	Name string `arg:"" help:"The schedule's name."`
}

func (c *runSchedule) Run(ctx context.Context) error {
	return c.with(ctx, func(s *fleetSession) error {
		schedule, err := findDeclared(s.merged.Schedules, "schedule", c.Name)
		if err != nil {
			return err
		}
		run, err := s.runSchedule(ctx, c.Name)
		if err != nil {
			return err
		}
		kind := "task"
		if schedule.Batch {
			kind = "batch"
		}
		return printAs(c.JSONFlag, map[string]string{"run": run}, func(w io.Writer, _ map[string]string) error {
			_, err := fmt.Fprintln(w, "enqueued", kind, redact.Printable(run))
			return err
		})
	})
}

// runSchedule prefers a worker, since a file's payload may be out of date.
func (s *fleetSession) runSchedule(ctx context.Context, name string) (run string, err error) {
	if s.fleet.RunsSchedule(name) {
		return declared.AskToRun(ctx, admit.Of(s.limiter), name)
	}
	if inFile, found := s.file.Schedules[name]; !found || inFile != s.merged.Schedules[name] {
		return "", fmt.Errorf("no worker that has the schedule %q is running, and Redis does not hold its tasks: start one, or give its config with --config", name)
	}
	client, err := s.clientWith(map[string]scheduler.Schedule{name: s.schedules()[name]})
	if err != nil {
		return "", err
	}
	return client.RunSchedule(ctx, name)
}
