package table

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const shops = "shop,host,token\nacme,acme.example,hunter-one\n"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func fileWith(t testing.TB, text string) string {
	return write(t, filepath.Join(t.TempDir(), "shops.csv"), text)
}

func openView(path string) (*View, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	return file.View([]string{"host", "token"}, func(row Row) error {
		if strings.Contains(row["host"], "/") {
			return errors.New(`column "host" has a path`)
		}
		return nil
	}, "acme")
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(shops, ",", "\t"))
	must(t, err)
	for name, text := range map[string]string{
		"a byte-order mark and CRLF": "\ufeff" + strings.ReplaceAll(shops, "\n", "\r\n"),
		"UTF-16 with tabs":           utf16,
		"semicolons and spaces":      strings.ReplaceAll(shops, ",", " ; "),
		"empty lines and comments":   "# ours\n\nshop,host,token\n\n,,\n# old,a,b\nacme,acme.example,hunter-one",
		"other spellings and order":  "Shop,Notes,TOKEN,Host\nacme,\"a, b\",\"hunter-one\",acme.example\n",
		"numbered rows":              ",shop,host,token\n0,acme,acme.example,hunter-one\n",
		"two files joined":           "shop,host,token\nb,b,b\n" + shops,
	} {
		view, err := openView(fileWith(t, text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if row, err := view.Row("acme"); fmt.Sprint(row) != "map[host:acme.example token:hunter-one]" {
			t.Errorf("%s: the row is %v (%v)", name, row, err)
		}
	}
}

var badFiles = map[string]string{
	"":                                       "shops.csv is empty",
	"shop,host\nacme,hunter\n":               `shops.csv: line 1: the header has no column "token"`,
	"acme,hunter,hunter\nb,hunter,hunter\n":  `line 1: the header has no column "host"`,
	"shop,host,token,token\nacme,a,hunter,b": `line 1: the header has more than one column "token"`,
	shops + "hunter,a,b\n\nhunter,c,d\n":     "line 5: the first column has the same key as on line 3",
	shops + ",hunter,hunter\n":               "line 3: the first column is empty",
	shops + "b,hunter":                       "line 3: the row ends after cell 2",
	shops + "b,b,\"hunter\n":                 "line 3: a quote that opens a cell is never closed",
	shops + "b,b,1.234E+15\n":                "line 3: column 3 holds a long number",
	shops + "b,hunter/x,b\n":                 `line 3: column "host" has a path`,
	"shop,host,token\nb,hunter,hunter\n":     `shops.csv has no row for "acme"`,
}

func TestABadFileIsRefusedWithItsPlaceAndNoCell(t *testing.T) {
	for text, want := range badFiles {
		_, err := openView(fileWith(t, text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter") || strings.Contains(got, "E+15") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
	large := fileWith(t, shops)
	must(t, os.Truncate(large, maxBytes+1))
	for path, want := range map[string]string{large: "larger than 64 MiB", t.TempDir(): "not a regular file"} {
		if _, err := Open(path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestARowWithAnEmptyCellIsMissingOnlyForThoseWhoNeedIt(t *testing.T) {
	view, err := openView(fileWith(t, shops+"new,new.example,\n"))
	must(t, err)
	if _, err := view.Row("new"); !errors.Is(err, ErrNoRow) || !strings.Contains(err.Error(), `column "token"`) {
		t.Errorf("got %v", err)
	}
	hosts, err := view.File().View([]string{"host"}, nil)
	must(t, err)
	if row, err := hosts.Row("new"); row["host"] != "new.example" {
		t.Errorf("the row is %v (%v)", row, err)
	}
}

// A watched is a file that two users follow, in simulated time.
type watched struct {
	*testing.T
	view *View
	mu   sync.Mutex
	log  bytes.Buffer
}

func (w *watched) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func watchFile(t *testing.T, path string) *watched {
	view, err := openView(path)
	must(t, err)
	w := &watched{T: t, view: view}
	for range 2 {
		go view.File().Watch(t.Context(), slog.New(slog.NewTextHandler(w, nil)))
	}
	return w
}

// after checks acme's token and the number of errors logged so far.
func (w *watched) after(wait time.Duration, token string, logged int) {
	w.Helper()
	time.Sleep(wait)
	synctest.Wait()
	row, err := w.view.Row("acme")
	w.mu.Lock()
	defer w.mu.Unlock()
	if log := w.log.String(); row["token"] != token || strings.Count(log, "level=ERROR") != logged || strings.Contains(log, "hunter") {
		w.Fatalf("the row is %v (%v), want %s and %d errors; the log:\n%s", row, err, token, logged, log)
	}
}

func TestEachWayToChangeAFileIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, shops)
		dir, w := filepath.Dir(path), watchFile(t, path)
		with := func(token string) string { return strings.Replace(shops, "one", token, 1) }

		write(t, path, with("in-place"))
		w.after(1500*time.Millisecond, "hunter-in-place", 0)

		// Kubernetes swaps a link to the folder. Here size and time stay the same.
		for _, folder := range []string{"aaa", "bbb"} {
			must(t, os.Mkdir(filepath.Join(dir, folder), 0o700))
			must(t, os.Chtimes(write(t, filepath.Join(dir, folder, "shops.csv"), with(folder)), time.Unix(1, 0), time.Unix(1, 0)))
			must(t, os.Symlink(folder, filepath.Join(dir, "next")))
			must(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "..data")))
			if folder == "aaa" {
				must(t, errors.Join(os.Remove(path), os.Symlink("..data/shops.csv", path)))
			}
			w.after(1500*time.Millisecond, "hunter-"+folder, 0)
		}

		must(t, os.Rename(write(t, path+".new", with("renamed")), path))
		w.after(1500*time.Millisecond, "hunter-renamed", 0)
	})
}

func TestABadEditLeavesTheLastGoodRowsAndIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, shops)
		w, logged := watchFile(t, path), 0
		edits := []string{"shop,host,token\n", strings.TrimSuffix(shops, "ne\n")}
		for text := range badFiles {
			edits = append(edits, text)
		}
		for _, text := range edits {
			logged++
			must(t, os.Chtimes(write(t, path, text), time.Now(), time.Now()))
			w.after(5*time.Second, "hunter-one", logged)
		}
		must(t, os.Remove(path))
		w.after(time.Minute, "hunter-one", logged+1)
		write(t, path, strings.TrimSuffix(shops, "ne\n")+"\n")
		w.after(2*time.Second, "hunter-o", logged+1)
	})
}

