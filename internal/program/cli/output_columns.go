package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/program/httptask"
)

// mostFields is far more than a table that someone reads would have.
const mostFields = 2000

// A column is a field of the reply that a table shows.
type column struct{ name, path string }

// UnmarshalText reads the value of --column.
func (c *column) UnmarshalText(text []byte) error {
	if c.name, c.path, _ = strings.Cut(string(text), "="); c.name == "" || c.path == "" {
		return errors.New("must be NAME=PATH, such as answer=choices.0.message.content")
	}
	return nil
}

// An inputField is a part of the payload that the output repeats.
type inputField struct{ name, path string }

// separator tells whether the output is a table.
func (c *Batch) separator() (separator rune, isTable bool) {
	separator, isTable = map[string]rune{".csv": ',', ".tsv": '\t'}[strings.ToLower(filepath.Ext(c.Output))]
	return separator, isTable
}

func (c *Batch) checkOutputFlags() error {
	_, isTable := c.separator()
	switch {
	case len(c.Keep) > 0 && c.Output == "":
		return errors.New("--keep needs --output")
	case len(c.Column) > 0 && !isTable:
		return errors.New("--column needs an --output that ends in .csv or .tsv")
	case slices.Contains([]string{".xlsx", ".xls", ".ods", ".gz"}, strings.ToLower(filepath.Ext(c.Output))):
		return fmt.Errorf("--output cannot write %s; a spreadsheet opens .csv", filepath.Ext(c.Output))
	}
	names := outcomeColumns(c.Column)
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("--column: the table already has a column %q", name)
		}
	}
	return nil
}

// chooseColumns settles which fields of the input the output repeats.
func (o *output) chooseColumns() error {
	for _, path := range o.run.flags.Keep {
		if err := o.checkKept(path); err != nil {
			return err
		}
		o.fields = append(o.fields, inputField{name: path, path: path})
	}
	if _, isTable := o.run.flags.separator(); !isTable || len(o.fields) > 0 {
		return nil
	}
	for _, name := range o.run.in.columns {
		o.fields = append(o.fields, inputField{name: name, path: gjson.Escape(name)})
	}
	if len(o.fields) > 0 {
		return nil
	}
	return o.addEveryField()
}

// checkKept refuses a --keep that no line has.
func (o *output) checkKept(path string) error {
	r := o.run
	for at := range r.lines {
		if payload, err := r.payload(at); err != nil || httptask.Find(payload, path).Exists() {
			return err
		}
	}
	if len(r.lines) == 0 {
		return nil
	}
	return fmt.Errorf("--keep: no line of %s has the field %q", r.in.name, path)
}

// addEveryField gives a column to each field that any line of a JSON input has.
func (o *output) addEveryField() error {
	seen := map[inputField]bool{}
	add := func(field inputField) {
		if !seen[field] {
			seen[field], o.fields = true, append(o.fields, field)
		}
	}
	for at := range o.run.lines {
		payload, err := o.run.payload(at)
		if err != nil {
			return err
		}
		if value := gjson.ParseBytes(payload); value.IsObject() {
			for name := range value.ForEach {
				add(inputField{name: name.Str, path: gjson.Escape(name.Str)})
			}
		} else {
			add(inputField{name: "input", path: "@this"})
		}
		if len(o.fields) > mostFields {
			return fmt.Errorf("%s has more than %d different fields; choose the table's columns with --keep", o.run.in.name, mostFields)
		}
	}
	return nil
}

func (r *batchRun) anyReplyHas(path string) bool {
	return slices.ContainsFunc(r.lines, func(l line) bool {
		o, _ := r.journal.Outcome(l.id) // writing the output reports a journal that cannot be read
		return httptask.Find(o.Reply, path).Exists()
	})
}
