package cli

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/records"
)

const inputTestConfig = `
limits:
  api: {rate: 100/s}
tasks:
  plain: {url: "http://127.0.0.1:1/"}
  costed: {url: "http://127.0.0.1:1/", limits: [{name: api, cost: n}]}
`

// openTestInput saves text under a name, and opens it for a task of inputTestConfig.
func openTestInput(t *testing.T, taskType, name, text string, format records.Format) (*input, error) {
	t.Helper()
	dir := t.TempDir()
	for file, content := range map[string]string{"c.yaml": inputTestConfig, name: text} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := config.Load(filepath.Join(dir, "c.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	limiter, err := config.Offline(cfg.Limits)
	if err != nil {
		t.Fatal(err)
	}
	defer limiter.Close()
	return openInput(t.Context(), filepath.Join(dir, name), format, cfg.Tasks[taskType], limiter)
}

func gzipped(t *testing.T, text string) string {
	t.Helper()
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	if _, err := io.WriteString(w, text); err != nil || w.Close() != nil {
		t.Fatal("zipping failed", err)
	}
	return packed.String()
}

// workbook makes a workbook of one column.
func workbook(t *testing.T, cells ...any) string {
	t.Helper()
	book := excelize.NewFile()
	defer book.Close()
	if err := book.SetSheetCol("Sheet1", "A1", &cells); err != nil {
		t.Fatal(err)
	}
	saved, err := book.WriteToBuffer()
	if err != nil {
		t.Fatal(err)
	}
	return saved.String()
}

func TestFormatFollowsTheExtensionUnlessTheFileRunsAsJSONLines(t *testing.T) {
	for _, c := range []struct {
		task, name, text string
		format           records.Format
		want             string
	}{
		{"costed", "a.CSV", "n\n007\n", "", `{"n":"007"}`},
		{"costed", "a.csv", "\"n\"\n\"7\"\n", "", `{"n":"7"}`},
		{"costed", "a.txt", "n\n7\n", records.CSV, `{"n":"7"}`},
		{"costed", "a.json", `[{"n": 1}, {"n": 2}]`, "", "{\"n\":1}\n{\"n\":2}"},
		{"plain", "a.json", "[\n1,\n2\n]", "", "1\n2"},
		{"plain", "a.json", "[1, 2]", records.JSONArray, "1\n2"},
		{"plain", "a.json", "[1, 2]", "", "1\n2"},
		{"plain", "a.json", "[1, 2]\n[3]", "", "[1, 2]\n[3]"},
		{"plain", "a.json", "{\"n\": 1}\n{}", "", "{\"n\": 1}\n{}"},
		{"plain", "a.csv", `{"n": 1}`, "", `{"n": 1}`},
		{"costed", "a.csv", "N\n7\n", "", `{"n":"7"}`},
		{"plain", "a.jsonl", "[1, 2]", "", "[1, 2]"},
		{"costed", "a.CSV.gz", gzipped(t, "n\n7\n"), "", `{"n":"7"}`},
		{"plain", "a.json.gz", gzipped(t, "[1, 2]"), "", "1\n2"},
		{"plain", "joined", gzipped(t, "{}\n") + gzipped(t, "[1]\n"), "", "{}\n[1]"},
		{"costed", "unzipped.csv.gz", "n\n7\n", "", `{"n":"7"}`},
		{"costed", "a.xlsx", workbook(t, "N", 7), "", `{"n":"7"}`},
		{"costed", "a.xlsx.gz", gzipped(t, workbook(t, "n", 7)), "", `{"n":"7"}`},
		{"costed", "misnamed.csv", workbook(t, "n", 7), "", `{"n":"7"}`},
	} {
		in, err := openTestInput(t, c.task, c.name, c.text, c.format)
		if err != nil {
			t.Errorf("%+v: %v", c, err)
			continue
		}
		var payloads []string
		for task, err := range in.tasks(t.Context()) {
			if err != nil {
				t.Fatal(err)
			}
			payloads = append(payloads, string(task.Payload()))
		}
		in.close()
		if strings.Join(payloads, "\n") != c.want || in.total != int64(len(payloads)) {
			t.Errorf("%+v: got %q and a total of %d", c, payloads, in.total)
		}
		// A stored batch carries on only if its fingerprint is still made this way.
		if want := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q\n%s\n", c.task, c.want))); in.fingerprint != want {
			t.Errorf("%+v: got fingerprint %s, want %s", c, in.fingerprint, want)
		}
	}
}

func TestBadInputIsExplainedInItsOwnFormat(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a.json", "{\"n\":1}\n{", "a.json: line 2: "},
		{"a.json", `[{"n":1},{}]`, "a.json: item 2: "},
		{"a.csv", "n\n1\n101\n", "a.csv: line 3: it costs 101"},
		{"a.csv", "m,a.b\n1,2\n", `the columns are "m", "a.b"`},
		{"a.xlsx", workbook(t, "n", 1, nil, 101), "a.xlsx: row 4: it costs 101"},
		{"a.xlsx", workbook(t, "Cover", "by me"), `only the first sheet is read, and its columns are "Cover"`},
		{"a.xlsx", "n\n1\n", "a.xlsx: this is not an .xlsx workbook"},
		{"a.xls", "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as .xlsx"},
		{"a.csv.gz", gzipped(t, "n\n1\n")[:20], "a.csv.gz: it cannot be unzipped"},
		{"a.txt", "n\n1\n", "give the format csv or json"},
	} {
		if _, err := openTestInput(t, "costed", c.name, c.text, ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestColumnsAreListedOnlyWhenOneIsMissing(t *testing.T) {
	if _, err := openTestInput(t, "costed", "a.csv", "n\nmany\n", ""); err == nil || strings.Contains(err.Error(), "columns") {
		t.Errorf("got %v", err)
	}
}

func TestFileThatReadsTwoWaysNeedsItsFormat(t *testing.T) {
	for name, text := range map[string]string{"a.csv": "1\n2", "a.txt": "[1, 2]"} {
		if _, err := openTestInput(t, "plain", name, text, ""); err == nil || !strings.Contains(err.Error(), "give the format") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestColumnsAreThePayloadsKeysInOrder(t *testing.T) {
	for text, want := range map[string][]string{",z,N,a\n0,x,1,": {"z", "n", "a"}, `{"n":1}`: nil} {
		in, err := openTestInput(t, "costed", "a.csv", text, "")
		if err != nil {
			t.Fatal(err)
		}
		if in.close(); !slices.Equal(in.columns, want) {
			t.Errorf("%q has the columns %q", text, in.columns)
		}
	}
}

func TestZippedFileIsRefusedOnceItPassesTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 2 << 20
	member := gzipped(t, strings.Repeat("{}\n\n", limit/4))
	if err := checkUnzippedSize(t.Context(), strings.NewReader(member), limit); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	bomb := strings.NewReader(strings.Repeat(member, 1000))
	if err := checkUnzippedSize(t.Context(), bomb, limit); err == nil || !strings.Contains(err.Error(), "unpacks to more than 2 MiB") || bomb.Len() < 990*len(member) {
		t.Errorf("got %v with %d bytes unread", err, bomb.Len())
	}
}
