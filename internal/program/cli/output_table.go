package cli

import (
	"bufio"
	"encoding/base64"
	"encoding/csv"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/program/httptask"
)

// tableRows writes CSV or TSV for a spreadsheet.
type tableRows struct {
	writer  *csv.Writer
	fields  []inputField
	columns []column
}

// outcomeColumns names the columns that follow the input's.
func outcomeColumns(columns []column) []string {
	names := []string{"outcome", "error"}
	for _, c := range columns {
		names = append(names, c.name)
	}
	if len(columns) == 0 {
		names = append(names, "reply")
	}
	return names
}

func newTableRows(w *bufio.Writer, separator rune, fields []inputField, columns []column) *tableRows {
	t := &tableRows{writer: csv.NewWriter(w), fields: fields, columns: columns}
	t.writer.Comma = separator
	own := outcomeColumns(columns)
	var header []string
	for _, field := range fields {
		name := field.name
		for slices.Contains(own, name) || slices.Contains(header, name) {
			name = "input." + name
		}
		header = append(header, name)
	}
	// Without the byte-order mark, Excel reads the file in the machine's own code page. flush gives any error.
	_, _ = w.WriteString("\ufeff")
	_ = t.writeCells(append(header, own...))
	return t
}

func (t *tableRows) write(r row) error {
	var cells []string
	for _, field := range t.fields {
		cells = append(cells, cellOf(httptask.Find(r.payload, field.path)))
	}
	o := r.outcome
	if o.Lost || o.Cut {
		o.Error = "the reply was not kept whole"
	}
	cells = append(cells, o.State.String(), o.Error)
	for _, c := range t.columns {
		cells = append(cells, cellOf(httptask.Find(o.Reply, c.path)))
	}
	switch {
	case len(t.columns) > 0:
	case utf8.Valid(o.Reply):
		cells = append(cells, strings.TrimSpace(string(o.Reply)))
	default:
		cells = append(cells, base64.StdEncoding.EncodeToString(o.Reply))
	}
	return t.writeCells(cells)
}

// cellOf keeps a number's digits as they were written.
func cellOf(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

var (
	formula        = regexp.MustCompile(`^([\t\r]|\s*[-=+@＝＋－＠])`)
	negativeNumber = regexp.MustCompile(`^-\d+([.,]\d+)?([eE][-+]?\d+)?$`)
)

func (t *tableRows) writeCells(cells []string) error {
	for i, cell := range cells {
		if formula.MatchString(cell) && !negativeNumber.MatchString(cell) {
			cells[i] = "'" + cell
		}
	}
	return t.writer.Write(cells)
}

func (t *tableRows) flush() error {
	t.writer.Flush()
	return t.writer.Error()
}
