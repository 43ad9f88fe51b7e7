// Package records reads an input file as a stream of JSON payloads, whether it
// holds JSON Lines, a JSON array, a table as text or a workbook.
package records

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/program/jsonl"
)

// A Format is a kind of input file, named as its extension is.
type Format string

// The formats. CSV and TSV differ only in the separator that they prefer.
const (
	JSONLines Format = "jsonl"
	JSONArray Format = "json"
	CSV       Format = "csv"
	TSV       Format = "tsv"
	Workbook  Format = "xlsx"
)

// UnmarshalText accepts a format's name in any letter case.
func (f *Format) UnmarshalText(name []byte) error {
	switch *f = Format(strings.ToLower(string(name))); *f {
	case JSONLines, JSONArray, CSV, TSV, Workbook:
		return nil
	}
	return errors.New("must be one of jsonl, json, csv, tsv, xlsx")
}

// FormatOf gives the format that a file's extension names, before any .gz, or else "".
func FormatOf(name string) Format {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	var f Format
	if f.UnmarshalText([]byte(strings.TrimPrefix(extension, "."))) != nil {
		return ""
	}
	return f
}

// IsTable reports whether the format's payloads are rows under a header.
func (f Format) IsTable() bool { return f == CSV || f == TSV || f == Workbook }

// Read yields the payloads in r, and stops after the first error, which comes
// with the number of its place, or 0 if it is about the whole file. paths are
// the fields that the task reads; a table's columns take their spelling.
func (f Format) Read(r io.Reader, paths []string) iter.Seq2[jsonl.Line, error] {
	switch f {
	case JSONArray:
		return readArray(decode(r))
	case CSV:
		return readTable(func() (rowSource, int64, error) { return openRows(decode(r), ',') }, paths)
	case TSV:
		return readTable(func() (rowSource, int64, error) { return openRows(decode(r), '\t') }, paths)
	case Workbook:
		return readTable(func() (rowSource, int64, error) { return openSheet(r) }, paths)
	}
	return jsonl.Lines(r)
}

// Place says what a payload's number refers to. The items of an array are
// counted, since they may all stand on one line.
func (f Format) Place(number int64) string {
	switch f {
	case JSONArray:
		return fmt.Sprint("item ", number)
	case Workbook:
		return fmt.Sprint("row ", number)
	}
	return fmt.Sprint("line ", number)
}

func decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
