package main

import (
	"fmt"
	"strings"
	"testing"
)

// The program of commit be65697 wrote the files in testdata/be65697, and later code must never
// record them again. It ran `batch --task call --id b --output out.jsonl` on numbered(8), with the
// config keyed at 5/h and an echo that refused the second line, and was killed at the limit.
// For the file "finished" it ran only the first line.
func (s *site) restore(name, from string) {
	s.Helper()
	s.write(name, checkoutFile(s.T, "cmd/worker/testdata/be65697/"+from))
}

// carriesOn runs the lines that the earlier release left, and checks that each kept its ID.
func (s *site) carriesOn(api *echo) {
	s.Helper()
	s.write("in.jsonl", numbered(8))
	s.start(journaled+" --id b").exits(0, "Carrying on: 4 done, 4 to go", "8 done")
	s.start(journaled).exits(0, "nothing is sent")
	s.holds("out.jsonl", echoed(8))
	s.called(api, 4)
	for _, line := range []int{2, 6, 7, 8} {
		if keys := api.keysOf(fmt.Sprint(line)); len(keys) != 1 || keys[0] != fmt.Sprint("batch:b:", line-1) {
			s.Errorf("line %d had the IDs %q", line, keys)
		}
	}
}

func TestJournalOfTheEarlierReleaseCarriesOn(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.restore("out.jsonl", "output")
		s.restore("out.jsonl.journal", "journal")
		s.write("in.jsonl", numbered(9))
		s.start(journaled).exits(1, "an earlier release, with other input")
		s.carriesOn(api)
	})
}

func TestBatchThatTheEarlierReleaseLeftInRedisCarriesOn(t *testing.T) {
	api := &echo{}
	s := newSite(t, shared+keyed, api)
	rdb := s.client()
	for line := range strings.Lines(checkoutFile(t, "cmd/worker/testdata/be65697/redis")) {
		var command []any
		for words := strings.NewReader(strings.TrimSpace(line)); words.Len() > 0; {
			var word string
			if _, err := fmt.Fscanf(words, "%q", &word); err != nil {
				t.Fatal(err)
			}
			command = append(command, word)
		}
		if err := rdb.Do(t.Context(), command...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	s.restore("out.jsonl", "output")
	s.carriesOn(api)
}

func TestOutputThatTheEarlierReleaseFinishedIsNeitherBoughtAgainNorErased(t *testing.T) {
	inEachStore(t, func(t *testing.T, store string) {
		api := &echo{}
		s := newSite(t, store+keyed, api)
		s.write("in.jsonl", numbered(1))
		s.write("out.jsonl", echoed(1))
		s.start(journaled).exits(1, "move it away")
		s.restore("out.jsonl.journal", "finished") // it kept a journal only for counts that lasted
		s.start(journaled).exits(1, "move it away")
		s.start(journaled+" --id b").exits(1, "move it away")
		s.holds("out.jsonl", echoed(1))
		s.called(api, 0)
	})
}
