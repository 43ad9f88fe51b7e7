package journal

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/queue/batch"
)

// Old is what a journal of version 1 holds beside its outcomes. It knew a line by its place.
type Old struct {
	// Batch is the ID of its run, and "" if that had finished.
	Batch string `json:"batch"`
	// Input is the input's fingerprint, followed by ":N" after --first N.
	Input string  `json:"input"`
	Lines int     `json:"lines"`
	Spent []Spend `json:"-"`
}

type oldRecord struct {
	Run     *Old    `json:"run"`
	Spent   []Spend `json:"spent"`
	Outcome *struct {
		Index  int    `json:"index"`
		Failed bool   `json:"failed"`
		Error  string `json:"error"`
		Reply  []byte `json:"reply"`
		Cut    bool   `json:"cut"`
	} `json:"outcome"`
}

func eachOld(path string, visit func(oldRecord) error) error {
	f := file[oldRecord]{path: path}
	defer f.Close()
	return f.open(func(r oldRecord, _ extent) error { return visit(r) })
}

func readOld(path string) (*Old, error) {
	old := &Old{}
	err := eachOld(path, func(r oldRecord) error {
		if r.Run != nil {
			old = r.Run
		}
		old.Spent = append(old.Spent, r.Spent...)
		return nil
	})
	return old, err
}

// Old gives nil unless the file has version 1. Such a journal must be upgraded or begun afresh before any other use.
func (j *Journal) Old() *Old { return j.old }

// Upgrade carries the run of version 1 on, given its lines in order and the hash of its output.
// Each line keeps its {{task.id}}.
func (j *Journal) Upgrade(lines []Line, output string) error {
	return j.rewrite(output, func(add func(record)) error {
		for index, line := range lines {
			add(record{Line: line, CallID: batch.TaskID(j.old.Batch, int64(index))})
		}
		return eachOld(j.path, func(r oldRecord) error {
			switch o := r.Outcome; {
			case o == nil:
			case o.Index < 0 || o.Index >= len(lines):
				return fmt.Errorf("%s has an outcome for line %d of %d", j.path, o.Index+1, len(lines))
			case o.Failed:
				add(record{Line: lines[o.Index], Outcome: &Outcome{State: oldFailure(o.Error), Error: o.Error}})
			default:
				add(record{Line: lines[o.Index], Outcome: &Outcome{State: Done, Reply: o.Reply, Cut: o.Cut}})
			}
			return nil
		})
	})
}

// answered matches the error of a call that the API refused or failed, or that could not connect.
var answered = regexp.MustCompile(`^(HTTP \d{3}|dial tcp|oauth2:|url:|body:)`)

// oldFailure tells a failure from a call whose answer never came, which version 1 also called failed.
func oldFailure(reason string) State {
	if answered.MatchString(reason) && !strings.HasPrefix(reason, "HTTP 504") {
		return Failed
	}
	return Unknown
}
