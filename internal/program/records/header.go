package records

import (
	"fmt"
	"slices"
	"strings"
)

// A header is the row that names a table's columns.
type header struct {
	row
	keys []string // in the payload, up to the last column with a name; "" for one with none
}

// readHeader reads the header, which is the first row from line on that is not empty.
// It gives io.EOF for an empty file.
func readHeader(rows rowSource, line int64, paths []string) (h header, err error) {
	if h.row, err = firstFrom(rows, line); err != nil {
		return h, err
	}
	columns, width := map[string]int{}, 0
	for i, name := range h.cells {
		if name == "" {
			continue
		}
		if earlier, taken := columns[name]; taken {
			return h, fmt.Errorf("columns %d and %d of the header are both named %.60q; rename one", earlier, i+1, name)
		}
		columns[name], width = i+1, i+1
	}
	h.keys = respell(h.cells[:width], paths)
	return h, nil
}

func firstFrom(rows rowSource, line int64) (row, error) {
	for {
		if next, err := nextFilled(rows); err != nil || next.line >= line {
			return next, err
		}
	}
}

// respell gives a column the spelling of a path, if no other column fits that
// path and no path reads the column as it is spelled.
func respell(names, paths []string) []string {
	keys := slices.Clone(names)
	for _, path := range paths {
		wanted := unescape(path)
		var fitting []int
		for i, name := range names {
			if name != "" && fold(name) == fold(wanted) {
				fitting = append(fitting, i)
			}
		}
		if len(fitting) == 1 && !isRead(keys[fitting[0]], paths) {
			keys[fitting[0]] = wanted
		}
	}
	return keys
}

func isRead(key string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return path == key || unescape(path) == key })
}

var (
	unescape     = strings.NewReplacer(`\\`, `\`, `\`, "").Replace
	dropWordGaps = strings.NewReplacer(" ", "", "\u00a0", "", "\n", "", "_", "", "-", "").Replace
)

// fold makes First Name, first_name and firstName the same.
func fold(name string) string { return strings.ToLower(dropWordGaps(name)) }

// isRepeatedBy spots the header of a second file joined to the first. In a
// single column, the same word could as well be a value.
func (h header) isRepeatedBy(r row) bool {
	return len(h.keys) > 1 && slices.Equal(h.cells, r.cells)
}

// DescribeColumns lists a table's columns, for an error message.
func (f Format) DescribeColumns(columns []string) string {
	const mostShown = 20
	var names []string
	for _, name := range columns[:min(len(columns), mostShown)] {
		names = append(names, fmt.Sprintf("%.60q", name))
	}
	if len(columns) > mostShown {
		names = append(names, "and more")
	}
	if f == Workbook {
		return "only the first sheet is read, and its columns are " + strings.Join(names, ", ")
	}
	return "the columns are " + strings.Join(names, ", ")
}
