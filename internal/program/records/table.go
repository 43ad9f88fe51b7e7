package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/sluice/sluice/internal/program/jsonl"
)

// readTable yields an object for each row below the header, with a string for each column.
func readTable(open func() (rows rowSource, headerLine int64, err error), paths []string) iter.Seq2[jsonl.Line, error] {
	return func(yield func(jsonl.Line, error) bool) {
		rows, headerLine, err := open()
		if err != nil {
			yield(jsonl.Line{}, err)
			return
		}
		defer rows.close()
		t := table{rows: rows, paths: paths}
		t.header, err = readHeader(rows, headerLine, paths)
		line := jsonl.Line{Number: t.header.line}
		for err == nil {
			if line, err = t.next(); err == nil && !yield(line, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(line, err)
		}
	}
}

// A table tells the rows that are tasks from what people put around them.
type table struct {
	rows      rowSource
	paths     []string
	header    header
	totals    totals
	started   bool  // whether a row has been read below the header
	widestGap int   // the most empty rows in a run so far
	footer    int64 // where the latest rows start, if they could be a footer as well as tasks
}

// next gives the next payload, or io.EOF after the last.
func (t *table) next() (jsonl.Line, error) {
	r, gap, err := nextAfterGap(t.rows)
	for err == nil && t.header.isRepeatedBy(r) {
		r, gap, err = nextAfterGap(t.rows)
	}
	line := jsonl.Line{Number: r.line}
	switch {
	case errors.Is(err, io.EOF):
		return t.end()
	case err != nil:
		return line, err
	case !t.started && gap > 0 && t.header.filled() == 1 && !isRead(t.header.keys[len(t.header.keys)-1], t.paths):
		return jsonl.Line{Number: t.header.line}, errors.New("this could be a title or the header of the only column; remove the title, or the empty rows below the header")
	}
	// In a file with an empty row after every row, one more sets nothing off.
	setOff := t.started && gap > t.widestGap
	t.started, t.widestGap = true, max(t.widestGap, gap)
	lone := t.header.filled() > 1 && isLone(r)
	// A footer that is too short for a task is skipped. One that could be tasks is refused at the end.
	if lone && len(r.cells) == 1 && !r.open && (setOff || strings.HasPrefix(r.cells[0], "# ")) && t.skipFooter() {
		return t.end()
	}
	if !lone {
		t.footer = 0
	} else if setOff && t.footer == 0 {
		t.footer = r.line
	}
	if r, err = t.rows.fit(r, t.header); err != nil {
		return line, err
	}
	if err := t.totals.add(r); err != nil {
		return line, err
	}
	line.Data, err = t.header.payload(r)
	return line, err
}

// skipFooter reads on, and reports whether only lone cells follow.
func (t *table) skipFooter() bool {
	for {
		if r, err := nextFilled(t.rows); err != nil || !isLone(r) {
			return errors.Is(err, io.EOF)
		}
	}
}

// end judges the last rows, and gives io.EOF if they are tasks like the others.
func (t *table) end() (jsonl.Line, error) {
	if t.footer != 0 {
		return jsonl.Line{Number: t.footer}, errors.New("from here on, the rows could be a footer or tasks with empty cells; remove the footer, or the empty rows above the tasks")
	}
	if line := t.totals.atEitherEnd(); line != 0 {
		return jsonl.Line{Number: line}, errTotals
	}
	return jsonl.Line{}, io.EOF
}

// isLone reports whether a row has text in its first cell alone.
func isLone(r row) bool { return r.cells[0] != "" && r.filled() == 1 }

// nextAfterGap gives the next row that is not empty, and the number of empty ones before it.
func nextAfterGap(rows rowSource) (next row, gap int, err error) {
	for ; ; gap++ {
		if next, err = rows.next(); err != nil || next.filled() > 0 {
			return next, gap, err
		}
	}
}

func nextFilled(rows rowSource) (row, error) {
	next, _, err := nextAfterGap(rows)
	return next, err
}

// payload makes an object of a row.
func (h header) payload(r row) ([]byte, error) {
	var object bytes.Buffer
	encoder := json.NewEncoder(&object)
	encoder.SetEscapeHTML(false)
	writeString := func(before byte, text string) {
		object.WriteByte(before)
		_ = encoder.Encode(text)          // a string always has a JSON form
		object.Truncate(object.Len() - 1) // Encode adds a newline
	}
	before := byte('{')
	for i, cell := range r.cells {
		switch {
		case i < len(h.keys) && h.keys[i] != "":
			writeString(before, h.keys[i])
			writeString(':', cell)
			before = ','
		case cell == "", i == 0 && isDigits(cell): // pandas and R number the rows in a first column with no name
		default:
			return nil, fmt.Errorf("column %d has a value, but no name in the header on line %d; name it, or remove any rows above the real header", i+1, h.line)
		}
		if object.Len() >= jsonl.MaxLineBytes {
			return nil, fmt.Errorf("as JSON, the row is longer than %d bytes", jsonl.MaxLineBytes)
		}
	}
	object.WriteByte('}')
	return object.Bytes(), nil
}

func isDigits(text string) bool { return strings.Trim(text, "0123456789") == "" }
