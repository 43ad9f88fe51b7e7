package records_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/program/records"
)

// A book is the parts of a workbook that the tests vary, as XML.
type book struct {
	properties, sheets string
	format             string // of style 1: a built-in format's number, or a definition
	rows, afterRows    string
	claimed            map[string]uint64 // more parts, by the size that they claim to have
}

func (b book) save(t *testing.T) []byte {
	t.Helper()
	const (
		main  = `xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`
		links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
		list  = `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">`
	)
	if b.sheets == "" {
		b.sheets = `<sheet name="Data" sheetId="1" r:id="data"/>`
	}
	formats, id := fmt.Sprintf(`<numFmts><numFmt numFmtId="164" formatCode='%s'/></numFmts>`, b.format), "164"
	if number, builtIn := strings.CutPrefix(b.format, "id "); builtIn {
		formats, id = "", number
	}
	var saved bytes.Buffer
	archive := zip.NewWriter(&saved)
	for name, text := range map[string]string{
		"_rels/.rels":     list + `<Relationship Id="a" Type="` + links + `/officeDocument" Target="xl/workbook.xml"/></Relationships>`,
		"xl/workbook.xml": `<workbook ` + main + ` xmlns:r="` + links + `">` + b.properties + `<sheets>` + b.sheets + `</sheets></workbook>`,
		"xl/_rels/workbook.xml.rels": list + `<Relationship Id="empty" Target="worksheets/sheet1.xml"/>` +
			`<Relationship Id="data" Target="/xl/worksheets/sheet2.xml"/></Relationships>`,
		"xl/styles.xml":            `<styleSheet ` + main + `>` + formats + `<cellXfs><xf/><xf numFmtId="` + id + `"/></cellXfs></styleSheet>`,
		"xl/sharedStrings.xml":     `<sst ` + main + `><si><r><t>1E</t></r><r><t>+20</t></r></si></sst>`,
		"xl/worksheets/sheet1.xml": `<worksheet ` + main + `><sheetData/></worksheet>`,
		"xl/worksheets/sheet2.xml": `<worksheet ` + main + `><sheetData>` + b.rows + `</sheetData>` + b.afterRows + `</worksheet>`,
	} {
		part, err := archive.Create(name)
		if err == nil {
			_, err = io.WriteString(part, text)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, size := range b.claimed {
		if _, err := archive.CreateRaw(&zip.FileHeader{Name: name, UncompressedSize64: size}); err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return saved.Bytes()
}

func (b book) read(t *testing.T) result {
	t.Helper()
	return read(records.Workbook, bytes.NewReader(b.save(t)))
}

// textRow makes the XML of a row, from cells with commas between them.
func textRow(line int, cells string) string {
	text := fmt.Sprintf(`<row r="%d">`, line)
	for i, cell := range strings.Split(cells, ",") {
		if cell != "" {
			text += fmt.Sprintf(`<c r="%c%d" t="inlineStr"><is><t>%s</t></is></c>`, 'A'+i, line, cell)
		}
	}
	return text + "</row>"
}

func oneCell(cell string) string { return textRow(1, "a") + "<row>" + cell + "</row>" }

func number(value string) string { return `<c s="1"><v>` + value + `</v></c>` }

func TestCellsAreReadAsTheyAreMeant(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ format, cell, want string }{
		{"General", number("1.23456789012345E+14"), "123456789012345"},
		{"id 11", number("123456789012"), "123456789012"},
		{"id 0", number("12345678901234567891"), "12345678901234567891"},
		{"id 0", number("1.234567890123456E15"), "1234567890123456"},
		{"id 0", number("0.30000000000000004"), "0.3"},
		{"id 0", number("1E-7"), "0.0000001"},
		{`"USD" #,##0.00;[Red](#,##0.00)`, number("-1234.567"), "-1234.567"},
		{`0 "days"`, number("3"), "3"},
		{"id 9", number("0.15"), "0.15"},
		{"00000", number("1234"), "01234"},
		{`000\-00\-0000`, number("12345678"), "012-34-5678"},
		{"00000", number("12.5"), "12.5"},
		{"id 14", number("45352"), "2024-03-01"},
		{`[$-407]d/\ mmmm\ yyyy;@`, number("45352.7"), "2024-03-01"},
		{"id 22", number("45352.604166666664"), "2024-03-01T14:30:00"},
		{"h:mm AM/PM", number("0.604166666666667"), "14:30:00"},
		{"[h]:mm", number("1.5"), "36:00:00"},
		{"id 14", `<c s="1" t="d"><v>2024-03-01T00:00:00</v></c>`, "2024-03-01"},
		{"id 14", `<c s="1" t="s"><v>0</v></c>`, "1E+20"},
		{"id 0", `<c t="b"><v>1</v></c>`, "TRUE"},
		{"id 0", `<c><f>1+1</f><v>2</v></c>`, "2"},
	} {
		if got := (book{format: c.format, rows: oneCell(c.cell)}).read(t); fmt.Sprint(got.payloads) != `[{"a":"`+c.want+`"}]` || got.failure != "" {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
	got := book{properties: `<workbookPr date1904="1"/>`, format: "id 14", rows: oneCell(number("43890"))}.read(t)
	if fmt.Sprint(got.payloads) != `[{"a":"2024-03-01"}]` {
		t.Errorf("counted from 1904, got %+v", got)
	}
}

func TestFirstVisibleSheetIsReadBelowItsTitle(t *testing.T) {
	t.Parallel()
	got := book{
		sheets:    `<sheet name="Old" sheetId="1" state="hidden" r:id="empty"/><sheet name="Data" sheetId="2" r:id="data"/>`,
		rows:      textRow(1, ",Title") + textRow(3, ",a,b") + textRow(4, ",x") + textRow(7, ",, y "),
		afterRows: `<mergeCells><mergeCell ref="B1:C2"/></mergeCells>`,
	}.read(t)
	if fmt.Sprint(got.payloads, got.numbers) != `[{"a":"x","b":""} {"a":"","b":"y"}] [4 7]` || got.failure != "" {
		t.Errorf("got %+v", got)
	}
}

func TestWorkbookThatCouldBeMisreadIsRefused(t *testing.T) {
	t.Parallel()
	table := textRow(1, "a,b") + textRow(2, "x,1")
	for want, b := range map[string]book{
		"cell A2: 4111111111111110 may have lost":   {rows: oneCell(number("4111111111111110"))},
		"cell A2: 1.2345678901234567E+18 may have":  {rows: oneCell(number("1.2345678901234567E+18"))},
		`cell A2: it holds the error "#N/A"`:        {rows: oneCell(`<c t="e"><v>#N/A</v></c>`)},
		"cell A2: its formula has no saved result":  {rows: oneCell(`<c><f>1+1</f><v/></c>`)},
		"cell B2: its formula has no saved result":  {properties: `<calcPr fullCalcOnLoad="1"/>`, rows: oneCell(`<c/><c><f>1+1</f><v>0</v></c>`)},
		"cell A2: 0 is formatted as a date":         {format: "id 14", rows: oneCell(number("0"))},
		"row 3 is hidden":                           {rows: table + `<row hidden="1">` + number("1") + `</row>`},
		"the cells A2:A3 are merged":                {rows: table + textRow(3, ",2"), afterRows: `<mergeCells><mergeCell ref="A2:A3"/></mergeCells>`},
		"row 3: this is a row of totals":            {rows: table + textRow(3, "Total,1")},
		"row 4: from here on":                       {rows: table + textRow(4, "y")},
		"row 3: column 3 has a value, but no name":  {rows: table + textRow(3, "y,2,z")},
		`the first sheet, "Cover", is empty`:        {sheets: `<sheet name="Cover" sheetId="1" r:id="empty"/><sheet name="Data" sheetId="2" r:id="data"/>`, rows: table},
		"this is not an .xlsx workbook, or it is d": {rows: table + "<row><c>&</c></row>" + textRow(4, "y,2")},
		"this is not an .xlsx workbook":             {rows: table + textRow(2, "")},
		"the workbook unpacks to more than 256 MiB": {rows: table, claimed: map[string]uint64{"a.png": 200 << 20, "b.png": 200 << 20}},
		"the workbook unpacks to more":              {rows: table, claimed: map[string]uint64{"a.png": 1<<64 - 1}},
		`the workbook's part "xl/calcChain.xml"`:    {rows: table, claimed: map[string]uint64{"xl/calcChain.xml": 17 << 20}},
	} {
		if got := b.read(t); !strings.HasPrefix(got.failure, want) {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
