package records

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// sampleBytes is how much of a table's start decides its separator.
const sampleBytes = 64 << 10

// separatorLine is the first line by which a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`^"?(?i:sep)=([\t -~])"?[,;\t ]*(?:[\r\n]|$)`)

// openRows gives a reader of a table's rows, and the line of its header if a title may come first.
func openRows(r io.Reader, preferred byte) (_ rowSource, headerLine int64, err error) {
	rows := &rowReader{text: bufio.NewReaderSize(r, sampleBytes)}
	sample, err := rows.text.Peek(sampleBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	if end := bytes.LastIndexAny(sample, "\r\n"); len(sample) == sampleBytes && end > 0 {
		sample = sample[:end] // half a row would count for the wrong separator
	}
	if match := separatorLine.FindSubmatch(sample); match != nil {
		rows.separator = match[1][0]
		// Leave the line's ending unread, so that it counts as an empty row.
		length := len(bytes.TrimRight(match[0], "\r\n"))
		headerLine = measureLayout(sample[length:], rows.separator).headerLine
		_, err = rows.text.Discard(length)
		return rows, headerLine, err
	}
	chosen, err := chooseLayout(sample, preferred)
	rows.separator = chosen.separator
	return rows, chosen.headerLine, err
}

// chooseLayout tries each separator, and picks the one that best makes a table
// of the sample. If none splits the header, the table has one column.
func chooseLayout(sample []byte, preferred byte) (layout, error) {
	best := measureLayout(sample, preferred)
	var rival byte
	for _, separator := range []byte{'\t', ';', ','} {
		if separator == preferred {
			continue
		}
		other := measureLayout(sample, separator)
		switch order := other.compare(best); {
		case order > 0:
			best, rival = other, 0
		case order == 0 && other.columns > 0:
			rival = separator
		}
	}
	// A tab is not punctuation, so in a TSV file it wins a tie.
	if rival != 0 && (best.separator != '\t' || preferred != '\t') {
		return best, fmt.Errorf("both %q and %q could be the separator; name it on a first line, as in sep=%c", best.separator, rival, rival)
	}
	return best, nil
}

// A layout is the table that one separator makes of a file's start.
type layout struct {
	separator  byte
	headerLine int64 // 0 stands for the first row that is not empty
	columns    int   // 0 if the separator does not split the header
	evenRows   int   // rows with that many cells, the header included
}

// compare orders layouts from worst to best. One that found a header beats any that did not.
func (l layout) compare(other layout) int {
	return cmp.Or(
		cmp.Compare(min(l.headerLine, 1), min(other.headerLine, 1)),
		cmp.Compare(l.evenRows, other.evenRows),
		cmp.Compare(l.columns, other.columns))
}

// measureLayout finds the header in a sample, below any title.
//
// A title is rows with text in their first cell alone. A table of one column
// starts the same way, so a title must be set off from the header: by an empty
// row, by the separators with which a spreadsheet pads it, or as a "# " comment.
func measureLayout(sample []byte, separator byte) layout {
	rows := &rowReader{text: bufio.NewReader(bytes.NewReader(sample)), separator: separator}
	var header row
	titleRows := 0
	for setOff := true; ; {
		next, err := rows.next()
		if err != nil {
			return layout{separator: separator}
		}
		filled := next.filled()
		if filled > 1 || filled == 1 && next.cells[0] == "" {
			header = next
			if !setOff {
				// The first row stays the header, so this one is refused as too
				// wide, rather than taken whole as the value of one column.
				header.line = 0
			}
			break
		}
		titleRows += filled
		setOff = filled == 0 || len(next.cells) > 1 || strings.HasPrefix(next.cells[0], "# ")
	}
	found := layout{separator: separator, headerLine: header.line, columns: len(header.cells), evenRows: 1}
	unsplitRows := 0
	for next, err := nextFilled(rows); err == nil; next, err = nextFilled(rows) {
		switch len(next.cells) {
		case found.columns:
			found.evenRows++
		case 1:
			unsplitRows++
		}
	}
	splitsOneRow := found.evenRows == 1 && titleRows+unsplitRows > 1
	splitsSomeRows := found.headerLine == 0 && unsplitRows > 0
	if titleRows > 0 && (splitsOneRow || splitsSomeRows) {
		return layout{separator: separator} // one column, with this character as punctuation
	}
	return found
}
