package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/program/records"
)

// These bound the memory that a file takes.
const (
	maxBytes = 64 << 20
	maxRows  = 1_000_000
)

// A version is a file as it was at one reading. It never changes.
type version struct {
	name   string // without the folder, since it is stored with a task that has no row
	header records.Cells
	rows   []line
	byKey  map[string]int
	// keyAt is the first column that has a name. pandas and R number the rows in one that has none.
	keyAt int
	// endsLine tells whether the file ends with a line break.
	endsLine bool
}

// A line is a row with its cells in one string, which takes much less memory than a slice of them.
type line struct {
	number int64
	cells  string
}

// betweenCells is in no cell, since the reader refuses it.
const betweenCells = "\x00"

func (l line) cell(index int) (cell string) {
	for rest := l.cells; index >= 0; index-- {
		cell, rest, _ = strings.Cut(rest, betweenCells)
	}
	return cell
}

// read also tells how the file was before the reading. An error in getting at its bytes is an [*fs.PathError].
func read(path string) (*version, fs.FileInfo, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, nil, err
	case !info.Mode().IsRegular(): // opening a pipe would wait for its writer
		return nil, info, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxBytes:
		return nil, info, fmt.Errorf("%s is larger than %d MiB", path, maxBytes>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, info, err
	}
	defer file.Close()
	v := &version{name: filepath.Base(path), byKey: map[string]int{}, endsLine: endsLine(file, info.Size())}
	for row, err := range records.ReadCells(io.LimitReader(file, maxBytes)) {
		if err == nil {
			err = v.add(row)
		}
		if err != nil {
			return nil, info, faultAt(path, row.Line, err)
		}
	}
	if v.header.Text == nil {
		return nil, info, fmt.Errorf("%s is empty; its first line must name the columns", path)
	}
	return v, info, nil
}

// endsLine looks at two bytes, for the sake of UTF-16.
func endsLine(file io.ReaderAt, size int64) bool {
	var end [2]byte
	_, _ = file.ReadAt(end[:], max(size-2, 0)) // the rows' reader reports what goes wrong
	return bytes.ContainsAny(end[:], "\r\n")
}

func (v *version) add(row records.Cells) error {
	if v.header.Text == nil {
		v.header, v.keyAt = row, slices.IndexFunc(row.Text, func(name string) bool { return name != "" })
		return nil
	}
	next := line{row.Line, strings.Join(row.Text, betweenCells)}
	key := next.cell(v.keyAt)
	switch earlier, taken := v.byKey[key]; {
	case key == "":
		return errors.New("the first column is empty, and it is the row's key")
	case taken:
		return fmt.Errorf("the first column has the same key as on line %d", v.rows[earlier].number)
	case len(v.rows) == maxRows:
		return fmt.Errorf("the file has more than %d rows", maxRows)
	}
	v.byKey[key], v.rows = len(v.rows), append(v.rows, next)
	return nil
}
