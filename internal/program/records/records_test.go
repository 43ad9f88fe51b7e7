package records_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/program/jsonl"
	"github.com/sluice/sluice/internal/program/records"
)

type result struct {
	payloads []string
	numbers  []int64
	failure  string
}

func read(format records.Format, r io.Reader, paths ...string) (got result) {
	for line, err := range format.Read(r, paths) {
		if err != nil {
			if got.failure = err.Error(); line.Number > 0 {
				got.failure = format.Place(line.Number) + ": " + got.failure
			}
			continue
		}
		got.payloads, got.numbers = append(got.payloads, string(line.Data)), append(got.numbers, line.Number)
	}
	return got
}

func wantPayloads(t *testing.T, format records.Format, text, want string) {
	t.Helper()
	if got := read(format, strings.NewReader(text)); strings.Join(got.payloads, " ") != want || got.failure != "" {
		t.Errorf("%q gave %s %s, want %s", text, got.payloads, got.failure, want)
	}
}

func utf16(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const clean = "zip,text\n01234,\"é, <b>\nc\"\n7,5\" nail\n"
	const want = `{"zip":"01234","text":"é, <b>\nc"} {"zip":"7","text":"5\" nail"}`
	with := func(separator string) string {
		return strings.NewReplacer("é,", "é,", ",", separator).Replace(clean)
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, utf16(t, with("\t")), strings.TrimSpace(clean),
		strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		with(";"), with("\t"), with(" , "), "sep=|\r\n" + with("|"), "\"sep=;\"\nTitle\n\n" + with(";"),
		"Title\n\n" + clean, "# Exported today\n# by hand\n" + clean, "Title,\nSubtitle,\n" + clean, "Sales, 2024\n\n" + with(";"),
		"\n \n" + clean + ",\n\n,,,\n",
		"zip,text,\n01234,\"é, <b>\nc\",\n7,5\" nail\n",
		",zip,text\n0,01234,\"é, <b>\nc\"\n1,7,5\" nail\n",
		strings.Replace(clean, "7,", "\ufeff\"zip\",text\n7,", 1),
	} {
		wantPayloads(t, records.CSV, text, want)
		wantPayloads(t, records.TSV, text, want)
	}
}

func TestUnusualTablesKeepTheirText(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "",
		"a,b\n":                       "",
		"word\nword\n\nb":             `{"word":"word"} {"word":"b"}`,
		"a,\nx,\n":                    `{"a":"x"}`,
		"a\nx; y\nz\n":                `{"a":"x; y"} {"a":"z"}`,
		"First name,a.b\n\" x \",\n":  `{"First name":" x ","a.b":""}`,
		"a;price, net\nx;1,5\ny;2\n":  `{"a":"x","price, net":"1,5"} {"a":"y","price, net":"2"}`,
		"a\tb\tc\n\t\t\"\"\"x\"\"\"":  `{"a":"","b":"","c":"\"x\""}`,
		"a,b\nx;y;z,1\nx;y;z,\"2\"\n": `{"a":"x;y;z","b":"1"} {"a":"x;y;z","b":"2"}`,
	} {
		wantPayloads(t, records.CSV, text, want)
	}
	wantPayloads(t, records.TSV, "a\nx, y\nz\n", `{"a":"x, y"} {"a":"z"}`)
}

func TestRowsAreNumberedByTheirFirstLine(t *testing.T) {
	got := read(records.CSV, strings.NewReader("sep=,\r\nTitle\r\n\r\na,b\r\n1,\"x\r\ny\"\r\n\r\n2,z\r\n"))
	if fmt.Sprint(got.numbers) != "[5 8]" || got.failure != "" {
		t.Errorf("got %+v", got)
	}
}

func TestHeaderOfOneColumnAboveAnEmptyRowMustBeTheTasksField(t *testing.T) {
	if got := read(records.CSV, strings.NewReader("Title\n\nname\nx\n"), "name"); !strings.HasPrefix(got.failure, "line 1: this could be a title") || got.payloads != nil {
		t.Errorf("got %+v", got)
	}
	if got := read(records.CSV, strings.NewReader("A\n\nx\n\ny; z\n"), "a"); fmt.Sprint(got.payloads) != `[{"a":"x"} {"a":"y; z"}]` || got.failure != "" {
		t.Errorf("got %+v", got)
	}
}

