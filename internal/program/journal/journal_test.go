package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var first, second, third = Line{Request: [16]byte{1}}, Line{Request: [16]byte{1}, Repeat: 1}, Line{Request: [16]byte{2}}

// stored is a journal of version 2, which every later release must read.
var stored = lines(
	`{"version":2,"id":"r"}`,
	`{"line":"01000000000000000000000000000000-0","outcome":{"state":"done","reply":"b25l"}}`,
	`{"line":"01000000000000000000000000000000-1","outcome":{"state":"done","reply":"dHdv"}}`,
)

func lines(records ...string) (file []byte) {
	for _, text := range records {
		file = append(append(file, checksum([]byte(text))...), text+"\n"...)
	}
	return file
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileOf(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "journal")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func open(t *testing.T, path string) *Journal {
	t.Helper()
	j, err := Open(path)
	must(t, err)
	t.Cleanup(j.Close)
	return j
}

func has(t *testing.T, j *Journal, line Line, want Outcome) {
	t.Helper()
	if got, err := j.Outcome(line); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("line %v has %+v (%v), want %+v", line, got, err, want)
	}
}

func TestJournalCutAtAnyByteKeepsItsWholeRecords(t *testing.T) {
	for size := bytes.IndexByte(stored, '\n') + 1; size <= len(stored); size++ {
		path := fileOf(t, stored[:size])
		j := open(t, path)
		if torn := stored[size-1] != '\n'; (j.Damaged() == 1) != torn {
			t.Fatalf("cut at %d: %d damaged", size, j.Damaged())
		}
		must(t, j.Record(third, Outcome{State: Done}))
		j = open(t, path)
		if want := bytes.Count(stored[:size], []byte("\n")); j.Answers() != want || j.Damaged() > 0 {
			t.Fatalf("cut at %d: %d answers and %d damaged, want %d and 0", size, j.Answers(), j.Damaged(), want)
		}
	}
}

func TestDamagedRecordLosesOnlyItself(t *testing.T) {
	j := open(t, fileOf(t, bytes.Replace(stored, []byte("b25l"), []byte("b25m"), 1)))
	has(t, j, first, Outcome{})
	has(t, j, second, Outcome{State: Done, Reply: []byte("two")})
	if j.Damaged() != 1 {
		t.Errorf("%d damaged, want 1", j.Damaged())
	}
}

func TestLaterOutcomeReplacesAnyButAnAnswer(t *testing.T) {
	path := fileOf(t, stored)
	j, failure := open(t, path), Outcome{State: Failed, Error: "HTTP 400"}
	must(t, j.Record(third, Outcome{State: Unknown}))
	must(t, j.Record(third, failure))
	must(t, j.Record(first, failure))
	j = open(t, path)
	has(t, j, first, Outcome{State: Done, Reply: []byte("one")})
	has(t, j, third, failure)
}

func TestUpgradeTakesAFailureWithNoAnswerForUnknown(t *testing.T) {
	j := open(t, fileOf(t, lines(
		`{"version":1,"run":{"batch":"b","input":"f","lines":3}}`,
		`{"spent":[{"at":1,"limit":"api","key":"k","tokens":5}]}`,
		`{"outcome":{"index":2,"reply":"b2s=","cut":true}}`,
		`{"outcome":{"index":0,"failed":true,"error":"HTTP 401"}}`,
		`{"outcome":{"index":1,"failed":true,"error":"EOF"}}`,
	)))
	if want := (&Old{Batch: "b", Input: "f", Lines: 3, Spent: []Spend{{At: 1, Limit: "api", Key: "k", Tokens: 5}}}); !reflect.DeepEqual(j.Old(), want) {
		t.Fatalf("got %+v, want %+v", j.Old(), want)
	}
	must(t, j.Upgrade([]Line{first, second, third}, ""))
	has(t, j, first, Outcome{State: Failed, Error: "HTTP 401"})
	has(t, j, second, Outcome{State: Unknown, Error: "EOF"})
	has(t, j, third, Outcome{State: Done, Reply: []byte("ok"), Cut: true})
}

func TestOtherFilesAreRefused(t *testing.T) {
	for says, content := range map[string][]byte{"version 3": lines(`{"version":3}`), "not a journal": []byte("notes\n")} {
		if _, err := Open(fileOf(t, content)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