func TestAFileIsNotReadWhileItIsBeingWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, shops)
		w, next := watchFile(t, path), strings.Replace(shops, "one", "the-second", 1)
		for i := range next {
			write(t, path, next[:i+1])
			w.after(700*time.Millisecond, "hunter-one", 0)
		}
		w.after(time.Second, "hunter-the-second", 0)
	})
}

func TestACellThatAStalledWriterHasCutIsNeverGivenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := fileWith(t, shops)
		w := watchFile(t, path)
		write(t, path, "shop,host,token\nacme,acme.example,hunter-tw")
		w.after(5*time.Second, "hunter-one", 1)
		write(t, path, shops+"new,new.example,hunter-tw")
		if w.after(5*time.Second, "hunter-one", 2); w.view.File().Len() != 1 {
			t.Error("half of a new row was taken")
		}
		// A file that is renamed into place is whole, however it ends.
		must(t, os.Rename(write(t, path+".new", "shop,host,token\nacme,acme.example,hunter-two"), path))
		w.after(2*time.Second, "hunter-two", 2)
		write(t, path, "shop,host,token\nb,b,b\nacme,acme.example,hunter-two")
		if w.after(2*time.Second, "hunter-two", 2); w.view.File().Len() != 2 {
			t.Error("an edit above the last line was not taken")
		}
	})
}

func TestAReadingHoldsUpNoRow(t *testing.T) {
	path := fileWith(t, shops)
	file, err := Open(path)
	must(t, err)
	var view *View
	var during Row
	view, err = file.View([]string{"token"}, func(Row) error {
		if view != nil {
			during, _ = view.Row("acme")
		}
		return nil
	})
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		write(t, path, strings.Replace(shops, "one", "second", 1))
		go file.Watch(t.Context(), slog.New(slog.DiscardHandler))
		time.Sleep(2 * time.Second)
	})
	if during["token"] != "hunter-one" {
		t.Errorf("during the reading, the row was %v", during)
	}
}

func BenchmarkOpen100000Rows(b *testing.B) {
	text := bytes.NewBufferString(shops)
	for i := range 100_000 {
		fmt.Fprintf(text, "shop-%06d,shop-%06[1]d.shops.example,token_%032[1]d\n", i)
	}
	path := fileWith(b, text.String())
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	before := heap()
	var view *View
	for b.Loop() {
		var err error
		view, err = openView(path)
		must(b, err)
	}
	b.ReportMetric(heap()-before, "MiB-kept")
	runtime.KeepAlive(view)
}
