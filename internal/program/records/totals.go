package records

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
)

var errTotals = errors.New("this is a row of totals, by its label, its sums or its empty cells; remove it, or if it is a task, give the rows as JSON Lines")

const totalsWord = `(?:grand |sub-?)?(?:totals?|totale|totaal|totalt)|sum|summe|summa|suma|gesamt|gesamtsumme|gesamtergebnis|razem|итого|всего|合计|总计|合計|총계|합계`

var (
	totalsLabel  = regexp.MustCompile(`(?i)^(?:` + totalsWord + `) ?:?$`)
	totalsPhrase = regexp.MustCompile(`(?i)^(?:` + totalsWord + `)[ :(]| totals?:?$`) // "Total (3 rows)", "East total"
)

// totals spots a row that sums up the others. One sign is never enough, since
// Total is also a company's name and 3 follows 1 and 2.
type totals struct {
	rows        int
	columns     []columnTotal
	first, last row
	lastHasSum  bool
}

type columnTotal struct {
	sum   amount
	empty int // how many of its cells are
}

// add counts a row in, and refuses one that has a label and a sum of the rows above.
func (t *totals) add(r row) error {
	if t.rows++; t.rows == 1 {
		t.first = r
	}
	t.last, t.lastHasSum = r, false
	for i, cell := range r.cells {
		if i == len(t.columns) {
			t.columns = append(t.columns, columnTotal{})
		}
		column, value := &t.columns[i], parseAmount(cell)
		if cell == "" {
			column.empty++
		}
		t.lastHasSum = t.lastHasSum || value.equals(column.sum, t.rows)
		column.sum = column.sum.plus(value)
	}
	if t.lastHasSum && hasLabel(r) {
		return errTotals
	}
	return nil
}

// atEitherEnd gives the line of a first or last row of totals, once all are added, or else 0.
func (t *totals) atEitherEnd() int64 {
	if t.rows < 2 {
		return 0
	}
	for i, cell := range t.last.cells {
		onlyGap := cell == "" && t.columns[i].empty == 1
		unlabelledSum := i == 0 && t.lastHasSum && t.rows > 2
		if onlyGap && (unlabelledSum || slices.ContainsFunc(t.last.cells, totalsLabel.MatchString)) {
			return t.last.line
		}
	}
	if t.rows > 2 && hasLabel(t.first) {
		for i, cell := range t.first.cells {
			if value := parseAmount(cell); value.plus(value).equals(t.columns[i].sum, t.rows) {
				return t.first.line
			}
		}
	}
	return 0
}

func hasLabel(r row) bool {
	first := slices.IndexFunc(r.cells, func(cell string) bool { return cell != "" })
	return totalsPhrase.MatchString(r.cells[first]) || slices.ContainsFunc(r.cells, totalsLabel.MatchString)
}

// An amount is a cell's number read both ways, since 1,200 may be 1200 or 1.2.
type amount struct{ withPoint, withComma float64 }

// parseAmount reads the digits of a short cell, past any currency and marks between thousands.
func parseAmount(cell string) amount {
	if len(cell) > 32 {
		return amount{}
	}
	return amount{parseDecimal(cell, '.'), parseDecimal(cell, ',')}
}

func parseDecimal(cell string, mark byte) float64 {
	value, divisor, inFraction := 0.0, 1.0, false
	for _, b := range []byte(cell) {
		if b == mark {
			inFraction = true
		} else if '0' <= b && b <= '9' {
			if value = value*10 + float64(b-'0'); inFraction {
				divisor *= 10
			}
		}
	}
	if value != 0 && strings.ContainsAny(cell, "-(") {
		value = -value
	}
	return value / divisor
}

func (a amount) plus(b amount) amount {
	return amount{a.withPoint + b.withPoint, a.withComma + b.withComma}
}

// equals allows for rows that were each rounded to cents after they were summed.
func (a amount) equals(sum amount, rows int) bool {
	near := func(x, y float64) bool {
		return x != 0 && math.Abs(x-y) <= min(0.005*float64(rows), 0.001*math.Abs(x))
	}
	return near(a.withPoint, sum.withPoint) || near(a.withComma, sum.withComma)
}