func TestRowOfTotalsIsRefused(t *testing.T) {
	for rows, line := range map[string]int{
		"ann,100\nbo,200\nTotal,300":                         4,
		"ann,100\nTOTAL:,100":                                3,
		"ann,100\nbo,200\n\nGrand Total,300\n\n\nExported":   5,
		"ann,1\nbo,2\nEast total,3\ncy,4":                    4,
		"ann,\"$1,000.50\"\nbo,($2)\nTotal (2 rows),$998.50": 4,
		"ann,\"1.000,5\"\nbo,\"2,25\"\nSumme,\"1.002,75 €\"": 4,
		"ann,33.33\nbo,33.33\ncy,33.33\nTotal,100.00":        5,
		"Total,300\nann,100\nbo,200":                         2,
		"ann,100\nbo,200\n,300":                              4,
		"ann,100\nbo,200\nTotal,":                            4,
	} {
		if got := read(records.CSV, strings.NewReader("name,amount\n"+rows)); !strings.HasPrefix(got.failure, fmt.Sprintf("line %d: this is a row of totals", line)) {
			t.Errorf("%q gave %+v", rows, got)
		}
	}
}

func TestRowWithOneSignOfTotalsIsATask(t *testing.T) {
	for _, rows := range []string{
		"Shell,100\nBP,200\nTotal,250", "ann,100\nbo,200\ncy,300", "Total,5\nShell,5", "a,0\nb,0\nTotal,0",
		"1,a\n2,b\n3,", "1,a\n2,b\n3,Total cost of it", "Shell,\nBP,x\nTotal,", "a,x\nb,y\nTotal Wine,",
	} {
		if got := read(records.CSV, strings.NewReader("a,b\n"+rows)); got.failure != "" || len(got.payloads) != strings.Count(rows, "\n")+1 {
			t.Errorf("%q gave %+v", rows, got)
		}
	}
}

func TestNumberThatASpreadsheetShortenedIsRefused(t *testing.T) {
	for _, text := range []string{"name,phone\nann,4.47911E+11\n", "name;order\nann;1,2E+15\n"} {
		if got := read(records.CSV, strings.NewReader(text)); !strings.HasPrefix(got.failure, "line 2: column 2 holds") {
			t.Errorf("%q gave %+v", text, got)
		}
	}
	wantPayloads(t, records.CSV, "a,b,c\n6.02214E+23,1.5e+12,1.23456789012E+11\n", `{"a":"6.02214E+23","b":"1.5e+12","c":"1.23456789012E+11"}`)
}

func TestFooterIsSkipped(t *testing.T) {
	for _, footer := range []string{"\n\n\"Contacts\"\n\"Copyright, 2024\"\n\nConfidential\n\n", "\n(2 rows)", "# end of the report\n"} {
		wantPayloads(t, records.CSV, "a,b\n1,x\n2,\n"+footer, `{"a":"1","b":"x"} {"a":"2","b":""}`)
	}
	wantPayloads(t, records.CSV, "a,b\n\n1,x\n\n2,\n", `{"a":"1","b":"x"} {"a":"2","b":""}`)
	wantPayloads(t, records.CSV, "a,b\n1,x\n\n2,\n3,y", `{"a":"1","b":"x"} {"a":"2","b":""} {"a":"3","b":"y"}`)
}

func TestQuotesThatAreTextAreSentAsWritten(t *testing.T) {
	wantPayloads(t, records.CSV, "a,b\n1,\"Best buy\" says the box \n", `{"a":"1","b":"\"Best buy\" says the box"}`)
	wantPayloads(t, records.TSV, "a\tb\n\"Stop\", I said\t\"x\" or \"y\"", `{"a":"\"Stop\", I said","b":"\"x\" or \"y\""}`)
	wantPayloads(t, records.TSV, "a\tb\n1\t\"two\nlines\"\n", `{"a":"1","b":"two\nlines"}`)
	wantPayloads(t, records.CSV, "\"a\";b, net\n\"x\";1,5\n", `{"a":"x","b, net":"1,5"}`)
}

