// Package table holds a lookup file: a CSV with a row for each tenant, which is read again when it changes.
// Its cells may be secrets, so no error or log line quotes one.
package table

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/program/records"
)

// ErrNoRow is wrapped by the error for a key that the file does not provide for, until somebody edits it.
var ErrNoRow = errors.New("no row")

// A File has the last good version of a file. It is safe for concurrent use, and a reading holds up no [View.Row].
type File struct {
	path    string
	current atomic.Pointer[version]

	mu    sync.Mutex // is held over each reading
	views []*View
	watch watch
}

// Open reads a file for the first time.
func Open(path string) (*File, error) {
	first, info, err := read(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, watch: watch{seen: info, settled: true}}
	f.current.Store(first)
	return f, nil
}

// Path gives the name that the file was opened by.
func (f *File) Path() string { return f.path }

// Len gives the number of rows.
func (f *File) Len() int { return len(f.current.Load().rows) }

// A View is the columns of a file that one user needs.
type View struct {
	file    *File
	columns []string
	check   func(Row) error
	keys    []string
}

// A Row has a view's cells by their column's name. None is empty.
type Row map[string]string

// View refuses the file, now and after each edit, if it lacks one of the columns or keys, or if check refuses a row.
// check may be nil. Its errors name the column, and never quote the cell.
func (f *File) View(columns []string, check func(Row) error, keys ...string) (*View, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	v := &View{file: f, columns: columns, check: check, keys: keys}
	if err := v.accept(f.current.Load()); err != nil {
		return nil, err
	}
	f.views = append(f.views, v)
	return v, nil
}

// File gives the file that the view is of.
func (v *View) File() *File { return v.file }

// Row gives the row whose first column is key. A row in which one of the view's cells is empty counts as missing.
func (v *View) Row(key string) (Row, error) { return v.rowIn(v.file.current.Load(), key) }

func (v *View) rowIn(current *version, key string) (Row, error) {
	i, found := current.byKey[key]
	if !found {
		return nil, fmt.Errorf("%s has %w for %.100q", current.name, ErrNoRow, key)
	}
	indexes, _ := v.indexesIn(current) // accept has found them
	row := Row{}
	if empty := v.fill(row, current.rows[i], indexes); empty != "" {
		return nil, fmt.Errorf("%s has %w for %.100q with a value in column %q", current.name, ErrNoRow, key, empty)
	}
	return row, nil
}

// fill stops at the first column whose cell is empty, and gives its name.
func (v *View) fill(row Row, from line, indexes []int) (empty string) {
	for i, column := range v.columns {
		if row[column] = from.cell(indexes[i]); row[column] == "" {
			return column
		}
	}
	return ""
}

func (v *View) indexesIn(next *version) (indexes []int, err error) {
	indexes = make([]int, len(v.columns))
	for i, column := range v.columns {
		if indexes[i], err = records.FindColumn(next.header.Text, column); err != nil {
			return nil, err
		}
	}
	return indexes, nil
}

func (v *View) accept(next *version) error {
	indexes, err := v.indexesIn(next)
	if err != nil {
		return faultAt(v.file.path, next.header.Line, err)
	}
	for _, key := range v.keys {
		if _, err := v.rowIn(next, key); err != nil {
			return err
		}
	}
	if v.check == nil {
		return nil
	}
	row := Row{}
	for _, l := range next.rows {
		if v.fill(row, l, indexes) != "" {
			continue
		}
		if err := v.check(row); err != nil {
			return faultAt(v.file.path, l.number, err)
		}
	}
	return nil
}

// faultAt takes line 0 for the whole file.
func faultAt(path string, line int64, err error) error {
	if line == 0 {
		return fmt.Errorf("%s: %w", path, err)
	}
	return fmt.Errorf("%s: line %d: %w", path, line, err)
}
