package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/program/jsonl"
)

var (
	errRowTooLong = fmt.Errorf("the row is longer than %d bytes, or a quote in it is never closed", jsonl.MaxLineBytes)
	errOpenQuote  = errors.New("a quote that opens a cell is never closed")
	errAfterQuote = errors.New(`there is text after a cell's closing quote; put the whole cell in quotes, and write each quote inside it as ""`)
)

// A row is the cells of one record, which may span several lines.
type row struct {
	line  int64 // where it starts
	cells []string
	// open is set if the empty cells at its end are not stored, as in a workbook.
	open bool
}

// A rowSource gives a table's rows, from text or from a workbook.
type rowSource interface {
	// next gives the next row, empty ones included, or io.EOF after the last.
	next() (row, error)
	// fit checks the latest row against the header, and gives it a cell for each key.
	fit(r row, h header) (row, error)
	close()
}

// filled counts the cells that are not empty.
func (r row) filled() (count int) {
	for _, cell := range r.cells {
		if cell != "" {
			count++
		}
	}
	return count
}

// A rowReader splits text into rows and cells, quoted as in RFC 4180.
//
// encoding/csv either refuses a quote inside an unquoted cell, which most TSV
// has, or lets an unclosed quote swallow the rows below it. It also has no
// bound on a row's size, and does not take a bare CR for a line's end.
type rowReader struct {
	text      *bufio.Reader
	separator byte
	linesRead int64
	raw       []byte // the latest row as it is written, with LF for each line ending
	afterCR   bool
	cell      []byte
}

func (r *rowReader) next() (row, error) {
	next := row{line: r.linesRead + 1}
	r.raw = r.raw[:0]
	for {
		cell, end, err := r.readCell()
		if errors.Is(err, io.EOF) && len(r.raw) > 0 {
			end, err = '\n', nil // the last line needs no ending
		}
		if err != nil {
			return next, err
		}
		if !utf8.ValidString(cell) || strings.Contains(cell, "\x00") {
			return next, errors.New("the row is not UTF-8 text, or holds a NUL; save the file as CSV in UTF-8")
		}
		if next.cells = append(next.cells, cell); end == '\n' {
			return next, nil
		}
	}
}

func (r *rowReader) fit(next row, h header) (row, error) {
	switch {
	case len(next.cells) < len(h.keys):
		return next, fmt.Errorf("the row ends after cell %d, but the header on line %d has %d columns", len(next.cells), h.line, len(h.keys))
	case len(next.cells) > len(h.cells):
		// Even if the extra cells are empty: a separator in 1,200 may have pushed them out.
		return next, fmt.Errorf("the row has %d cells, but the header on line %d has %d; put quotes around a cell that holds %q, "+
			"end the header with %[4]q if every row ends so, or remove any rows above the real header", len(next.cells), h.line, len(h.cells), r.separator)
	case r.separator == '\t' && r.couldBeSeveralRows(len(h.keys)):
		return next, errors.New(`a quote joins this line to those below, though each could be a row; if the quote is text, ` +
			`put its cell in quotes and write it as "", and if the cell has several lines, save the file as CSV`)
	}
	if i := slices.IndexFunc(next.cells, isShortenedNumber); i >= 0 {
		return next, shortenedError{i, next.cells[i]}
	}
	return next, nil
}

type shortenedError struct {
	index int
	cell  string
}

func (e shortenedError) Error() string {
	return fmt.Sprintf("column %d holds %s, which is how a spreadsheet saves a long number without its last digits; "+
		"give the workbook itself, or write the number in full", e.index+1, e.cell)
}

// shortenedNumber is how Excel shows a number of 12 to 20 digits, such as a phone's or an order's, and so saves it as text.
var shortenedNumber = regexp.MustCompile(`^[1-9][.,]\d{1,5}E\+1[1-9]$`)

func isShortenedNumber(cell string) bool {
	return strings.Contains(cell, "E+1") && shortenedNumber.MatchString(cell)
}

// couldBeSeveralRows reports whether the latest row spans lines that each have
// a row's cells. Most programs write TSV with no quoting, so its quotes may be text.
func (r *rowReader) couldBeSeveralRows(columns int) bool {
	lines := 0
	for line := range bytes.Lines(r.raw) {
		if len(line) > 1 && bytes.Count(line, []byte{r.separator}) < columns-1 {
			return false
		}
		lines++
	}
	return lines > 1
}

func (*rowReader) close() {}

// readCell gives a cell and the byte that ended it. Space around a cell is
// dropped, unless it is inside the quotes.
func (r *rowReader) readCell() (cell string, end byte, err error) {
	r.cell = r.cell[:0]
	for sawQuote := false; ; {
		if end, err = r.readByte(); err != nil || end == r.separator || end == '\n' {
			return string(trim(r.cell)), end, err
		}
		if end == '"' && !sawQuote {
			if len(trim(r.cell)) == 0 {
				return r.readQuotedCell()
			}
			sawQuote = true // later ones cannot open the cell either
		}
		r.cell = append(r.cell, end)
	}
}

func (r *rowReader) readQuotedCell() (cell string, end byte, err error) {
	r.cell = r.cell[:0]
	start := len(r.raw) - 1
	for {
		b, err := r.readByte()
		if errors.Is(err, io.EOF) {
			err = errOpenQuote
		}
		if err != nil {
			return "", 0, err
		}
		if b == '"' {
			if b, err = r.readByte(); err != nil || b != '"' {
				return r.endQuotedCell(start, b, err)
			}
		}
		r.cell = append(r.cell, b)
	}
}

// endQuotedCell goes on from the read that followed a closing quote. If text
// follows, as in `"Best buy" says the box`, the cell is taken as it is written.
func (r *rowReader) endQuotedCell(start int, b byte, err error) (string, byte, error) {
	var after []byte
	for ; err == nil && b != r.separator && b != '\n'; b, err = r.readByte() {
		after = append(after, b)
	}
	if after = bytes.Trim(after, " \t"); len(after) == 0 {
		return string(r.cell), b, err
	}
	written := r.raw[start:]
	if err == nil {
		written = written[:len(written)-1]
	}
	spansCells := bytes.ContainsAny(r.cell, string(r.separator)+"\n")
	// These are a quoted cell with bare quotes inside, and a file with another separator.
	misquoted := r.separator != '\t' && (after[len(after)-1] == '"' || bytes.ContainsAny(after, ",;\t"))
	if spansCells || misquoted {
		return "", 0, errAfterQuote
	}
	return string(trim(written)), b, err
}

// readByte gives LF for every kind of line ending.
func (r *rowReader) readByte() (byte, error) {
	if len(r.raw) > jsonl.MaxLineBytes {
		return 0, errRowTooLong
	}
	b, err := r.text.ReadByte()
	if err == nil && b == '\n' && r.afterCR {
		b, err = r.text.ReadByte()
	}
	if err != nil {
		return 0, err
	}
	if r.afterCR = b == '\r'; b == '\r' || b == '\n' {
		r.linesRead++
		b = '\n'
	}
	r.raw = append(r.raw, b)
	return b, nil
}

// trim also drops the byte-order mark that starts each of several files joined with cat.
func trim(cell []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(cell, []byte("\ufeff")))
}
