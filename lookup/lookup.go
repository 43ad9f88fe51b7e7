// Package lookup reads each tenant's host and credentials from a CSV file, as the program's lookup setting does.
package lookup

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/table"
)

// ErrNoRow is wrapped by the error for a key that has no row.
var ErrNoRow = table.ErrNoRow

// A Row has a cell for each of [Config.Columns], by that name. None is empty.
type Row = table.Row

// Config says what a program needs of a file. A file that does not give it is refused, at first and after each edit.
type Config struct {
	Columns []string
	// Check, if set, is called with each row and must not keep it. Its error is logged, so it should quote no secret.
	Check func(Row) error
	// Logger is told of each edit that is taken or refused. It defaults to [slog.Default].
	Logger *slog.Logger
}

// A Table has the rows of a file of up to 64 MiB, by their first column. It reads the file again about a second
// after a change, and keeps the last good rows through a bad edit. It is safe for concurrent use.
type Table struct {
	rows *table.View
	stop func()
}

// Open reads a file whose first line names its columns, and follows it until [Table.Close]. No error quotes a cell.
func Open(path string, cfg Config) (*Table, error) {
	file, err := table.Open(path)
	if err != nil {
		return nil, fmt.Errorf("lookup: %w", err)
	}
	rows, err := file.View(slices.Clone(cfg.Columns), cfg.Check)
	if err != nil {
		return nil, fmt.Errorf("lookup: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go file.Watch(ctx, cmp.Or(cfg.Logger, slog.Default()))
	return &Table{rows: rows, stop: stop}, nil
}

// Row gives a key's row, and never waits for the file. A row with an empty cell in one of the columns counts as missing.
//
// If a worker.Rule's function returns the error, its task waits for the row and status says why. The error
// quotes the key, and wraps [ErrNoRow] and worker.ErrTemporary.
func (t *Table) Row(key string) (Row, error) {
	row, err := t.rows.Row(key)
	if err != nil {
		return nil, &rules.Lack{Err: err}
	}
	return row, nil
}

// Close stops following the file. The rows stay as they are.
func (t *Table) Close() { t.stop() }
