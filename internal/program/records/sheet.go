package records

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/xuri/excelize/v2"
)

const (
	maxRowXMLBytes = 8 << 20
	maxTitleRows   = 20 // with the empty rows around the title
)

// A sheet gives the rows of a workbook's first sheet.
//
// excelize gives each cell's text. It does not tell a number from text, a formula
// with no result from an empty cell, or broken XML from the sheet's end, so the
// sheet's XML is read alongside for those.
type sheet struct {
	book    *excelize.File
	texts   *excelize.Rows
	source  *io.LimitedReader
	markup  *xml.Decoder
	cells   cellReader
	line    int64   // of the latest row read from texts
	pending *rowXML // read from markup, and below line
	ahead   []row   // read in search of the header, and not given yet
	tableAt int64   // the first row with more than one cell
}

type rowXML struct {
	Line   int64     `xml:"r,attr"`
	Hidden bool      `xml:"hidden,attr"`
	Cells  []cellXML `xml:"c"`
}

// openSheet gives the rows of the first sheet, and the line of its header if a title comes first.
func openSheet(r io.Reader) (_ rowSource, headerLine int64, err error) {
	book, archive, err := openWorkbook(r)
	if err != nil {
		return nil, 0, err
	}
	s := &sheet{book: book}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	name, part, err := firstSheet(book, archive)
	if err != nil {
		return nil, 0, err
	}
	s.cells, s.source = newCellReader(book), &io.LimitedReader{R: part}
	s.markup = xml.NewDecoder(s.source)
	if s.texts, err = book.Rows(name); err != nil {
		return nil, 0, fmt.Errorf("sheet %.60q: %w", name, err)
	}
	for filled := 0; s.tableAt == 0 && len(s.ahead) <= maxTitleRows; {
		next, err := s.read()
		if errors.Is(err, io.EOF) && filled == 0 && len(book.GetSheetList()) > 1 {
			return nil, 0, fmt.Errorf("the first sheet, %.60q, is empty; move the sheet with the tasks to the front", name)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, 0, err
		}
		s.ahead, filled = append(s.ahead, next), filled+next.filled()
		headerLine = s.tableAt
	}
	return s, headerLine, nil
}

func (s *sheet) close() {
	if s.texts != nil {
		s.texts.Close()
	}
	s.book.Close()
}

func (s *sheet) next() (row, error) {
	if len(s.ahead) == 0 {
		return s.read()
	}
	next := s.ahead[0]
	s.ahead = s.ahead[1:]
	return next, nil
}

// fit adds the empty cells at a row's end, which a workbook does not store.
func (*sheet) fit(r row, h header) (row, error) {
	r.cells = append(r.cells, make([]string, max(0, len(h.keys)-len(r.cells)))...)
	return r, nil
}

// read gives the next row. Its errors name their own place.
func (s *sheet) read() (row, error) {
	if s.pending == nil {
		if err := s.readMarkup(); err != nil {
			return row{}, err
		}
	}
	s.line++
	if !s.texts.Next() {
		return row{}, errNotWorkbook
	}
	texts, err := s.texts.Columns()
	if err != nil {
		return row{}, errNotWorkbook
	}
	if s.line < s.pending.Line {
		return row{line: s.line}, nil
	}
	markup := s.pending
	s.pending = nil
	cells, err := s.cells.readRow(markup, texts)
	next := row{line: s.line, cells: cells, open: true}
	switch {
	case err != nil:
		return row{}, err
	case markup.Hidden && next.filled() > 0:
		return row{}, fmt.Errorf("row %d is hidden or filtered out, so it may not be meant as a task; show it or delete it", s.line)
	case s.tableAt == 0 && next.filled() > 1:
		s.tableAt = s.line
	}
	return next, nil
}

// readMarkup reads the XML of the next row into pending, or gives io.EOF after the last.
func (s *sheet) readMarkup() error {
	for {
		s.source.N = maxRowXMLBytes
		token, err := s.markup.Token()
		if errors.Is(err, io.EOF) && s.source.N > 0 {
			return io.EOF
		}
		var next rowXML
		var merged struct {
			Range string `xml:"ref,attr"`
		}
		start, _ := token.(xml.StartElement)
		switch start.Name.Local {
		case "row":
			next.Line = s.line + 1 // unless it has a number
			err = s.markup.DecodeElement(&next, &start)
		case "mergeCell":
			err = s.markup.DecodeElement(&merged, &start)
		}
		switch {
		case s.source.N == 0:
			return fmt.Errorf("the row after row %d takes more than %d MiB in the workbook", s.line, maxRowXMLBytes>>20)
		case err != nil, start.Name.Local == "row" && next.Line <= s.line:
			return errNotWorkbook
		case next.Line > 0:
			s.pending = &next
			return nil
		case s.joinsTableRows(merged.Range):
			return fmt.Errorf("the cells %.30s are merged, so only their first row has the value; unmerge them, and fill in each row", merged.Range)
		}
	}
}

// joinsTableRows reports whether merged cells span rows, below any title.
func (s *sheet) joinsTableRows(merged string) bool {
	first, last, found := strings.Cut(merged, ":")
	if !found || s.tableAt == 0 {
		return false
	}
	_, top, _ := excelize.SplitCellName(first)
	_, bottom, _ := excelize.SplitCellName(last)
	return bottom > top && int64(bottom) > s.tableAt
}
