package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/status/statusview"
	"github.com/sluice/sluice/worker"
)

// Tasks is the group of commands on tasks that have failed, will be retried or wait.
type Tasks struct {
	List  listTasks  `cmd:"" help:"List tasks, with their last errors."`
	Retry retryTasks `cmd:"" help:"Put failed, unknown, expired or retrying tasks back in line, under their limits."`
	Drop  dropTasks  `cmd:"" help:"Delete tasks for good."`
}

// TaskFlags choose tasks. The filters are pointers, since an empty one, as from an unset shell variable, must not mean every task.
type TaskFlags struct {
	FleetFlags
	JSONFlag
	State *string  `enum:"failed,unknown,expired,retrying,waiting" placeholder:"STATE" help:"failed, unknown, expired, retrying or waiting. The default is failed, or with IDs any state."`
	Task  *string  `short:"t" placeholder:"TYPE" help:"Only tasks of this type."`
	Limit *string  `placeholder:"NAME" help:"Only tasks under this limit."`
	Key   *string  `placeholder:"KEY" help:"Only tasks with this key."`
	All   bool     `help:"Every task in that state."`
	IDs   []string `arg:"" optional:"" sep:"none" name:"id" help:"Only these tasks."`
}

func (f TaskFlags) validate(changes bool) error {
	filters := []*string{f.State, f.Task, f.Limit, f.Key}
	for i, name := range []string{"state", "task", "limit", "key"} {
		if filters[i] != nil && *filters[i] == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	switch {
	case f.All && len(f.IDs) > 0:
		return errors.New("give --all or IDs, not both")
	case changes && !f.All && len(f.IDs) == 0 && cmp.Or(filters...) == nil:
		return errors.New("name the tasks by their IDs or by a filter, or give --all for every failed task")
	}
	return nil
}

func (f TaskFlags) filter() worker.TaskFilter {
	text := func(flag *string) string { return *cmp.Or(flag, new("")) }
	return worker.TaskFilter{State: text(f.State), Type: text(f.Task), Limit: text(f.Limit), Key: text(f.Key), IDs: f.IDs, All: f.All}
}

// count reads as "3 failed tasks", which reminds the user of the state that applied.
func (f TaskFlags) count(n int64) string {
	if len(f.IDs) > 0 {
		return tasks(n)
	}
	state := cmp.Or(f.filter().State, "failed")
	if n == 1 {
		return "1 " + state + " task"
	}
	return fmt.Sprint(n, " ", state, " tasks")
}

// inspect runs a command, and then helps a user who may not know that the state has a default.
func (f TaskFlags) inspect(ctx context.Context, command func(*worker.Inspector, worker.TaskFilter) (found int64, err error)) error {
	return f.with(ctx, func(s *fleetSession) error {
		inspector, err := worker.NewInspector(s.queue, s.options)
		if err != nil {
			return err
		}
		filter, metUnknown := f.filter(), false
		filter.OnUnknown = func() { metUnknown = true }
		found, err := command(inspector, filter)
		if err != nil || f.State != nil || len(f.IDs) > 0 {
			return err
		}
		if metUnknown {
			fmt.Fprintln(os.Stderr, "Calls that the API may have carried out were left out. For those, give --state unknown.")
		} else if found == 0 {
			fmt.Fprintln(os.Stderr, "For tasks that have not failed for good, give --state retrying, --state waiting or --state expired.")
		}
		return nil
	})
}

type listTasks struct{ TaskFlags }

func (c *listTasks) Validate() error { return c.validate(false) }

func (c *listTasks) Run(ctx context.Context) error {
	return c.inspect(ctx, func(inspector *worker.Inspector, filter worker.TaskFilter) (int64, error) {
		printAll := printTaskTables
		if c.JSON {
			printAll = printTaskLines
		}
		n, err := printAll(os.Stdout, inspector.Tasks(ctx, filter))
		if err == nil {
			fmt.Fprintln(os.Stderr, c.count(n))
		}
		return n, err
	})
}

// printTaskTables starts a new table now and then, so that a long list need not be held to align it.
func printTaskTables(w io.Writer, all iter.Seq2[worker.ListedTask, error]) (n int64, err error) {
	const tableRows = 1000
	var rows []worker.ListedTask
	flush := func() error {
		defer func() { rows = rows[:0] }()
		if len(rows) == 0 {
			return nil
		}
		return statusview.PrintTasks(w, rows, time.Now())
	}
	for task, err := range all {
		if err != nil {
			return n, errors.Join(err, flush())
		}
		task.Payload = nil
		if rows, n = append(rows, task), n+1; len(rows) == tableRows {
			if err := flush(); err != nil {
				return n, err
			}
		}
	}
	return n, flush()
}

func printTaskLines(w io.Writer, all iter.Seq2[worker.ListedTask, error]) (n int64, err error) {
	type line struct {
		worker.ListedTask
		JSON  json.RawMessage `json:"payload,omitempty"`
		Bytes []byte          `json:"payload_base64,omitempty"`
	}
	out := json.NewEncoder(w)
	for task, err := range all {
		next := line{ListedTask: task, Bytes: task.Payload}
		if json.Valid(task.Payload) && utf8.Valid(task.Payload) {
			next.JSON, next.Bytes = task.Payload, nil
		}
		if err == nil {
			err = out.Encode(next)
		}
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

type retryTasks struct{ TaskFlags }

func (c *retryTasks) Validate() error { return c.validate(true) }

func (c *retryTasks) Run(ctx context.Context) error {
	return c.change(ctx, "retried", (*worker.Inspector).RetryTasks)
}

type dropTasks struct{ TaskFlags }

func (c *dropTasks) Validate() error { return c.validate(true) }

func (c *dropTasks) Run(ctx context.Context) error {
	return c.change(ctx, "dropped", (*worker.Inspector).DropTasks)
}

// change says how many tasks it touched, also if it stops early.
func (f TaskFlags) change(ctx context.Context, verb string, act func(*worker.Inspector, context.Context, worker.TaskFilter) (int64, error)) error {
	return f.inspect(ctx, func(inspector *worker.Inspector, filter worker.TaskFilter) (int64, error) {
		n, err := act(inspector, ctx, filter)
		printErr := printAs(f.JSONFlag, map[string]int64{verb: n}, func(w io.Writer, _ map[string]int64) error {
			_, err := fmt.Fprintln(w, verb, f.count(n))
			return err
		})
		return n, cmp.Or(err, printErr)
	})
}