func TestColumnTakesTheTasksSpellingIfNoOtherFits(t *testing.T) {
	for _, c := range []struct{ header, paths, want string }{
		{"NAME,Other", "name", `{"name":"1","Other":"2"}`},
		{"First Name,ZIP-code", "first_name zipCode", `{"first_name":"1","zipCode":"2"}`},
		{"User.ID,User.Name", `user\.id user.name`, `{"user.id":"1","user.name":"2"}`},
		{"NAME,Name", "name", `{"NAME":"1","Name":"2"}`},
		{"NAME,name", "name", `{"NAME":"1","name":"2"}`},
		{"Name,b", "NAME Name", `{"Name":"1","b":"2"}`},
	} {
		if got := read(records.CSV, strings.NewReader(c.header+"\n1,2\n"+c.header), strings.Fields(c.paths)...); fmt.Sprint(got.payloads) != "["+c.want+"]" {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}

func TestDecimalCommasDoNotDecideTheSeparatorOfALongFile(t *testing.T) {
	const row, count = "1,5;2,5\n", 10000
	for padding := range len(row) { // the sample ends at each byte of a row in turn
		got := read(records.CSV, strings.NewReader("a;b"+strings.Repeat(" ", padding)+"\n\n"+strings.Repeat(row, count)))
		if len(got.payloads) != count || got.payloads[0] != `{"a":"1,5","b":"2,5"}` {
			t.Errorf("padding %d: got %d payloads and %q", padding, len(got.payloads), got.failure)
		}
	}
}

func TestBadTableNamesTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"a,b,a\n1,2,3":                 `line 1: columns 1 and 3 of the header are both named "a"`,
		"a,,c\n1,,3\n1,2,3":            "line 3: column 2 has a value, but no name",
		",b\nx,1":                      "line 2: column 1 has a value, but no name",
		"a,b,c\n1,x,\n2,y, z,":         "line 3: the row has 4 cells",
		"a,b,c\n1,y, z,\n2,x,":         "line 2: the row has 4 cells",
		"name,amount,note\nann,1,200,": "line 2: the row has 4 cells",
		"a\tb\n1\t\"Great, but\n2\tlate\n3\tit is 27\"": "line 2: a quote joins this line to those below",
		"a,b\n1,\"a \"big\" one\"":                      "line 2: there is text after a cell's closing quote",
		"a,b\n1,2\n\n3\n4,5":                            "line 4: the row ends after cell 1",
		"a,b\n\n1,2\n\n3":                               "line 5: the row ends after cell 1",
		"a,b\n1,2\n,\nReport,\nby me,":                  "line 4: from here on, the rows could be a footer",
		"a,b\n1,2\n3":                                   "line 3: the row ends after cell 1",
		"a,b\n1,2\n\n3,4,5":                             "line 4: the row has 3 cells",
		"name\nDoe, J\nRoe, J":                          "line 2: the row has 2 cells",
		"Title\na;b\n1;2":                               "line 2: the row has 2 cells",
		"a,b\n1,\"x\n2,y\n":                             "line 2: a quote that opens a cell is never closed",
		"a,b\n1,\"x\n2,\"y\"\n":                         "line 2: there is text after a cell's closing quote",
		"a;b\n1,5;2\n1,5\n1,5\n":                        "line 3: the row ends after cell 1",
		"A\nB\nC\na;b\n1;2":                             "line 4: the row has 2 cells",
		"a,b\n1,caf\xe9":                                "line 2: the row is not UTF-8",
		"a\x00,\x00b\x00":                               "line 1: the row is not UTF-8",
		"a;b, c\n1;2,5\n3;4,5\n":                        "both ',' and ';' could be the separator",
		"By,me\n\na,b,c\n1,2,3\n\n":                     "line 3: the row has 3 cells",
	} {
		if got := read(records.CSV, strings.NewReader(text)); !strings.HasPrefix(got.failure, want) {
			t.Errorf("%q gave %+v, want %s", text, got, want)
		}
	}
}

func TestWhatACSVWriterWroteIsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{",", ";", "\t", "\n", `"`, " ", "é", `\`, "0"}
	for range 500 {
		var text bytes.Buffer
		writer := csv.NewWriter(&text)
		writer.Comma = rune(",;\t"[random.IntN(3)])
		table := [][]string{{"a", "b", "c"}}
		for range 1 + random.IntN(5) {
			cells := make([]string, 3)
			for i := range cells {
				for range random.IntN(5) {
					cells[i] += pieces[random.IntN(len(pieces))]
				}
				cells[i] += "x" // the writer does not quote a trailing space
			}
			table = append(table, cells)
		}
		if err := writer.WriteAll(table); err != nil {
			t.Fatal(err)
		}
		got := read(records.CSV, bytes.NewReader(text.Bytes()))
		if writer.Comma == '\t' && strings.Contains(got.failure, "each could be a row") {
			continue // TSV that reads as well with no quoting is refused
		}
		if len(got.payloads) != len(table)-1 {
			t.Fatalf("%q gave %+v", text.String(), got)
		}
		for i, cells := range table[1:] {
			var object map[string]string
			err := json.Unmarshal([]byte(got.payloads[i]), &object)
			if err != nil || !maps.Equal(object, map[string]string{"a": cells[0], "b": cells[1], "c": cells[2]}) {
				t.Fatalf("%q gave %s, %v", text.String(), got.payloads[i], err)
			}
		}
	}
}

func TestArraysAsPeopleSaveThem(t *testing.T) {
	const clean = `[{"n":12345678901234567890,"a":"é <"},[1.0]]`
	for _, text := range []string{clean, "\ufeff" + clean, utf16(t, clean), strings.NewReplacer(",", ",\r\n  ", ":", ": ").Replace(clean) + "\n\n"} {
		wantPayloads(t, records.JSONArray, text, `{"n":12345678901234567890,"a":"é <"} [1.0]`)
	}
	wantPayloads(t, records.JSONArray, "[ ]", "")
}

func TestBadArrayNamesTheItemAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		`[1,2`:                     "item 3: the file ends before",
		`[1,`:                      "item 2: the file ends before",
		`[1,{"a":`:                 "item 2: the file ends before",
		`[1,]`:                     "item 2: the item is not valid JSON",
		`[1 2]`:                    "item 2: the item is not valid JSON",
		`[1}`:                      "item 2: the item is not valid JSON",
		"[1]\n[2]":                 "item 2: there is more text",
		`{"a":[1]}`:                "item 1: the file is not a JSON array",
		"// note\n[1]":             "item 1: a JSON array must start with [",
		"[\"caf\xe9\"]":            "item 1: the item is not UTF-8",
		strings.Repeat("[", 20000): "item 1: the item is not valid JSON",
	} {
		if got := read(records.JSONArray, strings.NewReader(text)); !strings.HasPrefix(got.failure, want) {
			t.Errorf("%.20q gave %+v, want %s", text, got, want)
		}
	}
}

func TestPayloadsHaveOneLimitInEveryFormat(t *testing.T) {
	longest := strings.Repeat("x", jsonl.MaxLineBytes-len(`{"a":""}`))
	for format, layout := range map[records.Format]string{records.CSV: "a\n" + strings.Repeat("%[1]s\n", 5), records.JSONArray: "[" + strings.Repeat(`{"a": "%[1]s"},`, 4) + "1]"} {
		if got := read(format, strings.NewReader(fmt.Sprintf(layout, longest))); len(got.payloads) != 5 || got.failure != "" {
			t.Errorf("%s: got %d payloads and %q", format, len(got.payloads), got.failure)
		}
		if got := read(format, strings.NewReader(fmt.Sprintf(layout, longest+"x"))); !strings.Contains(got.failure, "longer than") {
			t.Errorf("%s: one byte more gave %q", format, got.failure)
		}
	}
}

func TestHugeRecordIsRefusedEarly(t *testing.T) {
	for format, start := range map[records.Format]string{records.CSV: "a\n\"", records.TSV: "", records.JSONArray: `["`} {
		source := strings.NewReader(start + strings.Repeat("x", 8*jsonl.MaxLineBytes))
		if got := read(format, source); !strings.Contains(got.failure, "longer than") || source.Len() < 3*jsonl.MaxLineBytes {
			t.Errorf("%s: got %q with %d bytes unread", format, got.failure, source.Len())
		}
	}
}

func TestReadErrorIsNotTakenForTheEnd(t *testing.T) {
	for format, start := range map[records.Format]string{records.CSV: "a\n" + strings.Repeat("x\n", 50000), records.TSV: "a\n", records.JSONArray: "[1]"} {
		got := read(format, io.MultiReader(strings.NewReader(start), iotest.ErrReader(io.ErrClosedPipe)))
		if !strings.HasSuffix(got.failure, io.ErrClosedPipe.Error()) {
			t.Errorf("%s: got %q", format, got.failure)
		}
	}
}
