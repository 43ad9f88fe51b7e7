package records

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"
)

type cellXML struct {
	Name    string    `xml:"r,attr"`
	Type    string    `xml:"t,attr"`
	Style   int       `xml:"s,attr"`
	Formula *struct{} `xml:"f"`
	Value   string    `xml:"v"`
}

// A meaning is what a cell's number format says that its number is.
type meaning int

const (
	quantity meaning = iota
	code             // padded with zeros, as a postcode is
	date
	dateAndTime
	timeOfDay
	duration
)

// A cellReader turns a workbook's cells into text that does not depend on the reader's country.
type cellReader struct {
	meanings     map[int]meaning // by style
	from1904     bool
	uncalculated bool // the program that wrote the workbook left its formulas to the one that opens it
}

func newCellReader(book *excelize.File) cellReader {
	c := cellReader{
		meanings: map[int]meaning{},
		from1904: book.WorkBook.WorkbookPr != nil && book.WorkBook.WorkbookPr.Date1904,
	}
	if calc := book.WorkBook.CalcPr; calc != nil && calc.FullCalcOnLoad != nil {
		c.uncalculated = *calc.FullCalcOnLoad
	}
	if book.Styles.CellXfs == nil {
		return c
	}
	custom := map[int]meaning{}
	if book.Styles.NumFmts != nil {
		for _, format := range book.Styles.NumFmts.NumFmt {
			custom[format.NumFmtID] = meaningOfFormat(format.FormatCode)
		}
	}
	for i := range book.Styles.CellXfs.Xf {
		style := &book.Styles.CellXfs.Xf[i]
		if style.NumFmtID == nil {
			continue
		}
		m, found := custom[*style.NumFmtID]
		if !found {
			m = meaningOfBuiltIn(*style.NumFmtID)
		}
		if c.meanings[i] = m; m != code {
			style.NumFmtID = nil // so that excelize gives text as it was typed
		}
	}
	return c
}

// meaningOfBuiltIn knows the formats that have a number and no definition. Those from 27 to 36 and from 50 are Asian.
func meaningOfBuiltIn(id int) meaning {
	within := func(low, high int) bool { return low <= id && id <= high }
	switch {
	case within(14, 17), within(27, 31), id == 36, id == 50, id == 51, id == 54, within(57, 58), within(71, 74), id == 81:
		return date
	case id == 22, id == 77, within(34, 35), within(52, 53), within(55, 56): // the last six are dates in some countries and times in others
		return dateAndTime
	case within(18, 21), within(32, 33), within(75, 76):
		return timeOfDay
	case within(45, 47), within(78, 80):
		return duration
	}
	return quantity
}

