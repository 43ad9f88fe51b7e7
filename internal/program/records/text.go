package records

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// Cells is one row of a table, and the line on which it starts.
type Cells struct {
	Line int64
	Text []string
}

// ReadCells yields the header of a CSV or TSV file and then its rows, each with a cell for every named column.
// It stops after the first error. No error quotes the file, so that may hold secrets.
func ReadCells(r io.Reader) iter.Seq2[Cells, error] {
	return func(yield func(Cells, error) bool) {
		rows, headerLine, err := openRows(decode(r), ',')
		if err != nil {
			yield(Cells{}, err)
			return
		}
		var h header
		h.row, err = firstFrom(rows, headerLine)
		for h.keys = h.cells; len(h.keys) > 0 && h.keys[len(h.keys)-1] == ""; {
			h.keys = h.keys[:len(h.keys)-1]
		}
		next := h.row
		for err == nil && yield(Cells{next.line, next.cells[:len(h.keys)]}, nil) {
			next, err = nextUnder(rows, h)
		}
		if shortened, ok := errors.AsType[shortenedError](err); ok {
			err = fmt.Errorf("column %d holds a long number that a spreadsheet has saved without its last digits; write it in full", shortened.index+1)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			yield(Cells{Line: next.line}, err)
		}
	}
}

// nextUnder passes over empty rows, comments and copies of the header.
func nextUnder(rows rowSource, h header) (row, error) {
	for {
		next, err := nextFilled(rows)
		if err != nil {
			return next, err
		}
		if !h.isRepeatedBy(next) && !strings.HasPrefix(next.cells[0], "# ") {
			return rows.fit(next, h)
		}
	}
}

// FindColumn gives the index of the column that has a name or, if none has, of the one that spells it another way.
func FindColumn(columns []string, name string) (int, error) {
	fits := func(column string) bool { return column == name }
	if !slices.Contains(columns, name) {
		fits = func(column string) bool { return column != "" && fold(column) == fold(name) }
	}
	switch i := slices.IndexFunc(columns, fits); {
	case i < 0:
		return 0, fmt.Errorf("the header has no column %q", name)
	case slices.ContainsFunc(columns[i+1:], fits):
		return 0, fmt.Errorf("the header has more than one column %q", name)
	default:
		return i, nil
	}
}
