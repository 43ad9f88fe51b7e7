// Package journal keeps what a batch must not forget, in files that only grow: the
// outcomes of a run, and what a limit has spent. docs/redis-format.md gives the formats.
package journal

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
)

// version changes only when an older program would misread the file.
const version = 2

// A record is one line of a journal. docs/redis-format.md says what each field holds.
type record struct {
	Version int      `json:"version,omitempty"`
	Run     string   `json:"id,omitempty"`
	Line    Line     `json:"line,omitzero"`
	Outcome *Outcome `json:"outcome,omitempty"`
	CallID  string   `json:"call_id,omitempty"`
	Batch   *string  `json:"batch,omitempty"`
	Queued  []Line   `json:"queued,omitempty"`
	Output  string   `json:"output,omitempty"`
}

// A Journal is the record of one run. Begin, Upgrade and Close must not overlap
// other calls. The caller keeps other processes from the file, with [Lock].
type Journal struct {
	file[record]
	old *Old

	mu       sync.Mutex
	run      string
	outcomes map[Line]entry
	callIDs  map[Line]string
	batch    string
	queued   []Line
	outputs  []string
}

// An entry is a line's latest outcome.
type entry struct {
	at      extent
	state   State
	partial bool
}

// Open reads the journal at path, if there is one, and changes nothing in it.
func Open(path string) (*Journal, error) {
	j := &Journal{file: file[record]{path: path}}
	if err := j.load(); err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

func (j *Journal) load() error {
	j.old, j.run, j.batch, j.queued, j.outputs = nil, "", "", nil, nil
	j.outcomes, j.callIDs = map[Line]entry{}, map[Line]string{}
	found := 0
	err := j.open(func(r record, at extent) error {
		if at.offset == 0 {
			found = r.Version
		}
		j.note(r, at)
		return nil
	})
	switch {
	case err != nil, found == version, j.size == 0 && !j.torn:
		return err
	case found == 1:
		j.outcomes = map[Line]entry{}
		j.old, err = readOld(j.path)
		return err
	case found > version:
		return fmt.Errorf("%s has format version %d, and this program reads version %d; use a newer one", j.path, found, version)
	}
	return fmt.Errorf("%s is not a journal, or its first line is damaged; move it away to start afresh", j.path)
}

func (j *Journal) note(r record, at extent) {
	switch {
	case r.Run != "":
		j.run = r.Run
	case r.Outcome != nil:
		j.outcomes[r.Line] = entry{at: at, state: r.Outcome.State, partial: r.Outcome.Lost || r.Outcome.Cut}
	case r.CallID != "":
		j.callIDs[r.Line] = r.CallID
	case r.Batch != nil:
		j.batch, j.queued = *r.Batch, nil
	case r.Output != "":
		j.outputs = append(j.outputs, r.Output)
	default:
		j.queued = append(j.queued, r.Queued...)
	}
}

func (j *Journal) add(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.addLocked(r)
}

func (j *Journal) addLocked(r record) error {
	at, err := j.append(r)
	if err != nil {
		return fmt.Errorf("the journal cannot be written: %w", err)
	}
	j.note(r, at)
	return nil
}

// Run gives the run's ID, or "" if none has begun.
func (j *Journal) Run() string { return j.run }

// Begin discards what the journal holds and starts a new run. output is the hash of the output as it now is.
func (j *Journal) Begin(output string) error {
	return j.rewrite(output, func(func(record)) error { return nil })
}

func (j *Journal) rewrite(output string, fill func(add func(record)) error) error {
	err := j.replace(func(add func(record)) error {
		add(record{Version: version, Run: strings.ToLower(rand.Text()[:12])})
		if output != "" {
			add(record{Output: output})
		}
		return fill(add)
	})
	if err != nil {
		return fmt.Errorf("the journal cannot be written: %w", err)
	}
	return j.load()
}

// Record replaces a line's outcome, unless it is done: nothing takes an answer back.
func (j *Journal) Record(line Line, outcome Outcome) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if was := j.outcomes[line].state; was == Done || was == Unfinished && outcome.State == Unfinished {
		return nil
	}
	return j.addLocked(record{Line: line, Outcome: &outcome})
}

func (j *Journal) entryOf(line Line) entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.outcomes[line]
}

// State gives what has become of a line.
func (j *Journal) State(line Line) State { return j.entryOf(line).state }

// LacksReply tells whether a line is done though its reply is lost or cut.
func (j *Journal) LacksReply(line Line) bool { return j.entryOf(line).partial }

// Outcome reads a line's outcome from the disk.
func (j *Journal) Outcome(line Line) (Outcome, error) {
	e := j.entryOf(line)
	if e.state == Unfinished {
		return Outcome{}, nil
	}
	r, err := j.read(e.at)
	if err != nil {
		return Outcome{}, err
	}
	return *r.Outcome, nil
}

// Answers is how many lines are done.
func (j *Journal) Answers() (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.outcomes {
		if e.state == Done {
			n++
		}
	}
	return n
}

// CallID gives the {{task.id}} of a line in a run.
func CallID(run string, line Line) string {
	return uuid.NewSHA1(uuid.Nil, []byte(run+" "+line.String())).String()
}

// CallID gives a line's {{task.id}}, which is the same in every try.
func (j *Journal) CallID(line Line) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if id, found := j.callIDs[line]; found {
		return id
	}
	return CallID(j.run, line)
}

// KeepCallID records the ID of a line that something other than this run has already sent or enqueued.
func (j *Journal) KeepCallID(line Line, id string) error {
	return j.add(record{Line: line, CallID: id})
}

// Batch gives the run's batch in Redis, or "", and the line of each of its tasks.
func (j *Journal) Batch() (id string, queued []Line) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.batch, slices.Clip(j.queued)
}

// SetBatch makes a batch with no tasks yet the run's, or with "" none.
func (j *Journal) SetBatch(id string) error { return j.add(record{Batch: &id}) }

// Queue gives the next indexes of the run's batch to lines.
func (j *Journal) Queue(lines []Line) error {
	for chunk := range slices.Chunk(lines, 1000) {
		if err := j.add(record{Queued: chunk}); err != nil {
			return err
		}
	}
	return j.Sync()
}

// NoteOutput records the hash of an output that is about to be put in place.
func (j *Journal) NoteOutput(hash string) error {
	if err := j.add(record{Output: hash}); err != nil {
		return err
	}
	return j.Sync()
}

// Wrote tells whether an output with this hash is the run's own.
func (j *Journal) Wrote(hash string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Contains(j.outputs, hash)
}

// WroteAny tells whether the run has had an output.
func (j *Journal) WroteAny() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.outputs) > 0
}