var (
	elapsedUnit   = regexp.MustCompile(`\[(?:h+|m+|s+)\]`)
	formatLiteral = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p`)
)

func meaningOfFormat(format string) meaning {
	format = strings.ToLower(format)
	symbols, _, _ := strings.Cut(formatLiteral.ReplaceAllString(format, ""), ";")
	hasTime := strings.ContainsAny(symbols, "hs")
	hasDate := strings.ContainsAny(symbols, "yd") || strings.Contains(symbols, "m") && !hasTime
	switch {
	case elapsedUnit.MatchString(format):
		return duration
	case hasDate && hasTime:
		return dateAndTime
	case hasDate:
		return date
	case hasTime:
		return timeOfDay
	case strings.Count(symbols, "0") > 1 && !strings.ContainsAny(symbols, ".,%e?"):
		return code
	}
	return quantity
}

// readRow gives a row's cells up to the last with a value, from its XML and the texts that excelize shows.
func (c cellReader) readRow(markup *rowXML, texts []string) ([]string, error) {
	column := 0
	for _, cell := range markup.Cells {
		if column++; cell.Name != "" {
			column, _, _ = excelize.CellNameToCoordinates(cell.Name)
		}
		if column < 1 || column > excelize.MaxColumns {
			return nil, errNotWorkbook
		}
		if column > len(texts) && cell.Value == "" && cell.Formula == nil {
			continue // it has only a style
		}
		texts = append(texts, make([]string, max(0, column-len(texts)))...)
		text, err := c.read(cell, texts[column-1])
		if err != nil {
			name, _ := excelize.CoordinatesToCellName(column, int(markup.Line))
			return nil, fmt.Errorf("cell %s: %w", name, err)
		}
		texts[column-1] = strings.TrimSpace(text)
	}
	for len(texts) > 0 && texts[len(texts)-1] == "" {
		texts = texts[:len(texts)-1]
	}
	return texts, nil
}

func (c cellReader) read(cell cellXML, shown string) (string, error) {
	m := c.meanings[cell.Style]
	switch {
	case cell.Formula != nil && (cell.Value == "" && cell.Type != "str" || cell.Value == "0" && c.uncalculated):
		return "", errors.New("its formula has no saved result; open the workbook in a spreadsheet, recalculate it and save it")
	case cell.Type == "e":
		return "", fmt.Errorf("it holds the error %.20q; mend or clear it", cell.Value)
	case cell.Type == "d" && m == date:
		day, _, _ := strings.Cut(cell.Value, "T")
		return day, nil
	case cell.Type == "d":
		return cell.Value, nil
	case cell.Type != "" && cell.Type != "n", cell.Value == "":
		return shown, nil
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(cell.Value), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return "", fmt.Errorf("%.30q is stored as a number, and is not one; type it again", cell.Value)
	}
	if m != quantity && m != code {
		return c.formatTime(number, m)
	}
	digits, err := formatNumber(cell.Value, number)
	// A format that rounds or drops digits is not followed.
	if m == code && isDigits(digits) && strings.Contains(notDigit.ReplaceAllString(shown, ""), digits) {
		return shown, err
	}
	return digits, err
}

var notDigit = regexp.MustCompile(`\D`)

// formatNumber writes a number in full, with no exponent. A spreadsheet keeps 15
// digits: beyond them a fraction has only noise, and a whole number has zeros.
func formatNumber(stored string, number float64) (string, error) {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(number, 'e', 14, 64), 64)
	if math.Abs(number) < 1e15 {
		return strconv.FormatFloat(rounded, 'f', -1, 64), nil
	}
	if math.Abs(number) < 1<<53 {
		stored = strconv.FormatFloat(number, 'f', 0, 64)
	}
	// Another program may have stored every digit.
	if digits := strings.TrimPrefix(stored, "-"); isDigits(digits) && len(strings.Trim(digits, "0")) > 15 {
		return stored, nil
	}
	return "", fmt.Errorf("%.30s may have lost its last digits, since a spreadsheet keeps 15; format the column as text, and enter its numbers again", stored)
}

// formatTime writes a count of days as ISO 8601 does, to the millisecond.
func (c cellReader) formatTime(days float64, m meaning) (string, error) {
	const day, lastDay = 24 * time.Hour, 2_958_465 // 9999-12-31
	// Spreadsheets disagree on the days before March 1900.
	epoch, firstDay := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC), 61.0
	if c.from1904 {
		epoch, firstDay = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC), 0
	}
	if days < 0 || days >= lastDay+1 || days < firstDay && (m == date || m == dateAndTime) {
		return "", fmt.Errorf("%v is formatted as a date or time, and is out of their range; correct it, or format the cell as a number", days)
	}
	whole, fraction := math.Modf(days)
	moment := epoch.AddDate(0, 0, int(whole)).Add(time.Duration(fraction * float64(day))).Round(time.Millisecond)
	switch m {
	case date:
		return moment.Format(time.DateOnly), nil
	case dateAndTime:
		return moment.Format("2006-01-02T15:04:05.999"), nil
	case timeOfDay:
		return moment.Format("15:04:05.999"), nil
	}
	return fmt.Sprintf("%02d:%s", (moment.Unix()-epoch.Unix())/3600, moment.Format("04:05.999")), nil
}
